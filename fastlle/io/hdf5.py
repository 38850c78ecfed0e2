"""Reading HDF5 files: plain datasets, Cell Ranger's counts and AnnData."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from scipy import sparse

from fastlle.errors import InputError
from fastlle.io.cell_ranger import build_cell_data
from fastlle.io.files import import_optional
from fastlle.io.input_data import InputData, ReadOptions
from fastlle.io.names import choose_key, find_columns
from fastlle.kernels.csr import validate_csr
from fastlle.tl.representation import Representation, get_metric_options, get_representation

_ANNDATA_MAPPINGS = "obsm", "layers", "obsp"


def _is_cell_ranger_group(item: Any) -> bool:
    return hasattr(item, "keys") and "barcodes" in item and "indptr" in item


def _read_cell_ranger_group(group: Any, read_options: ReadOptions) -> InputData:
    def read_strings(name: str) -> list[str]:
        return list(group[name].asstr()[:])

    arrays = tuple(group[name][:] for name in ("data", "indices", "indptr"))
    has_types = "features/feature_type" in group
    return build_cell_data(
        sparse.csc_array(arrays, tuple(group["shape"][:])),
        barcodes=read_strings("barcodes"),
        feature_ids=read_strings("features/id" if "features" in group else "genes"),
        feature_types=read_strings("features/feature_type") if has_types else None,
        read_options=read_options,
    )


def _list_matrices(file: Any) -> list[str]:
    """Return the paths of 2-D datasets, Cell Ranger groups and broken links, which may be one."""
    names: list[str] = []
    file.visit_links(names.append)
    return [
        name
        for name in names
        if (item := file.get(name)) is None
        or getattr(item, "ndim", 0) == 2
        or _is_cell_ranger_group(item)
    ]


@contextmanager
def open_hdf5(path: Path, read_options: ReadOptions) -> Iterator[InputData]:
    with import_optional("hdf5").File(path, "r") as file:
        key = read_options.key or "X"
        if file.get(key, getlink=True) is None:
            key = choose_key(read_options.key, _list_matrices(file))
        if (item := file.get(key)) is None:
            raise InputError(f"{key!r} is a link to a file or a dataset that is missing.")
        if _is_cell_ranger_group(item):
            yield _read_cell_ranger_group(item, read_options)
        elif hasattr(item, "shape"):
            yield InputData(X=item)
        else:
            raise InputError(f"{key!r} is a group, not an array. Name an AnnData file .h5ad.")


def _open_anndata_matrix(anndata: Any, item: Any) -> Any:
    """Return a matrix that stays on disk if its layout allows reading a range of rows."""
    if hasattr(item, "shape"):
        return item
    if item.attrs.get("encoding-type") == "csr_matrix":
        return anndata.io.sparse_dataset(item)
    X = anndata.io.read_elem(item)
    return validate_csr(X, "It") if sparse.issparse(X) else X.to_numpy()


def _choose_anndata_key(file: Any, key: str | None) -> str:
    """Return the full path of a matrix; `key` may omit its mapping if it is unique."""
    keys = [name for name in ("X", "raw/X") if name in file]
    keys += [f"{mapping}/{name}" for mapping in _ANNDATA_MAPPINGS for name in file.get(mapping, ())]
    matches = [name for name in keys if name.partition("/")[2] == key]
    return choose_key(matches[0] if key not in keys and len(matches) == 1 else key, keys)


@contextmanager
def open_anndata(path: Path, read_options: ReadOptions) -> Iterator[InputData]:
    """Open only the selected matrix; AnnData's own backed mode would load every layer."""
    import pyarrow as pa

    anndata = import_optional("anndata")
    with import_optional("hdf5").File(path, "r") as file:
        key = _choose_anndata_key(file, read_options.key)
        data = InputData(
            X=_open_anndata_matrix(anndata, file[key]), key=None if key == "X" else key
        )
        if not key.startswith("obs"):
            var = anndata.io.read_elem(file["raw/var" if key == "raw/X" else "var"])
            data.feature_names = list(map(str, var.index))
        obs = anndata.io.read_elem(file["obs"])
        obs_columns = list(map(str, obs.columns))

        def add_column(query: str) -> str:
            (index,) = find_columns([query], obs_columns)
            data.passthrough[obs_columns[index]] = pa.array(obs.iloc[:, index])
            return obs_columns[index]

        if read_options.id_column:
            data.id_name = add_column(read_options.id_column)
        else:
            data.id_name = "obs_names"
            data.passthrough["obs_names"] = pa.array(list(obs.index))
        if read_options.label_column:
            data.label_name = add_column(read_options.label_column)
        data.kept_names = list(
            map(add_column, read_options.split_comma_lists(obs_columns).keep or [])
        )
        yield data


class StoredGraph(NamedTuple):
    key: str  # the path of its distances in the file
    representation: Representation | None  # the matrix that was searched, if scanpy recorded it
    metric_options: dict[str, Any]


def describe_anndata_graph(path: Path, key: str) -> StoredGraph:
    """Describe a graph that is named by its entry in `obsp`, or by scanpy's entry in `uns`."""
    anndata = import_optional("anndata")
    name = key.removeprefix("obsp/")
    with import_optional("hdf5").File(path, "r") as file:
        for uns_key, item in file.get("uns", {}).items():
            if not (hasattr(item, "keys") and "distances_key" in item):
                continue
            entry = anndata.io.read_elem(item)
            is_named = uns_key == name and name not in file.get("obsp", ())
            # Connectivities are similarities, so they stand for the distances of the same graph.
            if is_named or name in (entry["distances_key"], entry.get("connectivities_key")):
                params = entry.get("params", {})
                n_vars = len(anndata.io.read_elem(file["var"]))
                return StoredGraph(
                    key=f"obsp/{entry['distances_key']}",
                    representation=get_representation(params, list(file.get("obsm", ())), n_vars),
                    metric_options=get_metric_options(params),
                )
    return StoredGraph(key=f"obsp/{name}", representation=None, metric_options={})
