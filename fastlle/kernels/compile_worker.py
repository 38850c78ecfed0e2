"""A worker process of `precompile`, which compiles kernels into the cache.

Each line of standard input is a JSON list of signatures, which replaces the queue. The process
exits when the queue is empty, or at the end of the input, which means that the parent has died.
"""

import json
import os
import sys
import threading
from collections import deque
from contextlib import suppress

from fastlle.kernels.manifest import create_entry


def compile_requested_signatures() -> None:
    queue = deque(json.loads(sys.stdin.readline()))

    def receive_queues() -> None:
        nonlocal queue
        for line in sys.stdin:
            queue = deque(json.loads(line))
        os._exit(0)

    threading.Thread(target=receive_queues, daemon=True).start()
    while remaining := queue:
        with suppress(Exception):  # a stale signature must not hold up the others
            create_entry(remaining.popleft()).try_compile()
    os._exit(0)  # a normal exit would wait for the thread that holds standard input


if __name__ == "__main__":
    compile_requested_signatures()
