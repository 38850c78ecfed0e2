"""Atomic writes, and the optional libraries that some formats need."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from fastlle.errors import InputError
from fastlle.io.permissions import compute_output_mode

logger = logging.getLogger(__name__)

_MAX_PREFIX_LENGTH = 50  # characters; keeps a temporary name within 255 bytes
PACKAGE_BY_EXTRA = {
    "hdf5": "h5py",
    "anndata": "anndata",
    "excel": "python-calamine",
    "explore": "plotly",
}


def import_optional(extra: str) -> Any:
    """Import the library that the package extra `extra` installs."""
    package = PACKAGE_BY_EXTRA[extra]
    try:
        return import_module(package.replace("-", "_"))
    except ImportError:
        raise InputError(f"This format needs {package}. Run: pip install {package}") from None


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    The file has its final mode from its creation; see `compute_output_mode` for `private`.
    """
    final_path = Path(path).resolve()
    prefix = final_path.name[:_MAX_PREFIX_LENGTH]
    temporary_path = final_path.with_name(f".{prefix}.{secrets.token_hex(4)}.partial")
    is_created = False
    try:
        temporary_path.touch(compute_output_mode(final_path, private=private), exist_ok=False)
        is_created = True
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(final_path)
        logger.info("wrote %s", path)
    except OSError as error:
        if is_created and error.filename not in (None, str(temporary_path), temporary_path):
            raise  # the block failed on another file
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
