"""Stage times, log lines and progress bars."""

import logging
import re
import sys

import pytest

from fastlle.runtime import progress


def run_stage(verbose=True):
    with progress.track_fit(verbose), progress.track_stage("weights"):
        progress.report_progress(0.5)


def test_verbose_stages_are_shown_without_logging_configuration(capsys):
    run_stage()
    timestamp = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
    expected = rf"{timestamp} weights: started\n{timestamp} weights: 100% in \d+\.\d\d s\n"
    assert re.fullmatch(expected, capsys.readouterr().err)


def test_verbose_stages_go_only_to_configured_handler(capsys, caplog):
    with caplog.at_level(logging.INFO, "fastlle"):
        run_stage()
    assert [message.split()[1] for message in caplog.messages] == ["started", "100%"]
    assert capsys.readouterr().err == ""


def test_stages_are_silent_unless_verbose(capsys, caplog):
    with caplog.at_level(logging.INFO, "fastlle"):
        run_stage(verbose=False)
    assert (caplog.messages, capsys.readouterr().err) == ([], "")


def test_terminal_gets_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run_stage()
    output = capsys.readouterr().err
    assert re.search(r"weights +100%\|", output)
    assert "started" not in output


def test_nested_stage_is_excluded_from_outer_time(monkeypatch):
    clock = iter([0, 1, 3, 7, 15])
    monkeypatch.setattr(progress.time, "perf_counter", lambda: next(clock, 15))
    with progress.track_fit(False) as timer:
        with progress.track_stage("outer"), progress.track_stage("inner"):
            pass
        with progress.suppress_progress(), progress.track_stage("hidden"):
            pass
    assert timer.seconds == pytest.approx({"outer": 10, "inner": 4})
