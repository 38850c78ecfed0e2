import numpy as np
import pandas as pd
import pytest
import scanpy
from anndata import AnnData
from scipy import sparse


@pytest.fixture
def cells(rng):
    """Log counts of 480 cells of three types, in 70 genes of which 60 are marked as variable."""
    types = rng.integers(0, 3, 480)
    counts = rng.poisson(3 * np.exp(0.4 * rng.standard_normal((3, 70)))[types])
    return AnnData(
        sparse.csr_array(np.log1p(counts, dtype="f4")),
        obs={"type": pd.Categorical.from_codes(types, ["T", "B", "NK"])},
        var=pd.DataFrame({"highly_variable": np.arange(70) >= 10}, [f"g{i}" for i in range(70)]),
        layers={"sqrt": np.sqrt(counts)},
    )


@pytest.fixture
def run_neighbors():
    """`scanpy.pp.neighbors` with the backends that compile nothing."""
    return lambda adata, **options: scanpy.pp.neighbors(
        adata, method="gauss", transformer="sklearn", **options
    )
