"""The timing of stages, and their progress bars and log lines."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_logger = logging.getLogger(__name__)

_BAR_FORMAT = "{desc:<12} {percentage:3.0f}%|{bar}| {elapsed_s:.2f} s"
_BAR_COLUMNS = 60
_PERCENTAGE_INTERVAL_SECONDS = 30  # keeps the log of a long stage short
_REPEAT_INTERVAL_SECONDS = 1  # stages repeat for each component, and there can be thousands


def _is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook, which can redraw a progress bar."""
    return _is_notebook() or bool(sys.stderr and sys.stderr.isatty())


@cache
def _get_bar_class() -> Any:
    with warnings.catch_warnings(action="ignore"):  # without ipywidgets, text bars are adequate
        from tqdm.auto import tqdm

    class ProgressBar(tqdm):
        monitor_interval = 0  # no background thread

    # The default lock would fix multiprocessing's start method, and start its resource tracker.
    ProgressBar.set_lock(threading.RLock())
    return ProgressBar


def create_progress_bar(description: str, leave: bool = True) -> Any:
    """A tqdm bar that counts from 0 to 1."""
    n_columns = None if _is_notebook() else _BAR_COLUMNS  # a widget would read these as pixels
    return _get_bar_class()(
        desc=description,
        total=1.0,
        bar_format=_BAR_FORMAT,
        ncols=n_columns,
        leave=leave,
        miniters=0,
    )


def _log_verbose(message: str) -> None:
    """Log at INFO. If the logging configuration would drop that, write to standard error."""
    if _logger.isEnabledFor(logging.INFO) and _logger.hasHandlers():
        _logger.info(message)
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.handle(logging.makeLogRecord({"msg": message}))


class StageTimer:
    """Accumulates the exclusive time of each stage, which omits that of its nested stages."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.stage_stack: list[str] = []
        self._last_transition_time = time.perf_counter()

    def _record_elapsed_time(self) -> None:
        now = time.perf_counter()
        if self.stage_stack:
            name = self.stage_stack[-1]
            self.seconds[name] = self.seconds.get(name, 0) + now - self._last_transition_time
        self._last_transition_time = now

    def begin_stage(self, name: str, shown: bool) -> None:
        self._record_elapsed_time()
        self.stage_stack.append(name)

    def end_stage(self) -> None:
        self._record_elapsed_time()
        self.stage_stack.pop()

    def update_progress(self, fraction: float) -> None:
        """Receive the completed fraction of the current stage."""


class ProgressReporter(StageTimer):
    """Also reports stages: as progress bars in an interactive session, else as log lines."""

    def __init__(self) -> None:
        super().__init__()
        self._uses_bars = is_interactive()
        self._bars: list[Any] = []
        self._is_reported: list[bool] = []  # parallel to `stage_stack`
        self._reported_names: set[str] = set()
        self._last_output_time = time.perf_counter()

    def _log_line(self, message: str) -> None:
        self._last_output_time = time.perf_counter()
        _log_verbose(message)

    def _is_output_due(self, interval_seconds: float) -> bool:
        return time.perf_counter() - self._last_output_time > interval_seconds

    def begin_stage(self, name: str, shown: bool) -> None:
        super().begin_stage(name, shown)
        is_due = name not in self._reported_names or self._is_output_due(_REPEAT_INTERVAL_SECONDS)
        self._is_reported.append(shown and is_due)
        if not self._is_reported[-1]:
            return
        self._reported_names.add(name)
        if self._uses_bars:
            self._bars.append(create_progress_bar(name))
        else:
            self._log_line(f"{name}: started")

    def end_stage(self) -> None:
        name = self.stage_stack[-1]
        self.update_progress(1.0)
        super().end_stage()
        if not self._is_reported.pop():
            return
        self._last_output_time = time.perf_counter()
        if self._uses_bars:
            self._bars.pop().close()
        else:
            self._log_line(f"{name}: 100% in {self.seconds[name]:.2f} s")

    def update_progress(self, fraction: float) -> None:
        if not self.stage_stack:
            return
        if self._uses_bars and self._is_reported[-1]:
            self._bars[-1].update(fraction - self._bars[-1].n)
        elif fraction < 1 and self._is_output_due(_PERCENTAGE_INTERVAL_SECONDS):
            self._log_line(f"{self.stage_stack[-1]}: {fraction:.0%}")


_current_timer: ContextVar[StageTimer | None] = ContextVar("current_timer", default=None)


@contextmanager
def track_fit(verbose: bool) -> Iterator[StageTimer]:
    """Time the stages in the block, and report them if `verbose`."""
    timer = ProgressReporter() if verbose else StageTimer()
    with _current_timer.set(timer):
        yield timer


@contextmanager
def track_stage(name: str, shown: bool = True) -> Iterator[None]:
    """Add the block's time to the stage `name`."""
    timer = _current_timer.get() or StageTimer()
    timer.begin_stage(name, shown)
    try:
        yield
    finally:
        timer.end_stage()


def report_progress(fraction: float) -> None:
    """Report the completed fraction of the current stage."""
    if timer := _current_timer.get():
        timer.update_progress(fraction)


def suppress_progress() -> AbstractContextManager[Any]:
    """Ignore the stages and the progress of a block that is one of many in the current stage."""
    return _current_timer.set(None)


def get_stage_seconds() -> dict[str, float]:
    """The time of each stage so far."""
    return dict((_current_timer.get() or StageTimer()).seconds)
