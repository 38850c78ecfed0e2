"""`tl.lle` embeds what scanpy's parameters and stored results describe."""

import anndata
import numpy as np
import pytest
import scanpy
from anndata.acc import A
from sklearn.neighbors import kneighbors_graph

from fastlle import InputError, LocallyLinearEmbedding, tl


@pytest.fixture
def adata(cells, rng):
    scanpy.pp.pca(cells, 10)
    cells.obsm["harmony"] = cells.obsm["X_pca"] + rng.standard_normal((cells.n_obs, 10))
    return cells


def embed(X, neighbors=None, **options):
    return LocallyLinearEmbedding(**options).fit_transform(X, neighbors=neighbors)


@pytest.mark.parametrize(
    ("scanpy_options", "accessor", "n_columns", "options"),
    [
        ({}, A.obsm["X_pca"], None, {}),
        ({"n_pcs": 4}, A.obsm["X_pca"], 4, {}),
        ({"n_pcs": 0}, A.X, None, {}),
        ({"use": A.X, "n_pcs": 4}, A.X, None, {}),
        ({"use": "layers.sqrt"}, A.layers["sqrt"], None, {}),
        ({"use": "obsm.harmony", "n_pcs": 5}, A.obsm["harmony"], 5, {}),
        ({"metric": "cosine"}, A.obsm["X_pca"], None, {"metric": "cosine"}),
        (
            {"metric": "minkowski", "metric_kwds": {"p": 1}},
            A.obsm["X_pca"],
            None,
            {"metric": "minkowski", "metric_params": {"p": 1}},
        ),
    ],
)
def test_default_follows_pp_neighbors(
    adata, run_neighbors, tmp_path, scanpy_options, accessor, n_columns, options
):
    run_neighbors(adata, **scanpy_options)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    expected = embed(adata[accessor][:, :n_columns], **options)
    for each in adata, anndata.read_h5ad(tmp_path / "cells.h5ad"):
        np.testing.assert_array_equal(tl.lle(each, out=True), expected)


def test_arguments_override_pp_neighbors(adata, run_neighbors):
    run_neighbors(adata, use="obsm.harmony", n_pcs=5, metric="cosine")
    harmony = adata.obsm["harmony"]
    for arguments, expected in [
        ({"use": "obsm.X_pca"}, embed(adata.obsm["X_pca"])),
        ({"n_pcs": 0}, embed(adata.X)),
        ({"n_pcs": 7}, embed(harmony[:, :7], metric="cosine")),
        ({"metric": "euclidean"}, embed(harmony[:, :5])),
    ]:
        np.testing.assert_array_equal(tl.lle(adata, out=True, **arguments), expected)


def test_named_graph_is_used_with_its_matrix_and_metric(adata, run_neighbors):
    run_neighbors(adata, use="obsm.harmony", metric="cosine", out="obsp.corrected")
    distances_key = adata.uns["corrected"]["distances_key"]
    expected = embed(adata.obsm["harmony"], adata.obsp[distances_key], metric="cosine")
    for arguments in {"neighbors_key": "corrected"}, {"use": A.obsp[distances_key]}:
        np.testing.assert_array_equal(tl.lle(adata, out=True, **arguments), expected)


@pytest.mark.parametrize("source", ["bbknn", "distances"])
def test_graph_that_no_search_reproduces_is_used_by_default(adata, source):
    if source == "bbknn":
        adata.obs["batch"] = np.array(["a", "b"])[np.arange(adata.n_obs) % 2]
        scanpy.pp.bbknn(adata, batch="obs.batch", transformer="sklearn")
    else:
        distances = kneighbors_graph(adata.obsm["harmony"], 14, mode="distance")
        scanpy.pp.neighbors(adata, distances=distances)
    expected = embed(adata.obsm["X_pca"], adata.obsp["distances"])
    np.testing.assert_array_equal(tl.lle(adata, out=True), expected)


@pytest.mark.parametrize("n_vars", [30, 70])
def test_n_pcs_selects_columns_of_either_pca_key(cells, n_vars):
    adata = cells[:, :n_vars].copy()
    with pytest.raises(InputError, match="n_pcs=3 needs principal components.*pp.pca"):
        tl.lle(adata, n_pcs=3)
    scanpy.pp.pca(adata, 8, out="obsm.pca")
    np.testing.assert_array_equal(tl.lle(adata, n_pcs=3, out=True), embed(adata.obsm["pca"][:, :3]))
    expected = embed(adata.obsm["pca"] if n_vars > 50 else adata.X)
    np.testing.assert_array_equal(tl.lle(adata, out=True), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {"use": A.layers["sqrt"], "out": A.obsm["map"], "rng": 3},
        {"use": "layers.sqrt", "out": "obsm.map", "rng": 3},
        {"layer": "sqrt", "key_added": "map", "random_state": 3},
    ],
)
def test_both_generations_of_parameter_names(adata, arguments):
    options = {"method": "ltsa", "n_landmarks": 200}
    result = tl.lle(adata, copy=True, **arguments, **options)
    expected = embed(adata.layers["sqrt"], random_state=3, **options)
    np.testing.assert_array_equal(result.obsm["map"], expected)
    assert result.uns["map"]["params"]["layer"] == "sqrt"
    assert "map" not in adata.obsm


def test_result_survives_a_file_and_scanpy_plots_it(adata, tmp_path):
    assert tl.lle(adata, rng=np.random.default_rng(0)) is None
    adata.write_h5ad(tmp_path / "cells.h5ad")
    stored = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert stored.uns["lle"]["params"]["use_rep"] == "X_pca"
    axes = scanpy.pl.embedding(stored, "lle", show=False)
    np.testing.assert_array_equal(axes.collections[0].get_offsets(), adata.obsm["X_lle"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"use_rep": "X_umap"}, "no 'X_umap'.*X_pca"),
        ({"use": "X_pca"}, "use='X_pca' is not valid.*'obsm.KEY'"),
        ({"use": A.obs["type"]}, "use=.* is not valid"),
        ({"out": "layers.map"}, "out='layers.map' is not valid"),
        ({"use": "X", "layer": "sqrt"}, "use and layer exclude each other"),
        ({"use_rep": "X_pca", "layer": "sqrt"}, "use_rep and layer exclude each other"),
        ({"rng": 1, "random_state": 1}, "rng and random_state"),
        ({"target": "type"}, "target='type' and target_weight=0 disagree"),
        ({"n_pcs": 11}, r"n_pcs=11 is out of range \[1, 10\]"),
        ({"n_pcs": -1}, "n_pcs=-1 is out of range"),
        ({"layer": "sqrt", "n_pcs": 3}, "n_pcs=3 needs principal components"),
        ({"neighbors_key": "neighbors"}, "no 'neighbors'.*pp.neighbors"),
        ({"use": "obsp.distances"}, "describes obsp.*pp.neighbors"),
    ],
)
def test_errors_name_the_cause(adata, arguments, message):
    with pytest.raises(InputError, match=message):
        tl.lle(adata, **arguments)


def test_estimator_refers_anndata_to_tl(cells):
    with pytest.raises(InputError, match="fastlle.tl.lle"):
        LocallyLinearEmbedding().fit(cells)
