"""The inputs of the MPI tests.

`mpirun python rank_cases.py OUTPUT [NAME ...]` embeds them, split unevenly between the ranks.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

from fastlle.gallery import curved_box, swiss_roll
from helpers.shapes import METHODS, bend_to_cylinder, make_sheet


def make_cases():
    """Return (X, options) by name."""
    rng = np.random.default_rng(0)
    sheet, flat = make_sheet(1200)
    cliques = np.repeat(flat[:4], 14, axis=0) + 1e-3 * rng.standard_normal((56, 2))
    # Duplicates, cliques, two more components and an outlier.
    defects = sheet[:99], bend_to_cylinder(cliques), sheet[:500] + 20, sheet[:150] - 9, [[0, 0, 30]]
    defective = rng.permutation(np.vstack([sheet, *defects]))
    digits = load_digits().data + 0.01 * rng.random((1797, 64))  # the noise breaks ties
    components = np.vstack([sheet[: 60 + 5 * i] + 40 * rng.standard_normal(3) for i in range(12)])
    replicates = np.tile(sheet[:600], (4, 1)) + 1e-4 * rng.standard_normal((2400, 3))
    arc = np.sort(rng.uniform(0, 4, 1500))
    arc = np.delete(arc, np.r_[300:318, 740:758, 1100:1200])  # two sampling gaps and a real one
    iterative = {"eigen_solver": "lobpcg", "coordinates": "lowest"}
    return {
        **{f"roll {method}": (swiss_roll(3000)[0], {"method": method}) for method in METHODS},
        **{f"defects {method}": (defective, {"method": method}) for method in METHODS},
        "noisy roll": (swiss_roll(5000, 0.3)[0], {"method": "hessian"}),
        "closed classes": (swiss_roll(6000)[0], {"n_neighbors": 5, "reg": 1e-3}),
        "digits": (digits, {"reg": 1e-3}),
        "digits cosine": (
            digits.astype(np.float32),
            {"metric": "cosine", "coordinates": "spread"},
        ),
        "iterative": (curved_box(1500, 6, 20)[0], iterative),
        "iterative ltsa": (curved_box(800, 3, 20)[0], iterative | {"method": "ltsa"}),
        "refined": (curved_box(800, 3, 20)[0], {"coordinates": "refined"}),
        "sampling gaps": (np.c_[np.cos(arc), np.sin(arc)], {"n_components": 1}),
        "few samples": (sheet[:14], {}),
        "replicates": (replicates, {}),
        "near duplicates": (np.r_[sheet, sheet[:80] + 1e-6], {"method": "hessian", "reg": 1e-3}),
        "small components": (components, {"reg": 1e-3}),
        "localized eigenvectors": (
            swiss_roll(3000, 0.5)[0],
            {"method": "ltsa", "reg": 1e-3, "n_neighbors": 8},
        ),
        "one region": (np.r_[sheet[:100], np.zeros((900, 3))], {"reg": 1e-3}),
    }


def get_report_counts(report):
    names = "n_rows n_solved duplicates near_duplicates outliers tight_groups added_edges"
    return [*(getattr(report, name) for name in names.split()), *report.component_sizes]


def embed_cases(output_path, *names):
    from mpi4py import MPI

    from fastlle import cluster

    comm = MPI.COMM_WORLD
    cases = make_cases()
    results = {}
    for name in names or cases:
        X, options = cases[name]
        boundaries = (np.array([0.1, 0.1, 0.8])[: comm.size - 1] * len(X)).astype(int)
        Y, report = cluster.embed(comm, np.split(X, boundaries)[comm.rank], **options)
        results[name] = np.vstack(comm.allgather(Y))
        results[f"{name} counts"] = get_report_counts(report)
    if comm.rank == 0:
        np.savez(output_path, **results)


if __name__ == "__main__":
    embed_cases(*sys.argv[1:])
