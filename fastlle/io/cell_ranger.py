"""Cell Ranger's count matrices, which have a row for each feature and a column for each cell."""

import logging
from collections import Counter
from typing import Any

from fastlle.errors import InputError
from fastlle.io.input_data import InputData, ReadOptions
from fastlle.io.names import normalize_name
from fastlle.kernels.csr import validate_csr

logger = logging.getLogger(__name__)

_GENE_EXPRESSION = "Gene Expression"


def build_cell_data(
    counts: Any,
    barcodes: list[str],
    feature_ids: list[str],
    feature_types: list[str] | None,
    read_options: ReadOptions,
) -> InputData:
    """Return the cells of `counts` (features by cells), with only their gene expression.

    Features of another type, such as antibodies, are kept if `read_options` names them.
    """
    import pyarrow as pa

    if counts.shape != (len(feature_ids), len(barcodes)):
        raise InputError(
            f"The matrix has shape {counts.shape}, but there are {len(feature_ids):,} features and "
            f"{len(barcodes):,} barcodes. If its rows are the samples, pass --no-transpose."
        )
    X = validate_csr(counts.T, "It")
    type_counts = Counter(feature_types)
    if feature_types and len(type_counts) > 1:
        requested_names = read_options.get_requested_names()
        indices = [
            index
            for index, name in enumerate(feature_ids)
            if feature_types[index] == _GENE_EXPRESSION or normalize_name(name) in requested_names
        ]
        if not indices:
            raise InputError(
                f"It has features of the types {list(type_counts)}, but no {_GENE_EXPRESSION}. "
                "Name the features with --columns."
            )
        type_counts -= Counter(feature_types[index] for index in indices)
        if type_counts and not (read_options.columns or read_options.model_features):
            listed = ", ".join(f"{count:,} {name}" for name, count in type_counts.items())
            logger.warning(f"only {_GENE_EXPRESSION} is embedded; left out {listed}")
        X = X[:, indices]
        feature_ids = [feature_ids[index] for index in indices]
    passthrough = {"barcode": pa.array(barcodes, pa.string())}
    return InputData(X=X, feature_names=feature_ids, passthrough=passthrough, id_name="barcode")
