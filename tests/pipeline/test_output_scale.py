import numpy as np
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

import fastlle
from fastlle import LocallyLinearEmbedding
from helpers.shapes import make_sheet

SHEET, FLAT = make_sheet()
CASES = {
    "isometric": (SHEET, {}),
    "lowest": (SHEET, {"reg": 1e-3}),
    "refined": (load_digits().data[:400], {}),
    "tiny": (SHEET * 1e-170, {"n_landmarks": 600}),
}


@pytest.mark.parametrize("output_scale", ["unit_variance", "input"])
@pytest.mark.parametrize("case", CASES)
def test_output_scale_only_rescales_columns(case, output_scale, tmp_path):
    X, options = CASES[case]
    reference = LocallyLinearEmbedding(**options).fit(X)
    LocallyLinearEmbedding(**options, output_scale=output_scale).fit(X).save(tmp_path / "model")
    model = fastlle.load(tmp_path / "model")
    factors = reference.scales_ if output_scale == "input" else np.sqrt(len(X))
    assert model.output_scale == output_scale
    assert_allclose(model.embedding_ / factors, reference.embedding_, atol=1e-12)
    assert_allclose(model.scales_ * factors, reference.scales_)
    queries = (X[:50] + 20 * X[50:100]) / 21
    Y = reference.transform(queries)
    assert_allclose(model.transform(queries) / factors, Y, atol=1e-10)
    unit = abs(X).max()
    assert_allclose(
        model.inverse_transform(Y * factors) / unit,
        reference.inverse_transform(Y) / unit,
        atol=1e-8,
    )
    assert fastlle.quality(X, model).score == pytest.approx(fastlle.quality(X, reference).score)
    assert_allclose(model.rows_["distortion"], reference.rows_["distortion"], atol=1e-9)


def test_input_scale_keeps_distances_in_every_interface(command):
    Y, _ = fastlle.locally_linear_embedding(SHEET, output_scale="input")
    assert_allclose(pdist(Y), pdist(FLAT), atol=0.05)
    adata = fastlle.tl.lle(AnnData(SHEET), output_scale="input", copy=True)
    assert_allclose(adata.obsm["X_lle"] * adata.uns["lle"]["scales"], Y)
    np.save("X.npy", SHEET)
    command("embed X.npy -o Y.npy --output-scale input --save-model model")
    command("transform model X.npy -o Z.npy")
    assert_allclose(np.load("Y.npy"), Y)
    assert_allclose(np.load("Z.npy"), Y)


@pytest.mark.parametrize("output_scale", ["unit_variance", "input"])
def test_ingest_follows_the_output_scale(output_scale):
    X = load_digits().data[:350]
    reference = fastlle.tl.lle(AnnData(X[:300]), use_rep="X", output_scale=output_scale, copy=True)
    fastlle.tl.ingest(query := AnnData(X[300:]), reference)
    expected = LocallyLinearEmbedding(output_scale=output_scale).fit(X[:300]).transform(X[300:])
    assert_allclose(query.obsm["X_lle"], expected, atol=1e-8)
