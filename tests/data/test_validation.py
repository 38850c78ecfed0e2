"""Errors for invalid input and invalid metric parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastlle import InputError
from helpers.shapes import fit_lle, make_sheet, make_sparse

X = make_sheet(600)[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {"metric": "seuclidean", "metric_params": {"V": [1, 2]}}, r"shape \(3,\)"),
        (X, {"metric": "cosine", "metric_params": {"p": 2}}, "takes no p"),
        (np.ones((40, 30, 7)), {}, "stack of 40 images.*cube of 1,200 pixels with 7 bands"),
        (make_sparse(X), {"metric": "chebyshev"}, "needs a dense X"),
        (make_sparse(X), {"metric": "nan_euclidean"}, "needs a dense X"),
        (X, {"metric": "haversine"}, "needs 2 features.*X has 3"),
        (make_sparse(X), {"neighbors_algorithm": "kd_tree"}, "'kd_tree' does not support"),
        (make_sparse(np.r_[X, [[0, np.inf, 0]]]), {}, "infinity at row 600, column 1"),
        (sparse.csr_array((50, 2**31)), {}, "2,147,483,648 features"),
        (pd.DataFrame(X, columns=list("xyz")).assign(kind="a"), {}, "Column 'kind' is not numeric"),
    ],
)
def test_invalid_input_is_rejected(data, options, message):
    with pytest.raises(InputError, match=message):
        fit_lle(data, **options)
