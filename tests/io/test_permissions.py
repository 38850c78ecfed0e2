"""Outputs are no more readable than the inputs."""

import os
import stat
from pathlib import Path

import anndata
import pytest

from fastlle.io.files import write_atomically
from fastlle.io.permissions import inherit_permissions
from helpers.shapes import fit_lle, make_sheet


@pytest.fixture(autouse=True)
def set_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def get_creation_mode(input_path, output_path):
    """Return the mode of the output before anything is written to it."""
    with inherit_permissions([input_path]), write_atomically(output_path) as partial_path:
        mode = get_mode(partial_path)
    assert get_mode(output_path) == mode
    return mode


@pytest.mark.parametrize(
    ("input_mode", "expected"),
    [(0o600, 0o600), (0o400, 0o600), (0o640, 0o640), (0o604, 0o600), (0o666, 0o644)],
)
@pytest.mark.parametrize("output_exists", [False, True])
def test_an_output_is_created_with_the_inputs_readers(
    tmp_path, input_mode, expected, output_exists
):
    (tmp_path / "input").touch()
    (tmp_path / "input").chmod(input_mode)
    if output_exists:
        (tmp_path / "output").touch()
    assert get_creation_mode(tmp_path / "input", tmp_path / "output") == expected


def test_a_private_directory_or_part_makes_the_input_private(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private/input").touch()
    assert get_creation_mode(tmp_path / "private/input", tmp_path / "first") == 0o600
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/part").touch(0o600)
    assert get_creation_mode(tmp_path / "parts", tmp_path / "second") == 0o600


def test_another_group_gets_no_access(tmp_path):
    (tmp_path / "input").touch(0o640)
    groups = {1, *os.getgroups()} - {(tmp_path / "input").stat().st_gid}
    try:
        os.chown(tmp_path / "input", -1, max(groups))
    except PermissionError:
        pytest.skip("the user belongs to only one group")
    assert get_creation_mode(tmp_path / "input", tmp_path / "output") == 0o600


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_every_file_of_a_job_follows_the_input(command, mode):
    anndata.AnnData(make_sheet(100)[0]).write_h5ad("x.h5ad")
    Path("x.h5ad").chmod(mode)
    command("embed x.h5ad -o y.h5ad --save-model model --checkpoint saved")
    command("transform model x.h5ad -o z.h5ad")
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert len(files) == 6
    assert set(map(get_mode, files)) == {mode}


def test_a_model_saved_from_python_is_private(tmp_path):
    fit_lle(make_sheet(100)[0]).save(tmp_path / "model")
    assert get_mode(tmp_path / "model") == 0o600
