"""The types of kernel arguments."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

type Array = NDArray[Any]
type Pointer = Any  # from `simd.get_pointer`; indexed like an array, without negative wraparound


class WorkChunk(NamedTuple):
    """The items [start, stop) of one kernel call, and the index of the calling thread."""

    start: int
    stop: int
    worker: int
