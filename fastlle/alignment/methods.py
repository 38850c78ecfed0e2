"""What all methods share: the choice of ridge, and the call to the registered builder."""

from pkgutil import resolve_name

import numpy as np

from fastlle.alignment.registry import METHODS
from fastlle.alignment.spectrum import LocalSpectra, compute_local_spectra
from fastlle.alignment.weights import Ridge, estimate_ridge
from fastlle.data import Dataset
from fastlle.graph.neighbor_graph import NeighborGraph
from fastlle.kernels.csr import CSRArrays
from fastlle.kernels.types import Array
from fastlle.options import Options

_MAX_SAMPLES_FOR_RIDGE = 20_000  # enough for a median, and avoids a second pass over all samples
_INTERPOLATION_REG = 1e-3  # scikit-learn's default, for methods whose weights only interpolate


def choose_ridge(
    dataset: Dataset, graph: NeighborGraph, options: Options, spectra: LocalSpectra | None = None
) -> Ridge:
    """Return the ridge for `options.reg`. For "auto", estimate it, from `spectra` if given."""
    d = int(options.n_components)
    if options.reg != "auto":
        return Ridge(reg=float(options.reg), rule=options.reg_rule, tangent_dimension=d)
    if not METHODS[options.method].uses_weights:
        return Ridge(_INTERPOLATION_REG)
    comm = dataset.comm
    samples: Array | slice = slice(None)
    centers = None
    if dataset.n_global > _MAX_SAMPLES_FOR_RIDGE:
        subsample = comm.find_smallest(dataset.compute_sample_hashes(), _MAX_SAMPLES_FOR_RIDGE)
        (samples,) = comm.select_local(len(graph), np.sort(subsample))
        graph = graph.take(samples)
        centers = dataset.take(samples)
    if spectra is None:
        residual_fractions = compute_local_spectra(dataset, graph, d, centers).residual_fraction
    else:
        residual_fractions = spectra.residual_fraction[samples]
    return estimate_ridge(comm.allgather(residual_fractions / graph.degrees), d)


def compute_local_alignment(
    dataset: Dataset, graph: NeighborGraph, options: Options
) -> tuple[CSRArrays, Ridge]:
    """Return the matrix of `options.method`, and the ridge of its weights.

    The matrix is W if the method's `returns_weights` is set, and M otherwise.
    """
    return resolve_name(METHODS[options.method].builder)(dataset, graph, options)
