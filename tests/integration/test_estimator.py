"""The scikit-learn contract, input dtypes, fitted attributes and errors."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import manifold
from sklearn.linear_model import Ridge
from sklearn.manifold.tests import test_locally_linear as sklearn_tests
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlle import InputError, LocallyLinearEmbedding, NeighborhoodPreservingEmbedding
from fastlle.options import Options, Parameters
from helpers.references import compute_subspace_angle
from helpers.shapes import bend_to_cylinder, embed_lle, fit_lle, make_sheet, rotate_to_features

X, FLAT = make_sheet()


@parametrize_with_checks([LocallyLinearEmbedding(), NeighborhoodPreservingEmbedding()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_every_parameter_of_scikit_learn_exists():
    parameters = LocallyLinearEmbedding().get_params()
    assert set(manifold.LocallyLinearEmbedding().get_params()) <= set(parameters)
    assert parameters == vars(Options())
    assert set(Parameters.__annotations__) == set(parameters)


def test_scikit_learns_lle_tests_pass(monkeypatch):
    monkeypatch.setattr(manifold, "LocallyLinearEmbedding", LocallyLinearEmbedding)
    sklearn_tests.test_lle_simple_grid(np.float64)
    sklearn_tests.test_pipeline()
    sklearn_tests.test_integer_input()
    sklearn_tests.test_get_feature_names_out()
    for method in ("standard", "hessian", "modified", "ltsa"):
        for solver in ("dense", "arpack"):
            sklearn_tests.test_lle_manifold(np.float64, method, solver)


def test_grid_search_with_data_frames():
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(700) + 5)
    model = make_pipeline(LocallyLinearEmbedding(), Ridge(1e-9)).set_output(transform="pandas")
    grid = {"locallylinearembedding__method": ["standard", "ltsa"]}
    search = GridSearchCV(model, grid, cv=2).fit(frame, FLAT)
    assert search.best_score_ > 0.98
    assert search.best_estimator_[0].transform(frame).index.equals(frame.index)


def test_unpickled_model_transforms_identically():
    model = fit_lle(X)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).transform(X + 0.01), model.transform(X + 0.01)
    )
    assert model.nbrs_.kneighbors(X[:1])[1].shape == (1, 12)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i8", "f2", "f4", ">f8", "g", "O"])
def test_any_dtype_and_order(dtype):
    integers = np.rint(rotate_to_features(X, 30) * 40 + 60)
    converted = np.asfortranarray(integers.astype(dtype))
    original = converted.copy()
    assert compute_subspace_angle(embed_lle(converted), embed_lle(integers)) < 0.01
    np.testing.assert_array_equal(converted, original)


def test_large_integers_lose_no_precision():
    integers = np.rint(X * 1000).astype(np.int64)
    assert compute_subspace_angle(embed_lle(integers + 2**40), embed_lle(integers)) < 0.01


def test_memory_map_is_not_copied_to_float64(tmp_path):
    np.save(tmp_path / "X.npy", rotate_to_features(make_sheet(2000)[0], 4000).astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    embed_lle(mapped[:300])
    tracemalloc.start()
    embed_lle(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes


def replace_one_value(value):
    modified = X.copy()
    modified[5, 1] = value
    return modified


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (replace_one_value(np.nan), {}, "NaN at row 5, column 1"),
        (replace_one_value(-np.inf), {}, "infinity at row 5, column 1"),
        (replace_one_value(1e300), {}, "magnitude 1e\\+300"),
        (
            pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [1.0, 2, 3]}),
            {},
            "NaN at row 1",
        ),
        (pd.DataFrame({"name": pd.array([1, None, 3], "Float64"), "b": 1.0}), {}, "NaN at row 1"),
        (X[:0], {}, "empty"),
        (X[:, 0], {}, "2D array.*Reshape"),
        (X.astype(str), {}, "must hold numbers"),
        (np.ones((50, 3)), {}, "All 50 samples of X are identical"),
        (np.tile(X[:2], (30, 1)), {}, "only 2 distinct samples"),
        (X[:12], {"n_neighbors": 12}, "n_neighbors=12 must be less.*n_samples=12"),
        (X, {"n_components": 4}, "n_components=4 exceeds.*n_features=3"),
        (X, {"n_neighbors": 4, "method": "hessian"}, "n_neighbors=4 is too few.*at least 5"),
        (X, {"method": "fast"}, "method='fast'.*'standard' or"),
        (X, {"reg": -1}, "reg=-1"),
        (X, {"reg": np.nan}, "reg=nan"),
        (X, {"n_neighbors": 2.5}, "an integer"),
        (X, {"reg_rule": "mean"}, "needs a number"),
        (X, {"metric": "nonsense"}, "nonsense"),
    ],
)
def test_errors_name_the_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        LocallyLinearEmbedding(**options).fit(data)


def test_transform_rejects_wrong_feature_count():
    with pytest.raises(InputError, match="2 features.*expecting 3.*same columns"):
        fit_lle(X).transform(X[:, :2])


def test_report_is_json_and_verbose_logs_each_stage(capsys):
    model = fit_lle(np.r_[X, X[:7]], verbose=True)
    report = json.loads(json.dumps(dict(model.report_)))
    assert (report["duplicates"], report["search"], report["recall"]) == (7, "kd_tree", 1)
    assert report["solver_error"] < 1e-4
    assert "7 duplicate samples merged" in str(model.report_)
    stderr = capsys.readouterr().err
    assert all(f"{stage}: 100% in" in stderr for stage in report["seconds"])


def test_columns_are_centered_and_of_unit_norm():
    Y = embed_lle(np.r_[X, X[:90]])
    np.testing.assert_allclose(Y.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(Y, axis=0), 1)


@pytest.mark.parametrize("change", ["rewritten", "truncated", "another map"])
def test_a_changed_memory_map_is_an_error(change, tmp_path):
    np.save(path := tmp_path / "X.npy", X)
    model = fit_lle(np.load(path, mmap_mode="r"))
    np.testing.assert_array_equal(model.transform(X), model.embedding_)
    if change == "another map":
        np.load(path, mmap_mode="r+")[:] *= 2
    else:
        np.save(path, X[::-1] if change == "rewritten" else X[:5])
    for operation in (
        lambda: model.transform(X),
        lambda: model.weights_,
        lambda: model.save(tmp_path / "m"),
    ):
        with pytest.raises(InputError, match="X.npy, which has changed"):
            operation()


def test_html_repr_computes_no_lazy_attribute():
    model = fit_lle(X)
    assert "LocallyLinearEmbedding" in model._repr_html_()
    assert model._cache == {}


def test_rows_and_training_distance_describe_each_sample():
    data = np.r_[X, X[:3], [[0, 9, 0]], X[:200] + 40]
    model = LocallyLinearEmbedding().fit(data)
    details = pd.DataFrame(model.rows_)
    assert list(details.status[698:705]) == ["solved"] * 2 + ["duplicate"] * 3 + [
        "outlier",
        "solved",
    ]
    assert list(details.component) == [0] * 704 + [1] * 200
    assert details.distortion[:703].max() < 0.2 < 0.8 < details.distortion[703]
    lifted = bend_to_cylinder(FLAT[:5], lift=0.5)
    np.testing.assert_allclose(model.training_distance(lifted), 0.5)
    assert model.training_distance(make_sheet(50, 1)[0], relative=True).max() < 1
    assert model.training_distance(lifted, relative=True).min() > 1
