"""The on-disk cache of compiled code, which concurrent processes share.

Numba invalidates a cached function only when its own file changes, but kernels use helpers and
constants from other files. So each entry is a generated module, named by its key from `cache_key`,
and Numba caches the function in that module. The files of an entry share one stem:

    .py          the generated source
    .lock        held by the process that compiles the entry
    .done        exists once the entry is compiled; its modification time is the last use
    .nbi, .nbc   Numba's index and machine code, in a directory that Numba chooses
"""

import logging
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from filelock import FileLock, Timeout
from llvmlite import binding

from fastlle.kernels.cache_key import compute_digest, describe_value
from fastlle.kernels.target import CPU_FEATURES

# Takes the value of Numba's `cache` option, and returns a Numba decorator.
type DecoratorFactory = Callable[[bool], Callable[[Any], Any]]

_logger = logging.getLogger(__name__)

_CODEGEN_SETTINGS = "OPT", "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "SLP_VECTORIZE"
_MAX_UNUSED_SECONDS = 30 * 24 * 3600  # long enough that a monthly job never recompiles
_TARGET_DIRECTORY_PATTERN = "fastlle-????????????-*"

# A fork waits for a running compilation, because the child could never acquire Numba's compiler
# lock. `before` hooks run in reverse order of registration, so filelock must be imported above:
# its hook blocks the release of file locks, which the compilation needs in order to finish.
_compile_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compile_lock.acquire,
        after_in_parent=_compile_lock.release,
        after_in_child=_compile_lock.release,
    )


def _create_private_temporary_directory() -> Path:
    # Cached code is executed, so it must not come from a directory that another user prepared.
    user_id = os.getuid() if hasattr(os, "getuid") else None  # on Windows, TEMP is per user
    directory = Path(tempfile.gettempdir()) / f"fastlle-{user_id}"
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if user_id is not None and (status.st_uid != user_id or status.st_mode & 0o077):
        raise PermissionError(directory)
    return directory


@cache
def get_cache_directory() -> Path | None:
    """The first writable of NUMBA_CACHE_DIR, the user's cache and a temporary one; or None."""
    candidates = [
        lambda: platformdirs.user_cache_path("fastlle"),
        _create_private_temporary_directory,
    ]
    if configured := os.environ.get("NUMBA_CACHE_DIR"):
        candidates.insert(0, lambda: Path(configured))
    for get_candidate in candidates:
        with suppress(OSError):
            directory = get_candidate()
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


@cache
def _get_target_name() -> str:
    """The subdirectory for this compiler and CPU, since unlike nodes often share a cache."""
    settings = [repr(getattr(numba.config, name)) for name in _CODEGEN_SETTINGS]
    compiler = compute_digest(sys.version, numba.__version__, binding.llvm_version_info, settings)
    cpu = binding.get_host_cpu_name(), os.getenv("NUMBA_CPU_NAME"), CPU_FEATURES
    return f"fastlle-{compiler}-{compute_digest(cpu)}"


@cache
def remove_unused_entries(cache_directory: Path) -> None:
    """Delete the entries, for any compiler and CPU, that are unused for _MAX_UNUSED_SECONDS."""
    deadline = time.time() - _MAX_UNUSED_SECONDS
    paths = sorted(cache_directory.glob(f"{_TARGET_DIRECTORY_PATTERN}/**"), reverse=True)
    files_by_entry = defaultdict(list)
    for path in filter(Path.is_file, paths):
        # Under NUMBA_CACHE_DIR, Numba's files are in a sibling directory, "<target>_<hash>".
        target_name = path.relative_to(cache_directory).parts[0].partition("_")[0]
        files_by_entry[target_name, path.name.partition(".")[0]].append(path)
    for files in files_by_entry.values():
        with suppress(OSError):  # a concurrent process may delete the same files
            if all(file.stat().st_mtime < deadline for file in files):
                for file in files:
                    file.unlink()
    for directory in filter(Path.is_dir, paths):
        with suppress(OSError):  # not empty
            if directory.stat().st_mtime < deadline:
                directory.rmdir()


@cache
def announce_compilation() -> None:
    """Once in a process, log that it compiles."""
    _logger.warning("compiling kernels; later runs reuse them")


class CacheEntry:
    """The function `entry_*` that `source` defines with `namespace` as its globals, compiled."""

    def __init__(
        self, name: str, source: str, namespace: dict[str, Any], create_decorator: DecoratorFactory
    ) -> None:
        self._source = source
        self._namespace = namespace
        self._create_decorator = create_decorator
        self._compiled: Any = None
        key = compute_digest(source, describe_value([namespace, create_decorator], {}))
        self._stem = f"{name}_{key}"
        cache_directory = get_cache_directory()
        self._directory = cache_directory / _get_target_name() if cache_directory else None

    def _get_path(self, suffix: str) -> Path:
        if self._directory is None:
            raise FileNotFoundError("No cache directory is writable.")
        return self._directory / f"{self._stem}{suffix}"

    def is_cached(self) -> bool:
        return self._directory is not None and os.path.exists(self._get_path(".done"))

    def _run_numba(self, use_cache: bool) -> None:
        filename = str(self._get_path(".py")) if use_cache else self._stem
        module_globals = {**self._namespace, "__name__": __name__}
        exec(compile(self._source, filename, "exec"), module_globals)
        (function,) = (value for name, value in module_globals.items() if name.startswith("entry_"))
        self._compiled = self._create_decorator(use_cache)(function)

    def try_compile(self, blocking: bool = False) -> bool:
        """Compile into the cache if necessary. Return False if another process is doing that."""
        with _compile_lock, ExitStack() as file_lock:
            if self.is_cached():
                return True
            announce_compilation()
            source_path = self._get_path(".py")
            remove_unused_entries(source_path.parents[1])
            source_path.parent.mkdir(exist_ok=True)
            try:
                file_lock.enter_context(FileLock(self._get_path(".lock"), blocking=blocking))
            except Timeout:
                return False
            except OSError, NotImplementedError:
                pass  # on a file system without locks, each process compiles
            if self.is_cached():
                return True
            if not source_path.exists():  # Numba discards its code if this file is rewritten
                partial_path = self._get_path(f".{os.getpid()}")
                partial_path.write_text(self._source)
                partial_path.replace(source_path)
            self._run_numba(use_cache=True)
            self._get_path(".done").touch()
            return True

    def _delete_files(self) -> None:
        if self._directory is None:
            return
        for file in self._directory.parent.glob(f"{self._directory.name}*/**/{self._stem}.*"):
            with suppress(OSError):
                file.unlink()

    def load_function(self) -> Any:
        """The compiled function: from the cache, or else compiled now."""
        with _compile_lock:
            try:
                self.try_compile(blocking=True)
                if self._compiled is None:
                    self._run_numba(use_cache=True)
                    with suppress(PermissionError):  # another user's entry in a shared cache
                        self._get_path(".done").touch()
                return self._compiled
            except Exception:  # the cache is absent, full or corrupt; other errors recur below
                self._delete_files()
            announce_compilation()
            self._run_numba(use_cache=False)
            return self._compiled
