"""Code for other processors."""

import os
import platform

import numba
import numpy as np
import pytest
from llvmlite import binding

import fastlle
from fastlle.gallery import curved_box
from fastlle.kernels.target import get_cpu_features
from helpers.shapes import run_python


def test_generic_cpu_has_no_features():
    code = "from fastlle.kernels import target; print(repr(target.CPU_FEATURES), target.LANES)"
    assert run_python(code, env=os.environ | {"NUMBA_CPU_NAME": "generic"}).stdout == "'' 4\n"


def test_failed_feature_query_gives_no_features(monkeypatch):
    def fail_query():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(binding, "get_host_cpu_features", fail_query)
    assert get_cpu_features() == ""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_avx2_code_gives_same_embedding(tmp_path):
    X = curved_box(1500, 5, 300)[0]
    np.save(tmp_path / "X.npy", X)
    options = {"n_neighbors": 60, "tol": 1e-8, "coordinates": "lowest"}
    code = f"""
import numpy as np, fastlle
np.save("Y.npy", fastlle.locally_linear_embedding(np.load("X.npy"), **{options})[0])
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    run_python(code, cwd=tmp_path, env=environment)
    expected = fastlle.locally_linear_embedding(X, **options)[0]
    np.testing.assert_allclose(np.load(tmp_path / "Y.npy"), expected, atol=1e-7)
