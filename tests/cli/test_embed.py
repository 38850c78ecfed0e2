"""The commands that fit and transform, from file to file."""

import csv
import json
import re
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import kneighbors_graph

import fastlle
from fastlle.gallery import recovery
from helpers.shapes import make_sheet

X, TRUE_COORDINATES = make_sheet(400)
FRAME = pd.DataFrame(X, columns=list("abc"))
COORDINATE_NAMES = ["lle_1", "lle_2"]


def compute_expected(data=X, neighbors=None, **options):
    return fastlle.LocallyLinearEmbedding(**options).fit_transform(data, neighbors=neighbors)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["group/rows"] = X


WRITERS = {
    "x.npy": lambda path: np.save(path, X),
    "x.npz": lambda path: np.savez_compressed(path, anything=X),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csc_array(X)),
    "x.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t"),
    "x.parquet": FRAME.set_index(np.arange(400)[::-1] * 3).to_parquet,
    "x.h5": write_hdf5,
    "x.h5ad": lambda path: anndata.AnnData(sparse.csr_array(X)).write_h5ad(path),
}
READERS = {
    "y.npy": np.load,
    "y.npz": lambda path: np.load(path)["X_lle"],
    "y.csv.gz": lambda path: pd.read_csv(path)[COORDINATE_NAMES],
    "y.tsv": lambda path: pd.read_csv(path, sep="\t")[COORDINATE_NAMES],
    "y.parquet": lambda path: pd.read_parquet(path, columns=COORDINATE_NAMES),
    "y.h5": lambda path: h5py.File(path)["X_lle"][:],
    "y.h5ad": lambda path: anndata.read_h5ad(path).obsm["X_lle"],
}


@pytest.mark.parametrize("input_name", WRITERS)
def test_every_input_and_output_format(command, input_name):
    WRITERS[input_name](input_name)
    expected = compute_expected()
    for output_name, read_output in READERS.items():
        files = f"{input_name} -o {output_name}"
        for line in f"embed {files} --save-model m", f"transform m {files}":
            command(line)
            np.testing.assert_allclose(read_output(output_name), expected, atol=1e-6)
            Path(output_name).unlink()


def test_an_anndata_output_keeps_the_inputs_contents(command):
    adata = anndata.AnnData(np.ones((400, 1)), {"kind": ["p", "q"] * 200}, obsm={"X_pca": X})
    adata.write_h5ad("x.h5ad")
    command("embed x.h5ad -o y.h5ad --key X_pca --label-column kind --plot p.png --save-model m")
    command("transform m x.h5ad -o z.h5ad")  # the model remembers the key
    for result in map(anndata.read_h5ad, ["y.h5ad", "z.h5ad"]):
        assert (set(result.obsm), result.obs["kind"].iloc[1]) == ({"X_pca", "X_lle"}, "q")
        np.testing.assert_array_equal(result.obsm["X_lle"], compute_expected())


def test_condensed_distances(command):
    np.save("x.npy", pdist(X))
    command("embed x.npy -o y.npy --metric precomputed")
    expected = compute_expected(squareform(pdist(X)), metric="precomputed")
    np.testing.assert_array_equal(np.load("y.npy"), expected)


def test_graphs_in_anndata(command):
    graph = kneighbors_graph(X, 15, mode="distance")
    adata = anndata.AnnData(np.ones((400, 3)), obsm={"X_pca": X}, obsp={"distances": graph})
    adata.write_h5ad("x.h5ad")
    command("embed x.h5ad -o y.h5ad --key obsp/distances --details")
    result = anndata.read_h5ad("y.h5ad")
    assert recovery(result.obsm["X_lle"], TRUE_COORDINATES).min() > 0.95
    assert set(result.obs.lle_status) == {"solved"}
    command("embed x.h5ad -o y.npy --key X_pca --neighbors-key distances")
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected(X, graph))


@pytest.mark.parametrize("graph_key", ["neighbors", "distances", "connectivities"])
def test_a_scanpy_graph_brings_its_representation_and_metric(command, rng, graph_key):
    corrected = np.c_[X, rng.random((400, 2))]
    adata = anndata.AnnData(rng.random((400, 60)), obsm={"X_pca": X[::-1], "harmony": corrected})
    options = {"method": "gauss", "transformer": "sklearn"}
    scanpy.pp.neighbors(adata, use="obsm.harmony", n_pcs=3, metric="cosine", **options)
    adata.write_h5ad("x.h5ad")
    graph = adata.obsp["distances"]
    command(f"embed x.h5ad -o y.npy --neighbors-key {graph_key} --save-model m")
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected(X, graph, metric="cosine"))
    command("transform m x.h5ad -o z.npy")
    np.testing.assert_allclose(np.load("z.npy"), np.load("y.npy"), atol=1e-9)
    command(f"embed x.h5ad -o y.npy --neighbors-key {graph_key} --key harmony --metric euclidean")
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected(corrected, graph))


def test_ids_are_written_as_text(command):
    ids = ["007", "1e5", "-3", "NA", "", 'a "b", c', "=1+1", "@x"] + [f"{i:05}" for i in range(392)]
    FRAME.assign(ID=ids, kind=["x", "y"] * 200).to_csv("x.csv", index=False)
    command("embed x.csv -o y.csv --id-column id --label-column kind --plot p.svg")
    rows = list(csv.reader(Path("y.csv").read_text().splitlines()))
    assert rows[0] == ["ID", "kind", *COORDINATE_NAMES]
    assert [row[0] for row in rows[1:]] == ids[:6] + ["'=1+1", "'@x"] + ids[8:]
    command("embed x.csv -o y.parquet --id-column ID --columns a,b,c")
    assert list(pd.read_parquet("y.parquet")["ID"]) == ids


def test_the_page_gets_the_id_column_and_exact_labels(command, monkeypatch):
    from fastlle.analysis import page

    calls = []

    def record_call(Y, **options):
        calls.append(options)
        return page.Page("")

    monkeypatch.setattr(page, "explore", record_call)
    columns = {
        "id": [f"{index:04}" for index in range(400, 0, -1)],
        "zip": [f"{1169 + index % 40:05}" for index in range(400)],
        "version": [f"1.{index % 40}" for index in range(400)],
        "price": [1234513.5 + index for index in range(399)] + [None],
    }
    FRAME.assign(**columns).to_csv("x.csv")
    flags = "-o y.npy --plot p.html --label-column zip"
    command(f"embed x.csv {flags} --id-column id --keep version,price")
    assert list(calls[0]["ids"]) == columns.pop("id")
    assert {name: list(calls[0]["color"][name]) for name in columns} == columns
    stages = pd.Categorical(["late", "early"] * 200, ["late", "mid", "early"])
    anndata.AnnData(X, {"zip": stages}).write_h5ad("x.h5ad", convert_strings_to_categoricals=False)
    command(f"embed x.h5ad {flags}")
    assert list(calls[1]["color"]["zip"].cat.categories) == ["late", "mid", "early"]


@pytest.mark.parametrize("input_name", ["x.csv", "x.parquet", "x.xlsx", "x.h5ad"])
def test_missing_labels_stay_missing(command, input_name):
    kinds = pd.Categorical(["p", None, "q", "q"] * 100)
    table = FRAME.assign(kind=kinds)
    writers = {
        "x.csv": table.to_csv,
        "x.parquet": table.to_parquet,
        "x.xlsx": table.to_excel,
        "x.h5ad": anndata.AnnData(X, {"kind": kinds}).write_h5ad,
    }
    writers[input_name](input_name)
    readers = {
        "y.csv": pd.read_csv,
        "y.parquet": pd.read_parquet,
        "y.h5ad": lambda path: anndata.read_h5ad(path).obs,
        "y.npz": np.load,
        "y.h5": lambda path: {"kind": h5py.File(path)["kind"].asstr()[:]},
    }
    for output_name, read_output in readers.items():
        command(f"embed {input_name} -o {output_name} --label-column kind")
        labels = ["" if pd.isna(label) else label for label in read_output(output_name)["kind"]]
        assert labels == ["p", "", "q", "q"] * 100


def test_samples_with_missing_values_are_skipped_or_imputed(command):
    table = FRAME.assign(site="=A", dose=0.5)
    is_incomplete = np.arange(400) % 50 == 3
    table.loc[is_incomplete, "b"] = np.nan
    table.to_csv("x.csv", index=False, na_rep="NA")
    assert "--keep site" in command("embed x.csv -o y.csv", 2)
    command("embed x.csv -o y.csv --keep site,dose --missing skip --details --save-model m")
    command("transform m x.csv -o z.csv --missing skip --details")
    fitted = pd.read_csv("y.csv")
    transformed = pd.read_csv("z.csv")
    expected = compute_expected(X[~is_incomplete])
    for output in fitted, transformed:
        np.testing.assert_array_equal(output.lle_1.isna(), is_incomplete)
        np.testing.assert_allclose(output[~is_incomplete][COORDINATE_NAMES], expected, atol=1e-12)
    assert transformed.lle_distance[~is_incomplete].max() == 0
    assert (set(fitted.site), set(fitted.dose)) == ({"'=A"}, {0.5})
    assert list(fitted.lle_status) == list(np.where(is_incomplete, "skipped", "solved"))

    command("embed x.csv -o y.npy --exclude site dose --missing median --save-model m")
    imputed = table[list("abc")].fillna(table.b.median())
    np.testing.assert_array_equal(np.load("y.npy"), compute_expected(imputed))
    table[is_incomplete].to_csv("new.csv", index=False)
    command("transform m new.csv -o z.npy")
    np.testing.assert_array_equal(np.load("z.npy"), np.load("y.npy")[is_incomplete])


def test_every_index_column_and_empty_row_reaches_the_output(command):
    FRAME.set_index([np.arange(400) // 2, np.arange(400) % 2]).to_csv("x.csv")
    command("embed x.csv -o y.csv")
    assert list(pd.read_csv("y.csv").iloc[7, :2]) == [3, 1]
    FRAME.drop([0, 5]).reindex(range(402)).to_csv("x.csv", index=False)
    command("embed x.csv -o y.npy --missing skip")
    np.testing.assert_array_equal(np.isnan(np.load("y.npy")[:, 0]), np.isin(range(400), [0, 5]))


def test_a_dominant_feature_is_named(command):
    FRAME.assign(price=TRUE_COORDINATES[:, 0] * 1000).to_csv("x.csv", index=False)
    assert "note: column 'price' holds 100.0%" in command("embed x.csv -o y.npy -q")
    assert "price" not in command("embed x.csv -o y.npy -q --standardize")


def test_transform_matches_names_and_applies_the_scaling(command):
    scaled = FRAME * [1, 100, 1e4]
    scaled.to_csv("x.csv", index=False)
    command("embed x.csv -o y.npy --standardize --method ltsa --save-model m --report r.json")
    Y = np.load("y.npy")
    scaled.assign(note="text")[["note", "c", "a", "b"]].rename(columns=str.upper).to_csv("new.csv")
    for flags in "", "--columns c,b,a":
        command(f"transform m new.csv -o z.npy {flags}")
        np.testing.assert_array_equal(np.load("z.npy"), Y)
    expected = compute_expected((X - X.mean(axis=0)) / X.std(axis=0), method="ltsa")
    np.testing.assert_allclose(Y, expected, atol=1e-6)
    np.testing.assert_allclose(fastlle.load("m").inverse_transform(Y), scaled)
    report = json.loads(Path("r.json").read_text())
    assert report["parameters"]["method"] == "ltsa"
    assert report["quality"]["trustworthiness"] > 0.98
    assert {name for name, _ in report["feature_importance"]["overall"]} == set("abc")
    assert re.search("standardi[sz]ed", command("info m"))
    FRAME[["a", "b"]].to_csv("short.csv")
    assert "no column 'c'" in command("transform m short.csv -o z.npy", 2)


def test_a_transposed_tables_features_are_matched_by_name(command):
    table = FRAME.rename(index="s{}".format).T.set_axis([7157, 1956, 672]).rename_axis("gene")
    table.to_csv("x.csv")
    table[::-1].to_csv("reversed.csv")
    assert "'gene' could name the features" in command("embed x.csv -o y.npy --transpose", 2)
    command("embed x.csv -o y.npy --transpose --id-column gene --save-model m")
    command("transform m reversed.csv -o z.npy --transpose --id-column gene")
    for name in "y.npy", "z.npy":
        np.testing.assert_array_equal(np.load(name), compute_expected())


@pytest.mark.parametrize("name", ["x.npy", "x.txt"])
def test_a_model_remembers_column_positions(command, name):
    (np.save if name == "x.npy" else np.savetxt)(name, np.c_[X, TRUE_COORDINATES])
    command(f"embed {name} -o y.npy --columns 3,1,2 --save-model m")
    command(f"transform m {name} -o z.npy")
    np.testing.assert_array_equal(np.load("z.npy"), compute_expected(X[:, [2, 0, 1]]))


def test_transform_streams_many_batches(command, monkeypatch):
    monkeypatch.setattr("fastlle.io.arrays.VALUES_PER_BATCH", 1)
    np.save("x.npy", X)
    command("embed x.npy -o y.npy --save-model m")
    new_samples = make_sheet(5000, seed=1)[0]
    new_samples[::100] += 50
    np.save("new.npy", new_samples)
    log = command("transform m new.npy -o z.npy")
    model = fastlle.load("m")
    np.testing.assert_array_equal(np.load("z.npy"), model.transform(new_samples))
    n_outside = np.count_nonzero(model.training_distance(new_samples, relative=True) > 1)
    assert 50 <= n_outside < 100
    assert f"5,000 samples, of which {n_outside} lie outside the training data" in log


def test_the_log_states_resources_and_each_file_written(command):
    np.save("x.npy", X)
    line = "embed x.npy -o y.npy --save-model m --report r.json --plot p.png --n-jobs 1"
    log = command(line)
    start = rf"fastlle {re.escape(fastlle.__version__)} embed: 1 thread\(s\), memory limit \d"
    assert re.search(rf"^\d{{4}}-\d\d-\d\d [\d:]+ {start}", log, re.MULTILINE)
    assert re.findall("wrote (.*)", log) == ["y.npy", "m", "r.json", "p.png"]
    assert command(line + " -q") == ""


def test_demo_sweep_and_info(command):
    assert "eigenvectors" in command("demo --n-samples 1500")
    assert np.load("fastlle-demo.npy").shape == (1500, 2)
    assert Path("fastlle-demo.png").read_bytes().startswith(b"\x89PNG")
    np.save("x.npy", X)
    printed = command("sweep x.npy -o best.npy --n-neighbors 8 12 --reg auto 1e-3 --plot s.png -q")
    command(f"embed x.npy -o again.npy {printed.split('flags:')[1]}")
    np.testing.assert_array_equal(np.load("best.npy"), np.load("again.npy"))
    assert "threads" in command("info")
