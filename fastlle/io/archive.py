"""The container of models and checkpoints: an .npz file of plain arrays and one JSON header.

Kernels check no bounds, so every array is validated as it is loaded.
"""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np

from fastlle import __version__
from fastlle.errors import InputError
from fastlle.graph.neighbor_graph import NeighborGraph, counts_to_offsets
from fastlle.io.files import write_atomically
from fastlle.io.schema import FORMAT_VERSION, SEARCH, decode_fields
from fastlle.kernels.types import Array
from fastlle.neighbors.search import NeighborSearch
from fastlle.options import Options


class _NewerVersionError(Exception):
    """The file is intact, but its format version exceeds FORMAT_VERSION."""


def write_archive(
    path: str | PathLike[str], kind: str, header: dict[str, Any], arrays: dict[str, Any]
) -> None:
    """Write an archive of `kind` "model" or "checkpoint"; both reveal the training data."""
    header = {
        "format": f"fastlle {kind}",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        **header,
    }
    header_bytes = json.dumps(header, default=lambda value: np.asarray(value).tolist()).encode()
    with write_atomically(path, private=True) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, header=np.frombuffer(header_bytes, np.uint8), **arrays)


@contextmanager
def open_archive(path: str | PathLike[str], kind: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield the header and the arrays; any error in the block becomes an InputError."""
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise InputError("it is truncated, or not a ZIP archive")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                # NumPy trusts a corrupt shape, and may stop reading before the checksum.
                if corrupt_member := zipfile.ZipFile(file).testzip():
                    raise InputError(f"{corrupt_member} is corrupt")
                header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
                if header.get("format") != f"fastlle {kind}":
                    raise InputError(f"it has no fastlle {kind} header")
                if header["version"] > FORMAT_VERSION:
                    raise _NewerVersionError
                yield header, dict(arrays)
        except _NewerVersionError:
            raise InputError(
                f"{path} has format version {header['version']}, from a newer fastlle; this one "
                f"reads up to version {FORMAT_VERSION}. Upgrade fastlle."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # corruption can raise anything in zipfile, json and NumPy
            raise InputError(f"{path} is not a valid fastlle {kind} file: {error}") from None


def load_floats(arrays: Mapping[str, Array], name: str, *shape: int) -> Array:
    """Return `arrays[name]` as finite float64 values of `shape`, where -1 is any length."""
    array = arrays[name]
    if array.dtype.kind != "f":
        raise InputError(f"{name} has dtype {array.dtype}, but must be floating-point.")
    if not (is_finite := np.isfinite(array)).all():
        index = np.argwhere(~is_finite)[0].tolist()
        raise InputError(f"{name}{index}={array[tuple(index)]} is not finite.")
    try:
        return array.astype(float).reshape(shape)
    except ValueError:
        expected = tuple(map(int, shape))
        raise InputError(f"{name} has shape {array.shape}, but must have {expected}.") from None


def load_indices(
    arrays: Mapping[str, Array], name: str, start: int, stop: int, length: int | None = None
) -> Array:
    """Return `arrays[name]` as a vector of integers in [start, stop), of `length` if given."""
    indices = arrays[name]
    if indices.dtype.kind != "i":
        raise InputError(f"{name} has dtype {indices.dtype}, but must be a signed integer.")
    if indices.ndim != 1 or length not in (None, len(indices)):
        expected = "one dimension" if length is None else f"({length},)"
        raise InputError(f"{name} has shape {indices.shape}, but must have {expected}.")
    if indices.size and (indices.min() < start or indices.max() >= stop):
        index = np.argmax((indices < start) | (indices >= stop))
        raise InputError(f"{name}[{index}]={indices[index]} is out of range [{start}, {stop}).")
    return indices.astype(np.int32 if stop < 2**31 else np.int64)


def load_search(header: dict[str, Any], n_samples: int) -> NeighborSearch:
    search = decode_fields(NeighborSearch, header["search"], SEARCH)
    # The constructor validates its arguments.
    Options(n_neighbors=search.k, radius=search.radius, neighbors_algorithm=search.algorithm)
    if not 1 <= search.k < n_samples:
        raise InputError(f"search.k={search.k} is out of range [1, {n_samples}).")
    return search


def encode_graph(graph: NeighborGraph) -> dict[str, Array]:
    return {
        "degrees": graph.degrees,
        "neighbors": graph.indices,
        "squared_distances": graph.squared_distances,
    }


def load_graph(arrays: Mapping[str, Array], n_samples: int) -> NeighborGraph:
    indptr = counts_to_offsets(load_indices(arrays, "degrees", 1, n_samples, n_samples))
    n_edges = indptr[-1]
    return NeighborGraph(
        indptr,
        load_indices(arrays, "neighbors", 0, n_samples, n_edges),
        load_floats(arrays, "squared_distances", n_edges),
    )
