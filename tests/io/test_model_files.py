import json
import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.neighbors import kneighbors_graph

import fastlle
from fastlle.io import schema
from fastlle.io.migrations import MIGRATIONS
from fastlle.options import Options
from fastlle.report import Report
from helpers.shapes import fit_lle, make_sheet, make_sparse

X = np.r_[make_sheet(300)[0], make_sheet(100)[0] + 20, make_sheet(5)[0]]
CASES = {
    "frame": (pd.DataFrame(X, columns=list("abc")), {"random_state": np.random.RandomState(0)}),
    "uint16": ((X * 1000 + 2000).astype(np.uint16), {"method": "ltsa", "n_neighbors": np.int64(9)}),
    "sparse": (make_sparse(X.astype(np.float32)), {"metric": "cosine"}),
    "full sparse": (sparse.csr_array(X), {}),
    "distances": (cdist(X, X), {"metric": "precomputed", "radius": 0.3}),
    "graph": (kneighbors_graph(X, 15, mode="distance"), {"metric": "precomputed"}),
    "parameters": (X, {"metric": "mahalanobis", "metric_params": {"VI": np.diag([1, 2, 3])}}),
    "refined": (load_digits().data[:400], {"reg": "auto"}),
    "tiny": (X * 1e-170, {"n_landmarks": 350, "reg": "auto"}),
}


@pytest.mark.parametrize("case", CASES)
def test_loaded_model_is_the_saved_one(case, tmp_path):
    data, options = CASES[case]
    saved = fit_lle(data, **options)
    saved.save(tmp_path / "model")
    loaded, new = fastlle.load(tmp_path / "model"), data * 1.01
    np.testing.assert_array_equal(loaded.transform(new), saved.transform(new))
    assert dict(loaded.report_) == dict(saved.report_)
    assert (loaded.weights_ != saved.weights_).nnz == 0
    assert loaded._model.dataset.source.dtype == saved._model.dataset.source.dtype


@pytest.mark.parametrize(
    ("version", "expected"), [(1, [0.03848512, 0.02345500]), (2, [0.02925187, 0.01557199])]
)
def test_every_version_still_opens(version, expected, tmp_path):
    model = fastlle.load(path := Path(__file__).with_name(f"model-version-{version}.npz"))
    assert (model.method, model.n_neighbors_) == ("ltsa", 8)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    np.testing.assert_array_equal(model.embedding_, np.load(path)["embedding"])
    stored = json.loads(np.load(path)["header"].tobytes())["report"]
    assert [stored.pop(key) for key in ("spikes", "cut_edges", "bridges")] == [0, 0, 0]
    assert stored.items() <= dict(model.report_).items()
    assert (model.rows_["status"] == "solved").sum() == stored["n_solved"]
    assert (model.scales_ > 0).all()
    model.save(tmp_path / "again")
    for each in model, fastlle.load(tmp_path / "again"):
        transformed = each.transform(pd.DataFrame([[0.0, 1.0, 1.0]], columns=list("abc")))
        np.testing.assert_allclose(transformed, [expected], atol=1e-7)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 255))
def test_any_damage_is_an_input_error_or_harmless(offset, bit_mask):
    intact_path = Path(__file__).with_name("model-version-2.npz")
    data = bytearray(intact_path.read_bytes())
    data[-1 - offset % (len(data) if offset % 2 else 900)] ^= (
        bit_mask  # the directory is at the end
    )
    with TemporaryDirectory() as directory, suppress(fastlle.InputError):
        (path := Path(directory) / "model").write_bytes(data)
        model, expected = fastlle.load(path), fastlle.load(intact_path)
        np.testing.assert_array_equal(model.embedding_, expected.embedding_)
        np.testing.assert_array_equal(model._model.medians, expected._model.medians)


def rewrite_archive(path, header=None, **arrays):
    stored = dict(np.load(path))
    text = json.dumps(json.loads(stored["header"].tobytes()) | (header or {})).encode()
    np.savez(path, **stored | {"header": np.frombuffer(text, np.uint8)} | arrays)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "truncated"),
        (lambda path: path.write_text("a,b\n"), "not a ZIP archive"),
        (lambda path: np.savez(path, X=X), "no fastlle model header"),
        (lambda path: rewrite_archive(path, {"version": 4}), "version 4, from a newer fastlle"),
        (lambda path: rewrite_archive(path, X=np.array([print], object)), "not a valid.*pickle"),
        (
            lambda path: rewrite_archive(path, scales=np.array([np.nan, 1])),
            re.escape("scales[0]=nan is not finite"),
        ),
        (lambda path: rewrite_archive(path, {"search": {"k": 2.5}}), "not a valid"),
        (
            lambda path: rewrite_archive(path, solved=np.array([10**6])),
            re.escape("solved[0]=1000000 is out of range [0, 405)"),
        ),
    ],
)
def test_bad_files(damage, message, tmp_path):
    fit_lle(X).save(path := tmp_path / "model.npz")
    damage(path)
    with pytest.raises(fastlle.InputError, match=message):
        fastlle.load(path)


def test_schema_covers_every_field_and_version():
    assert {field.name for field in fields(Options)} == {*schema.PARAMETERS.values(), "verbose"}
    assert {field.name for field in fields(Report)} == set(schema.REPORT.values())
    assert list(MIGRATIONS) == list(range(1, schema.FORMAT_VERSION))


def test_removed_repair_counts_become_notes(tmp_path):
    (path := tmp_path / "model.npz").write_bytes(
        Path(__file__).with_name("model-version-1.npz").read_bytes()
    )
    report = json.loads(np.load(path)["header"].tobytes())["report"]
    rewrite_archive(path, {"report": report | {"spikes": 3, "bridges": 7}})
    notes = fastlle.load(path).report_.notes
    assert [note.partition(":")[0] for note in notes] == ["spikes=3", "bridges=7"]
