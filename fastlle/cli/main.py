"""The entry point: configures logging, runs a command, and maps errors to exit codes."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from fastlle.cli.parser import build_parser
from fastlle.cli.paths import get_input_paths
from fastlle.errors import ConvergenceError, InputError
from fastlle.io.permissions import inherit_permissions

logger = logging.getLogger(__name__)


class Terminated(BaseException):
    """Raised on SIGTERM, so that partial files are removed as the stack unwinds."""


# The exit code of each expected error, and its message if the exception has none.
_EXPECTED_ERRORS: dict[type[BaseException], tuple[int, str]] = {
    InputError: (2, "bad input"),
    MemoryError: (3, "out of memory"),
    ConvergenceError: (4, "no convergence"),
    OSError: (5, "a file could not be written"),
    KeyboardInterrupt: (130, "interrupted"),
    Terminated: (143, "terminated by SIGTERM"),
}


class _Formatter(logging.Formatter):
    """Prefixes progress records with a timestamp, and other records with their severity."""

    def format(self, record: logging.LogRecord) -> str:
        if record.levelno < logging.WARNING:
            return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.getMessage()}"
        severity = "error" if record.levelno >= logging.ERROR else "note"
        return f"fastlle: {getattr(record, 'severity', severity)}: {record.getMessage()}"


def _log_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    logger.warning("%s", message, extra={"severity": "warning"})


@contextmanager
def _log_to_stderr(verbose: bool) -> Iterator[None]:
    """Send the package's log records, and all Python warnings, to standard error."""
    package_logger = logging.getLogger("fastlle")
    previous_level = package_logger.level
    previous_propagate = package_logger.propagate
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    package_logger.addHandler(handler)
    package_logger.propagate = False
    package_logger.setLevel(logging.INFO if verbose else logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _log_warning
            yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


def report_error(error: BaseException) -> int | None:
    """Log an expected error and return its exit code; return None for an internal error."""
    # Compiled code and libraries re-raise a signal's exception as the cause of another.
    if isinstance(error.__cause__, KeyboardInterrupt | Terminated):
        error = error.__cause__
    for error_type, (exit_code, default_message) in _EXPECTED_ERRORS.items():
        if isinstance(error, error_type):
            logger.error("%s", getattr(error, "strerror", None) or str(error) or default_message)
            return exit_code
    return None


def _raise_terminated(*_: Any) -> None:
    raise Terminated


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    module_name = "embed_mpi" if getattr(arguments, "mpi", False) else arguments.command
    with _log_to_stderr(getattr(arguments, "verbose", True)):
        previous_handler = signal.signal(signal.SIGTERM, _raise_terminated)
        try:
            with inherit_permissions(get_input_paths(arguments).values()):
                import_module(f"fastlle.cli.{module_name}").run(arguments)
        except BaseException as error:
            if exit_code := report_error(error):
                return exit_code
            raise
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
    return 0
