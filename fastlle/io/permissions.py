"""File modes that keep an output from being more readable than its inputs."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

_OWNER_ONLY = 0o600
_OWNER_AND_GROUP = 0o660
_EVERYONE = 0o666


class _Access(NamedTuple):
    """Who may read an input file, or enter a directory on its path."""

    mode_limit: int
    group_id: int | None


_source_access: ContextVar[dict[Path, _Access] | None] = ContextVar("source_access", default=None)


@contextmanager
def inherit_permissions(input_paths: Iterable[Path]) -> Iterator[None]:
    """Limit each file that `write_atomically` creates in the block to the inputs' readers."""
    limits = {
        source: _read_access(source)
        for path in map(Path.resolve, input_paths)
        if path.exists()
        for source in (path, *path.rglob("*"), *path.parents)
        if source.exists()
    }
    with _source_access.set(limits):
        yield


def _get_group_id(file: Path | int) -> int | None:
    """Return the group that the mode's group bits apply to, or None if an ACL names others."""
    with suppress(AttributeError, OSError):  # no extended attributes on this system
        if "system.posix_acl_access" in os.listxattr(file):
            return None
    return os.stat(file).st_gid


def _read_access(source: Path) -> _Access:
    mode = source.stat().st_mode
    group_bit, other_bit = (
        (stat.S_IXGRP, stat.S_IXOTH) if stat.S_ISDIR(mode) else (stat.S_IRGRP, stat.S_IROTH)
    )
    if not mode & group_bit:
        return _Access(_OWNER_ONLY, None)
    return _Access(_EVERYONE if mode & other_bit else _OWNER_AND_GROUP, _get_group_id(source))


def compute_output_mode(path: Path, *, private: bool) -> int:
    """Return the mode, before the umask, for a new file at the resolved `path`.

    Outside `inherit_permissions` the data's readers are unknown, so a `private` file is limited
    to its owner. A file that replaces another is no more readable than that one.
    """
    mode = path.stat().st_mode & 0o777 | stat.S_IWUSR if path.exists() else _EVERYONE
    source_access = _source_access.get()
    if source_access is None:
        return mode & _OWNER_ONLY if private else mode
    # The directory may impose its own group and ACL on a new file.
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        output_group_id = _get_group_id(probe.fileno())
    for source, (mode_limit, group_id) in source_access.items():
        if source in path.parents:  # such a directory protects the output too
            continue
        mode &= mode_limit
        if mode_limit == _OWNER_AND_GROUP and (group_id is None or group_id != output_group_id):
            mode &= _OWNER_ONLY
    return mode
