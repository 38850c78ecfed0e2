"""Regenerates fastlle/kernels/manifest.json, or writes the manifest to the given path."""

import sys
from pathlib import Path
from unittest.mock import patch

from fastlle.cli.warmup import run_workloads
from fastlle.kernels import manifest, precompile
from fastlle.kernels.launch import Kernel
from fastlle.runtime.threads import limit_threads


def trace_workloads():
    """The signatures of each workload, without the workloads that repeat an earlier trace."""
    bind_arguments = Kernel.bind_arguments
    trace = []
    workloads = {}

    def record_and_bind(kernel, *arguments):
        trace.append(manifest.encode_signature(kernel.function, arguments))
        return bind_arguments(kernel, *arguments)

    # Some kernels run only on several threads.
    with limit_threads(2), patch.object(Kernel, "bind_arguments", record_and_bind):
        precompile.request_all_entries()
        for name in run_workloads():
            signatures = list(dict.fromkeys(trace))
            trace.clear()
            if signatures and signatures not in workloads.values():
                assert name not in workloads, name
                workloads[name] = signatures
    return workloads


if __name__ == "__main__":
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else manifest.MANIFEST_PATH
    manifest.write_manifest(trace_workloads(), path)
