"""The command's errors, signals and checkpoints: nothing is lost, and nothing partial is left."""

import errno
import resource
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastlle
from fastlle.gallery import swiss_roll
from helpers.shapes import make_sheet

X = make_sheet(400)[0]


def compute_expected(data=X, **options):
    return fastlle.LocallyLinearEmbedding(**options).fit_transform(data)


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("embed absent.npy -o y.npy", 2, "does not exist"),
        ("embed x.npy -o x.npy", 2, "same file"),
        ("embed x.npy -o link.npy", 2, "same file"),
        ("embed x.npy -o y.npy --report y.npy", 2, "same file"),
        ("embed x.npy -o no/y.npy", 2, "Cannot write"),
        ("embed x.npy -o y.xlsx", 2, "must end in"),
        ("embed x.npy -o y.npy --method fast", 2, "method='fast'"),
        ("embed noise.npy -o y.npy --max-iter 1 --tol 0 --method ltsa --reg 1", 4, "max_iter=1"),
        ("embed x.npy -o y.npy --metric foo", 2, "metric='foo' is not"),
        ("embed x.npy -o y.npy --neighbors graph.csv", 2, "Save the indices as .npy"),
        ("embed text.npy -o y.npy", 2, "Cannot read text.npy"),
        ("transform x.npy x.npy -o y.npy", 2, "not a valid fastlle model"),
        ("embed x.npy -o y.h5", 2, "pip install h5py"),
        ("embed x.npy -o y.npy --mpi", 2, "install -c conda-forge mpi4py slepc4py"),
    ],
)
def test_errors_leave_no_files(command, monkeypatch, rng, line, exit_code, message):
    for library in ("h5py", "mpi4py"):
        monkeypatch.setitem(sys.modules, library, None)
    np.save("x.npy", X)
    Path("link.npy").symlink_to("x.npy")
    np.save("noise.npy", rng.standard_normal((600, 50)))
    for name in "text.npy", "graph.csv":
        Path(name).write_text("1,2,3")
    paths_before = set(Path().iterdir())
    assert message in command(line, exit_code)
    assert set(Path().iterdir()) == paths_before
    np.testing.assert_array_equal(np.load("x.npy"), X)


def test_an_internal_error_is_not_reported_as_bad_input(command, monkeypatch):
    np.save("x.npy", X)
    monkeypatch.setattr(
        "fastlle.pipeline.fit.compute_local_alignment", lambda *_: np.ones(2) + np.ones(3)
    )
    for line in "embed x.npy -o y.npy", "sweep x.npy":
        with pytest.raises(ValueError, match="broadcast"):
            command(line)


def test_a_repeated_list_flag_accumulates(command):
    pd.DataFrame(X, columns=list("abc")).assign(d=0.5, e=1.5).to_csv("x.csv", index=False)
    command("embed x.csv -o y.npy --exclude d --exclude e")
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label-column d --label-column e", "--label-column was given twice"),
        ("--encoding klingon", "'klingon' is not a text encoding"),
    ],
)
def test_bad_flags_are_refused(command, capsys, flags, message):
    with pytest.raises(SystemExit):
        command(f"embed x.csv -o y.npy {flags}")
    assert message in capsys.readouterr().err


def start_process(line, **options):
    arguments = [sys.executable, "-m", "fastlle", *line.split()]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options)


def signal_during_stage(stage, line, signal_number):
    """Return the exit code of a job that gets the signal when `stage` starts."""
    with start_process(line) as process:
        next(text for text in process.stderr if f"{stage}: started" in text)
        process.send_signal(signal_number)
        return process.wait(60)


@pytest.fixture(scope="module")
def large_input(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "x.npy"
    np.save(path, swiss_roll(150_000)[0])
    return path


@pytest.fixture(scope="module")
def get_large_embedding(large_input):
    return cache(
        lambda coordinates: compute_expected(np.load(large_input), coordinates=coordinates)
    )


@pytest.mark.parametrize(
    ("stage", "coordinates"),
    [
        *(
            (stage, "auto")
            for stage in ("neighbours", "repair", "weights", "coordinates", "placing")
        ),
        *((stage, "lowest") for stage in ("ordering", "factor", "eigenvectors")),
    ],
)
def test_a_killed_job_resumes(command, large_input, get_large_embedding, stage, coordinates):
    line = f"embed {large_input} -o y.npy --checkpoint saved --coordinates {coordinates}"
    assert signal_during_stage(stage, line, signal.SIGKILL) == -signal.SIGKILL
    log = command(line)
    assert stage == "neighbours" or "from the checkpoint" in log
    np.testing.assert_array_equal(np.load("y.npy"), get_large_embedding(coordinates))


def test_sigterm_leaves_no_files(command, large_input):
    assert signal_during_stage("weights", f"embed {large_input} -o y.npy", signal.SIGTERM) == 143
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "output", ["y.npy", "y.npz", "y.csv.gz", "y.tsv", "y.parquet", "y.h5", "y.h5ad"]
)
def test_a_full_disk_keeps_the_old_output(command, large_input, output):
    Path(output).write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    with start_process(
        f"embed {large_input} -o {output} -q", preexec_fn=limit_file_size
    ) as process:
        message = process.stderr.read()
    assert process.returncode == 5, message
    assert f"cannot write {output}" in message
    assert "Traceback" not in message
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_checkpoints_are_reused_only_when_they_apply(command):
    np.save("x.npy", X)
    line = "embed x.npy -o y.npy --checkpoint saved"
    assert "from the checkpoint" not in command(line)
    assert "took the embedding" in command(line + " --n-jobs 1")
    assert "took the neighbour graph" in command(line + " --method ltsa")
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected(method="ltsa"))
    assert "from the checkpoint" not in command(line + " --n-neighbors 9")
    for path in Path("saved").iterdir():
        path.write_bytes(path.read_bytes()[:500])
    assert "from the checkpoint" not in command(line)
    changed = np.r_[X[:-1], X[-1:] + 0.01]
    np.save("x.npy", changed)
    assert "from the checkpoint" not in command(line)
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected(changed))


@pytest.mark.parametrize("failure", ["corrupt", "removed", "full"])
def test_a_failed_checkpoint_costs_only_a_note(command, monkeypatch, failure):
    def fail_to_write(path, *_):
        if failure == "removed":
            shutil.rmtree(path.parent)
            path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    np.save("x.npy", X)
    line = "embed x.npy -o y.npy --checkpoint saved"
    if failure == "corrupt":
        command(line)
        for path in Path("saved").iterdir():
            path.write_bytes(path.read_bytes().replace(b"'shape': (", b"'shape':(9"))
    else:
        monkeypatch.setattr("fastlle.io.checkpoint.write_archive", fail_to_write)
    assert "note:" in command(line)
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected())
