"""The registry of search indexes. The command's help imports it, so it must not load NumPy."""

from dataclasses import dataclass
from math import inf

from fastlle.errors import InputError

# With more features, a k-d tree visits so many leaves that blocked matrix products are faster.
_MAX_KD_TREE_FEATURES = 7


@dataclass(frozen=True, kw_only=True)
class SearchEntry:
    """An index, and the inputs that it serves."""

    factory: str  # "module:name" of the index class, or of a function that returns an index
    dataset_type: str = "DenseDataset"  # the name of a subclass of `Dataset`
    algorithms: tuple[str, ...] | None  # the values of `neighbors_algorithm`; None for all
    max_auto_features: float = inf  # "auto" skips this entry for a dataset with more features
    takes_search: bool = False  # whether `factory` takes the `NeighborSearch` after the dataset

    def accepts_algorithm(self, algorithm: str, n_features: int) -> bool:
        if algorithm == "auto" and n_features > self.max_auto_features:
            return False
        return self.algorithms is None or algorithm in self.algorithms


# The first entry that matches is used.
SEARCHES = [
    SearchEntry(
        factory="fastlle.neighbors.kd_tree:KDTreeIndex",
        algorithms=("auto", "kd_tree", "ball_tree"),
        max_auto_features=_MAX_KD_TREE_FEATURES,
    ),
    SearchEntry(
        factory="fastlle.neighbors.brute_force:BruteForceIndex",
        algorithms=("auto", "brute", "nndescent"),
        takes_search=True,
    ),
    SearchEntry(
        factory="fastlle.neighbors.inverted_index:InvertedIndex",
        dataset_type="SparseDataset",
        algorithms=("auto", "brute", "nndescent"),
    ),
    SearchEntry(
        factory="fastlle.neighbors.metric_index:DistanceIndex",
        dataset_type="PrecomputedDataset",
        algorithms=("auto", "brute"),
    ),
    SearchEntry(
        factory="fastlle.neighbors.metric_index:PathIndex",
        dataset_type="SparsePrecomputedDataset",
        algorithms=("auto", "brute"),
    ),
    SearchEntry(
        factory="fastlle.neighbors.metric_selection:create_metric_index",
        dataset_type="MetricDataset",
        algorithms=("auto", "brute"),
    ),
    SearchEntry(
        factory="fastlle.cluster.ring:RingIndex",
        dataset_type="DistributedDataset",
        algorithms=None,  # each rank looks the algorithm up again, for its local samples
        takes_search=True,
    ),
]


def _list_algorithms(entries: list[SearchEntry]) -> list[str]:
    return list(dict.fromkeys(name for entry in entries for name in entry.algorithms or ()))


ALGORITHMS = _list_algorithms(SEARCHES)


def find_search_entry(dataset_type: type, n_features: int, algorithm: str) -> SearchEntry:
    """Return the entry for `algorithm`, among those of the nearest registered base class."""
    for base_class in dataset_type.__mro__:
        entries = [entry for entry in SEARCHES if entry.dataset_type == base_class.__name__]
        if entries:
            break
    for entry in entries:
        if entry.accepts_algorithm(algorithm, n_features):
            return entry
    raise InputError(
        f"neighbors_algorithm={algorithm!r} does not support this kind of input or this metric. "
        f"Use {' or '.join(map(repr, _list_algorithms(entries)))}."
    )
