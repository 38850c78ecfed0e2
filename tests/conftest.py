import matplotlib
import numpy as np
import pytest
from hypothesis import settings

from fastlle.cli.main import main

matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def rng():
    """A seeded generator for one test, so that no test depends on those before it."""
    return np.random.default_rng(7)


@pytest.fixture(autouse=True)
def own_draws(request):
    """A file's `RNG` starts afresh in each test, so that no test depends on those before it."""
    if rng := getattr(request.module, "RNG", None):
        rng.bit_generator.state = np.random.default_rng(7).bit_generator.state


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fastlle` in an empty folder, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        status, printed = main(line.split()), capsys.readouterr()
        assert status == code, printed.err
        return printed.out + printed.err

    return run
