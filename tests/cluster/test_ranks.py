"""Real MPI ranks on this machine. Run with `make test-mpi`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cluster.rank_cases import get_report_counts, make_cases

import fastlle
from fastlle.gallery import swiss_roll
from helpers.references import compute_subspace_angle

# Let Open MPI start more ranks than cores, also in a container.
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(sys.path),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_btl": "self,sm",
}
MAX_ANGLE = 0.1  # in degrees, between the column spaces of two embeddings


def run_mpi(n_ranks, *arguments, **variables):
    mpirun = Path(sys.executable).with_name("mpirun")
    command = list(map(str, [mpirun, "-n", n_ranks, sys.executable, *arguments]))
    return subprocess.run(
        command, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=300
    )


def run_embed_command(directory, X, flags="", **variables):
    np.save(directory / "x.npy", X)
    paths = f"{directory}/x.npy -o {directory}/y.npy --report {directory}/r.json"
    return run_mpi(3, *f"-m fastlle embed {paths} --mpi {flags}".split(), **variables)


@pytest.fixture(scope="module")
def cases():
    return make_cases()


@pytest.fixture(scope="module")
def serial_models(cases):
    return {
        name: fastlle.LocallyLinearEmbedding(**options).fit(X)
        for name, (X, options) in cases.items()
    }


@pytest.mark.parametrize("n_ranks", [1, 2, 3, 4])
def test_result_matches_a_single_process(n_ranks, cases, serial_models, tmp_path):
    process = run_mpi(n_ranks, Path(__file__).with_name("rank_cases.py"), tmp_path / "out.npz")
    assert process.returncode == 0, process.stderr
    results = np.load(tmp_path / "out.npz")
    for name, model in serial_models.items():
        assert results[f"{name} counts"].tolist() == get_report_counts(model.report_), name
        # A "spread" layout is a local optimum in a basis of deliberately unconverged vectors, which
        # differ between Lanczos and Krylov-Schur. So only its quality is compared, below.
        if name != "digits cosine":
            assert compute_subspace_angle(results[name], model.embedding_) < MAX_ANGLE, name
    X = cases["digits cosine"][0]
    actual = fastlle.quality(X, results["digits cosine"], metric="cosine")
    expected = fastlle.quality(X, serial_models["digits cosine"].embedding_, metric="cosine")
    assert actual.visible_neighbors > expected.visible_neighbors - 0.03
    assert len(serial_models["defects standard"].report_.component_sizes) == 3


def test_rank_memory_does_not_grow_with_other_ranks_samples():
    code = """
import tracemalloc
from mpi4py import MPI
from fastlle import cluster
from fastlle.gallery import swiss_roll
world = MPI.COMM_WORLD
X = swiss_roll(25_000, 0.1, seed=world.rank)[0]
X[:40] += 30, 0, 0
cluster.embed(world, X[:1500])
for size in 2, 4:
    comm = world.Split(world.rank // size)
    tracemalloc.start()
    cluster.embed(comm, X)
    peak = world.allreduce(tracemalloc.get_traced_memory()[1], MPI.MAX)
    tracemalloc.stop()
    if world.rank == 0:
        print(peak)
"""
    process = run_mpi(4, "-c", code)
    assert process.returncode == 0, process.stderr
    peak_with_two_ranks, peak_with_four_ranks = map(int, process.stdout.split())
    assert peak_with_four_ranks - peak_with_two_ranks < 50 * 50_000


def test_command_passes_petsc_options(tmp_path):
    X = swiss_roll(3000)[0]
    petsc_options = "-eps_view -pc_factor_mat_solver_type superlu_dist -ksp_view"
    process = run_embed_command(tmp_path, X, "--coordinates lowest", PETSC_OPTIONS=petsc_options)
    assert process.returncode == 0, process.stderr
    assert "krylovschur" in process.stdout
    assert "superlu_dist" in process.stdout
    expected = fastlle.locally_linear_embedding(X, coordinates="lowest")[0]
    assert compute_subspace_angle(np.load(tmp_path / "y.npy"), expected) < MAX_ANGLE
    assert len(json.loads((tmp_path / "r.json").read_text())["peak_memory_bytes_by_rank"]) == 3


def test_saved_model_of_standardized_samples(cases, tmp_path):
    X = cases["defects standard"][0] * [1, 2, 3] + 50
    flags = f"--standardize --save-model {tmp_path}/m --method ltsa --reg 1e-3"
    process = run_embed_command(tmp_path, X, flags)
    assert process.returncode == 0, process.stderr
    model = fastlle.load(tmp_path / "m")
    Y = np.load(tmp_path / "y.npy")
    np.testing.assert_array_equal(model.transform(X), Y)
    standardized = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = fastlle.LocallyLinearEmbedding(method="ltsa", reg=1e-3).fit(standardized)
    assert compute_subspace_angle(Y, expected.embedding_) < MAX_ANGLE
    assert abs(model.neighbors_ - expected.neighbors_).max() < 1e-9


def test_invalid_input_on_one_rank_ends_the_job(tmp_path):
    X = swiss_roll(3000)[0]
    X[2500, 1] = np.nan
    process = run_embed_command(tmp_path, X)
    assert process.returncode == 2, process.stderr
    assert "On rank 2: X contains NaN" in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]


@pytest.mark.parametrize(
    ("fault", "message"), [("os.kill(os.getpid(), 9)", "Killed"), ("1 / 0", "ZeroDivisionError")]
)
def test_failure_of_one_rank_ends_the_job(fault, message, tmp_path):
    np.save(tmp_path / "x.npy", swiss_roll(3000)[0])
    code = f"""
import os
from mpi4py import MPI
from fastlle.cli.main import main
from fastlle.cluster.slepc import SlepcSolver
if MPI.COMM_WORLD.rank == 1:
    SlepcSolver.create_problem = lambda *_: {fault}
main("embed {tmp_path}/x.npy -o {tmp_path}/y.npy --mpi --coordinates lowest".split())
"""
    process = run_mpi(2, "-c", code)
    assert process.returncode != 0
    assert message in process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
