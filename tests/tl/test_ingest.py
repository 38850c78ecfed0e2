"""`tl.ingest` equals the fitted model's `transform`, and transfers labels."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy

from fastlle import EmbeddingWarning, InputError, LocallyLinearEmbedding, tl
from helpers.shapes import make_sheet

N_REFERENCE = 380


def split(cells):
    return cells[:N_REFERENCE].copy(), cells[N_REFERENCE:].copy()


@pytest.mark.parametrize(
    ("pca_options", "lle_arguments", "options"),
    [
        ({}, {"n_pcs": 6}, {}),
        ({"use": "layers.sqrt"}, {}, {"metric": "cosine"}),
        ({"zero_center": False}, {}, {"reg": 1e-3}),
        ({"out": "obsm.reduced"}, {"use": "obsm.reduced"}, {"n_landmarks": 300}),
    ],
)
def test_query_gets_the_references_pca_and_transform(
    cells, rng, tmp_path, pca_options, lle_arguments, options
):
    reference, query = split(cells)
    scanpy.pp.pca(reference, 8, **pca_options)
    tl.lle(reference, **lle_arguments, **options)
    reference.write_h5ad(tmp_path / "reference.h5ad")

    (scores,) = (value for key, value in reference.obsm.items() if key != "X_lle")
    (loadings,) = reference.varm.values()
    X = cells.layers["sqrt"] if "use" in pca_options else cells.X.toarray()
    mean = X[:N_REFERENCE].mean(axis=0, dtype=float) * pca_options.get("zero_center", True)
    n_pcs = lle_arguments.get("n_pcs")
    model = LocallyLinearEmbedding(**options).fit(scores[:, :n_pcs])
    expected = model.transform((X[N_REFERENCE:] - mean) @ loadings[:, :n_pcs])

    query = query[:, rng.permutation(np.arange(5, 70))].copy()  # drops only unused genes
    scanpy.pp.pca(query, 8)  # must be ignored
    tl.ingest(query, anndata.read_h5ad(tmp_path / "reference.h5ad"))
    np.testing.assert_allclose(query.obsm["X_lle"], expected, atol=1e-5)


def test_supervised_reference_transforms_as_its_model_does(cells, rng, tmp_path):
    cells.obs["type"] = cells.obs["type"].mask(rng.random(cells.n_obs) < 0.3, "T")  # mixes classes
    cells.obs.loc[cells.obs_names[:20], "type"] = None
    reference, query = split(cells)
    options = {"target_weight": 0.5, "output_scale": "unit_variance"}
    tl.lle(reference, target="type", **options)
    reference.write_h5ad(tmp_path / "reference.h5ad")
    tl.ingest(query, anndata.read_h5ad(tmp_path / "reference.h5ad"), obs="type")
    model = LocallyLinearEmbedding(**options).fit(reference.X, reference.obs["type"])
    np.testing.assert_array_equal(query.obsm["X_lle"], model.transform(query.X))
    assert query.obs["type_confidence"].quantile(0.25) < 0.8


def test_genes_are_matched_by_name_without_a_pca(cells):
    reference, query = split(cells)
    reference = reference[:, 5:].copy()
    tl.lle(reference, out="obsm.map")
    expected = LocallyLinearEmbedding().fit(reference.X).transform(query.X[:, 5:])
    query = query[:, ::-1].copy()
    tl.ingest(query, reference, key="map")
    np.testing.assert_array_equal(query.obsm["map"], expected)


def test_reference_cells_keep_their_coordinates_after_subsetting(cells, rng):
    scanpy.pp.pca(cells, 8)
    tl.lle(cells)
    reference = cells[rng.permutation(np.flatnonzero(cells.obs["type"] != "B"))].copy()
    query = anndata.AnnData(reference.X, var=reference.var)
    tl.ingest(query, reference, obs="type")
    np.testing.assert_allclose(query.obsm["X_lle"], reference.obsm["X_lle"], atol=1e-5)
    assert list(query.obs["type"]) == list(reference.obs["type"])


def test_labels_are_transferred(cells):
    reference, query = split(cells)
    expected = query.obs.pop("type")
    scanpy.pp.pca(reference, 8)
    tl.lle(reference)
    with warnings.catch_warnings(action="error", category=EmbeddingWarning):
        tl.ingest(query, reference, obs=["type"])
    assert query.obs["type"].dtype == expected.dtype
    assert (query.obs["type"] == expected).mean() > 0.97


def test_confidence_falls_at_a_boundary_and_among_unlabeled_cells():
    X, flat = make_sheet(1500)
    labels = pd.Series(np.where(flat[:, 0] < 1, "left", "right")).mask(flat[:, 0] > 2.5)
    reference = anndata.AnnData(X, obs={"side": labels.to_numpy()})
    tl.lle(reference)
    query_X, query_flat = make_sheet(1500, seed=1)
    query = anndata.AnnData(query_X)
    tl.ingest(query, reference, obs="side")
    position = query_flat[:, 0]
    confidence = query.obs["side_confidence"]
    np.testing.assert_allclose(confidence[position < 0.7], 1)
    assert set(query.obs["side"][position < 0.7]) == {"left"}
    assert 0.5 <= confidence[abs(position - 1) < 0.02].mean() < 0.8
    assert query.obs["side"][position > 2.8].isna().all()
    assert (confidence[position > 2.8] == 0).all()


def test_other_obsm_entry_comes_from_the_query(cells):
    cells.obsm["latent"] = cells.layers["sqrt"][:, :6]
    reference, query = split(cells)
    tl.lle(reference, use="obsm.latent", n_pcs=5)
    tl.ingest(query, reference)
    model = LocallyLinearEmbedding().fit(reference.obsm["latent"][:, :5])
    expected = model.transform(query.obsm.pop("latent")[:, :5])
    np.testing.assert_array_equal(query.obsm["X_lle"], expected)
    with pytest.raises(InputError, match="query.obsm has no 'latent'"):
        tl.ingest(query, reference)


def test_query_with_other_preprocessing_warns(cells):
    reference, query = split(cells)
    scanpy.pp.pca(reference, 8)
    tl.lle(reference)
    query.X = query.X.expm1()
    with pytest.warns(EmbeddingWarning, match="Preprocess the query"):
        tl.ingest(query, reference)


def test_errors_name_the_cause_and_leave_the_query_unchanged(cells):
    reference, query = split(cells)

    def assert_refused(query, message, **arguments):
        with pytest.raises(InputError, match=message):
            tl.ingest(query, reference, **arguments)
        assert "X_lle" not in query.obsm

    assert_refused(query, "reference.uns has no 'lle'.*tl.lle")
    scanpy.pp.pca(reference, 8)
    tl.lle(reference)
    assert_refused(query, "reference.obs has no 'donor'", obs="donor")
    assert_refused(query[:, :68].copy(), r"lacks 2 of the 60 genes.*\['g68', 'g69'\]")
    repeated = query.copy()
    repeated.var_names = ["g20", *query.var_names[1:]]
    assert_refused(repeated, "query.var_names repeats 'g20'")
    reference.X *= 2
    assert_refused(query, "changed after the PCA")
    del reference.varm["PCs"]
    scanpy.pp.pca(query, 8)
    assert_refused(query, "a PCA of its own")
    reference = anndata.AnnData(make_sheet(30)[0])
    tl.lle(reference, metric=lambda a, b: abs(a - b).sum())
    assert_refused(anndata.AnnData(reference.X), "a named metric")
