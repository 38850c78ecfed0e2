"""Writing an embedding in any format, from batches of samples."""

import io
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fastlle.io.files import import_optional, write_atomically
from fastlle.io.formats import get_input_format, get_output_format
from fastlle.kernels.types import Array

type Batch = tuple[Array, dict[str, Any]]  # coordinates, and the Arrow columns written with them

# A spreadsheet evaluates a cell that matches _FORMULA, which is harmless for a _SIGNED_NUMBER.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]?[0-9]*[.,]?[0-9]*([eE][+-]?[0-9]+)?$"
_HDF5_METADATA_BYTES = 1 << 17  # an upper bound for the groups and attributes that are added


def _build_tables(batches: Iterable[Batch]) -> Iterator[Any]:
    import pyarrow as pa

    for Y, columns in batches:
        prefix = "lle"
        while any(f"{prefix}_{axis + 1}" in columns for axis in range(Y.shape[1])):
            prefix += "_new"
        coordinates = {
            f"{prefix}_{axis + 1}": pa.array(values, from_pandas=True)
            for axis, values in enumerate(Y.T)
        }
        yield pa.table(columns | coordinates)


def _escape_formulas(column: Any) -> Any:
    """Return numbers unchanged, and anything else as text that a spreadsheet will not evaluate."""
    import pyarrow as pa
    from pyarrow import compute as pc

    from fastlle.io.cells import convert_to_text

    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    text = convert_to_text(column)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def _write_text(path: Path, batches: Iterable[Batch], output_name: str) -> None:
    import pyarrow as pa
    from pyarrow import csv

    delimiter = "," if output_name.endswith((".csv", ".csv.gz")) else "\t"
    compression = "gzip" if output_name.endswith(".gz") else None
    with pa.output_stream(path, compression=compression) as stream:
        for index, table in enumerate(_build_tables(batches)):
            names = _escape_formulas(pa.array(table.column_names)).to_pylist()
            escaped = pa.table(list(map(_escape_formulas, table.columns)), names)
            options = csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
            csv.write_csv(escaped, stream, options)


def _write_parquet(path: Path, batches: Iterable[Batch]) -> None:
    from pyarrow import parquet

    tables = _build_tables(batches)
    first_table = next(tables)
    with parquet.ParquetWriter(path, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _write_npy(path: Path, batches: Iterable[Batch]) -> None:
    with path.open("wb") as file:
        n_samples = 0
        for Y, _ in batches:
            n_samples += len(Y)
            shape = n_samples, Y.shape[1]
            file.seek(0)  # NumPy pads the header, so that it can be rewritten as the array grows
            np.lib.format.write_array_header_1_0(
                file, {"descr": Y.dtype.str, "fortran_order": False, "shape": shape}
            )
            file.seek(0, io.SEEK_END)
            file.write(np.ascontiguousarray(Y).data)


def _convert_to_numpy(column: Any) -> Array:
    """Return numbers, with NaN for nulls, or else strings, with "" for nulls."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    type_predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if any(predicate(column.type) for predicate in type_predicates):
        with suppress(pa.ArrowInvalid):  # integers that a float would round are written as text
            return (column.cast(pa.float64()) if column.null_count else column).to_numpy()
    return np.array(["" if value is None else str(value) for value in column.to_pylist()], str)


def _concatenate_batches(batches: Iterable[Batch]) -> Batch:
    import pyarrow as pa

    coordinates, columns = zip(*batches, strict=True)
    table = pa.concat_tables(map(pa.table, columns))
    names = (name.replace("/", "_") for name in table.column_names)  # HDF5's path separator
    return np.concatenate(coordinates), dict(zip(names, table.columns, strict=True))


def _collect_arrays(batches: Iterable[Batch]) -> dict[str, Array]:
    Y, columns = _concatenate_batches(batches)
    return {name: _convert_to_numpy(column) for name, column in columns.items()} | {"X_lle": Y}


def _write_npz(path: Path, batches: Iterable[Batch]) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # np.savez reserves names that a column may have
        for name, values in _collect_arrays(batches).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values)


@contextmanager
def _create_hdf5(path: Path) -> Iterator[Any]:
    """Build the file in memory, because the HDF5 library crashes when the disk is full."""
    buffer = io.BytesIO()
    with import_optional("hdf5").File(buffer, "w") as file:
        yield file
    path.write_bytes(buffer.getbuffer())


def _write_hdf5(path: Path, batches: Iterable[Batch]) -> None:
    string_dtype = import_optional("hdf5").string_dtype()
    with _create_hdf5(path) as file:
        for name, values in _collect_arrays(batches).items():
            file[name] = values.astype(string_dtype) if values.dtype.kind == "U" else values


def _build_anndata(batches: Iterable[Batch]) -> Any:
    import pyarrow as pa

    from fastlle.io.cells import convert_to_text

    Y, columns = _concatenate_batches(batches)
    obs = {"obs_names": np.arange(len(Y)).astype(str)}
    for name, column in columns.items():
        is_extension = isinstance(column.type, pa.BaseExtensionType)
        obs[name] = (convert_to_text(column) if is_extension else column).to_pandas().array
    adata = import_optional("anndata").AnnData(obs=obs, obsm={"X_lle": Y})
    for name, dtype in adata.obs.dtypes.items():
        if dtype.kind not in "biuf":  # only a categorical column can hold missing text
            values = adata.obs[name].astype(object)
            adata.obs[name] = values.where(values.isna(), values.astype(str)).astype("category")
    return adata


def _write_anndata(path: Path, batches: Iterable[Batch], input_path: Path | None) -> None:
    anndata = import_optional("anndata")
    adata = _build_anndata(batches)
    if not (input_path and get_input_format(input_path) == "anndata"):
        with _create_hdf5(path) as file:
            anndata.io.write_elem(file, "/", adata)
        return
    Y = adata.obsm["X_lle"]
    shutil.copyfile(input_path, path)
    with path.open("ab") as stream:  # preallocate, since HDF5 crashes if the disk is full
        stream.write(bytes(Y.nbytes + int(adata.obs.memory_usage().sum()) + _HDF5_METADATA_BYTES))
    with import_optional("hdf5").File(path, "r+") as file:
        anndata.io.write_elem(file.require_group("obsm"), "X_lle", Y)
        detail_columns = {
            name: adata.obs[name].array for name in adata.obs if name.startswith("lle_")
        }
        if detail_columns:
            anndata.io.write_elem(
                file, "obs", anndata.io.read_elem(file["obs"]).assign(**detail_columns)
            )


def write_embedding(path: Path, batches: Iterable[Batch], input_path: Path | None = None) -> None:
    """Write atomically. An AnnData output of an AnnData input is a copy with the embedding."""
    writers: dict[str, Callable[[Path, Iterable[Batch]], None]] = {
        "npy": _write_npy,
        "npz": _write_npz,
        "parquet": _write_parquet,
        "hdf5": _write_hdf5,
        "text": partial(_write_text, output_name=path.name.lower()),
        "anndata": partial(_write_anndata, input_path=input_path),
    }
    write_file = writers[get_output_format(path)]
    with write_atomically(path) as temporary_path:
        write_file(temporary_path, batches)
