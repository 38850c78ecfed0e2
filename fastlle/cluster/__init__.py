"""One fit across MPI ranks. Needs mpi4py, petsc4py and slepc4py."""

import logging
from typing import Any, Unpack

import numpy as np

from fastlle.cluster.distributed_fit import check_versions, fit_distributed
from fastlle.cluster.mpi_communicator import MPICommunicator
from fastlle.errors import ConvergenceError, InputError
from fastlle.kernels.types import Array
from fastlle.options import Options, Parameters, expand_options_signature
from fastlle.report import Report

_logger = logging.getLogger(__name__)


@expand_options_signature
def embed(comm: Any, X: Any, **options: Unpack[Parameters]) -> tuple[Array, Report]:
    """Embed the samples of all ranks together. Every rank of `comm` must call this.

    Parameters
    ----------
    comm : mpi4py communicator
    X : array of shape (n_local_samples, n_features)
        This rank's samples. Ranks may have different numbers of them, or none.
    **options
        Parameters of `LocallyLinearEmbedding`, the same on every rank.

    Returns
    -------
    Y : ndarray of shape (n_local_samples, n_components)
    report : Report

    InputError and ConvergenceError are raised on every rank. Any other exception may occur on one
    rank only, which would deadlock the others, so it is logged and aborts the job.

    Examples
    --------
    >>> from mpi4py import MPI
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(10_000, seed=MPI.COMM_WORLD.rank)
    >>> embed(MPI.COMM_WORLD, X)[0].shape
    (10000, 2)
    """
    check_versions()
    with MPICommunicator(comm) as communicator:
        try:
            validated_options = communicator.run_collectively(lambda: Options(**options))
            model = fit_distributed(communicator, X, validated_options)
        except BaseException as error:
            may_be_collective = isinstance(error, InputError | ConvergenceError)
            if not (may_be_collective and communicator.wait_for_all_ranks()):
                _logger.exception("Rank %d failed; aborting the job.", comm.rank)
                comm.Abort(1)
            raise
        local_indices, Y = communicator.send_to_owners(
            len(X), model.dataset.get_input_indices(), model.embedding
        )
    return Y[np.argsort(local_indices)], model.report
