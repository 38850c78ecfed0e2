import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import fastlle
from fastlle.cli import update
from helpers.shapes import make_sheet

X, LABELS = (values[:330] for values in load_digits(return_X_y=True))


def write_table(path, X, **columns):
    pd.DataFrame(X).add_prefix("f").assign(**columns).to_csv(path, index=False)


@pytest.mark.parametrize("target_metric", ["categorical", "euclidean"])
def test_every_source_of_labels_gives_the_estimators_fit(command, target_metric):
    y = np.where(np.arange(len(X)) % 5, LABELS, np.nan)
    options = {"target_weight": 0.5, "target_metric": target_metric}
    expected = fastlle.LocallyLinearEmbedding(**options).fit_transform(X, y)
    np.save("X.npy", X)
    np.save("y.npy", y)
    lines = ["NA" if np.isnan(label) else f"{label:g}" for label in y]
    Path("y.txt").write_bytes("\r\n".join([*lines, ""]).encode("utf-8-sig"))
    write_table("X.csv", X, kind=y)
    flags = f"-o Y.npy --target-weight 0.5 --target-metric {target_metric}"
    for source in "X.npy --labels y.npy", "X.npy --labels y.txt", "X.csv --label-column kind":
        command(f"embed {source} {flags}")
        assert_allclose(np.load("Y.npy"), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target-weight 0.5", "--target-weight needs labels"),
        ("--labels short.npy", "labels of shape (5,), but X.npy has 330 samples"),
        ("--labels missing.txt", "missing.txt does not exist"),
        ("--init long.npy", "has 400 rows, but the input has only 330"),
    ],
)
def test_bad_labels_or_init_stop_the_job(command, flags, message):
    np.save("X.npy", X)
    np.save("short.npy", LABELS[:5])
    np.save("long.npy", make_sheet(400)[1])
    assert message in command(f"embed X.npy -o Y.npy {flags}", code=2)


@pytest.mark.parametrize("extension", ["npy", "csv", "npz", "parquet", "h5"])
def test_init_reads_an_earlier_output(command, extension):
    sheet, _ = make_sheet(330)
    write_table("old.csv", sheet[:300], id=np.arange(300))
    write_table("all.csv", sheet, id=np.arange(330))
    command(f"embed old.csv -o old-lle.{extension} --id-column id")
    command(f"embed all.csv -o Y.npy --id-column id --init old-lle.{extension}")
    init = np.full((330, 2), np.nan)
    init[:300] = fastlle.locally_linear_embedding(sheet[:300])[0]
    assert_allclose(
        np.load("Y.npy"), fastlle.locally_linear_embedding(sheet, init=init)[0], atol=1e-6
    )


def test_update_matches_the_estimator(command):
    names = np.array(list("abcdefghij"))[LABELS]
    write_table("old.csv", X[:300], kind=names[:300])
    new = X[300:].copy()
    new[3, 5] = np.nan
    write_table("new.csv", new, kind=names[300:])
    flags = "--label-column kind --target-weight 0.5 --standardize --save-model model"
    command(f"embed old.csv -o Y.npy {flags}")
    frame = pd.read_csv("new.csv").dropna()
    expected = fastlle.load("model").update(frame.drop(columns="kind"), frame["kind"]).embedding_
    flags = "--label-column kind --missing skip --details --plot Y.png --report Y.json"
    command(f"update model new.csv -o Y.csv {flags}")
    assert_array_equal(fastlle.load("model").embedding_, expected)
    table = pd.read_csv("Y.csv")
    assert_allclose(table[["lle_1", "lle_2"]].drop(index=303), expected)
    assert table["kind"][300:].tolist() == names[300:].tolist()
    assert table["lle_status"][303] == "skipped"
    assert json.loads(Path("Y.json").read_text())["report"]["n_rows"] == 329


def test_model_file_survives_a_failed_or_redirected_update(command, monkeypatch):
    np.save("old.npy", X[:300])
    np.save("new.npy", X[300:])
    np.save("bad.npy", X[300:] * np.nan)
    command("embed old.npy -o Y.npy --save-model model")
    before = Path("model").read_bytes()
    command("update model new.npy --save-model other")
    assert len(fastlle.load("other").embedding_) == 330
    command("update model bad.npy", code=2)

    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        command("update model new.npy", code=5)
    monkeypatch.setattr(update, "write_coordinates", lambda *_: os.utime("model", (1, 1)))
    assert "changed during this update" in command("update model new.npy", code=2)
    assert Path("model").read_bytes() == before
    assert not list(Path().glob(".*partial"))
