"""The kernels of `fastlle.analysis` as bounds-checked Python (NUMBA_DISABLE_JIT=1)."""

import fastlle
from fastlle.analysis.findings import TrialRunner
from helpers.shapes import make_sheet

X, FLAT = make_sheet(70)


def test_diagnose_stays_in_bounds(monkeypatch):
    # Trial fits run no further kernels, and are slow in plain Python.
    monkeypatch.setattr(TrialRunner, "recommend_setting", lambda *_: [])
    assert fastlle.diagnose(X[:31], reg=1e-4, reg_rule="tangent").intrinsic_dimension == 2


def test_quality_stays_in_bounds():
    assert fastlle.quality(X[:31], FLAT[:31]).trustworthiness > 0.99
