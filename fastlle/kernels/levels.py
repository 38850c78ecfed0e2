"""The parallel schedule for building a binary tree from the root down."""

from collections.abc import Iterator

from fastlle.runtime.threads import get_thread_count

_MAX_SUBTREE_ITEMS = 4096  # a subtree of this size fits in one core's cache
_MIN_SUBTREES_PER_THREAD = 4  # for load balance


def schedule_tree_levels(n_items: int, depth: int) -> Iterator[tuple[int, int]]:
    """Yield (level, n_levels) for each launch, whose items are the nodes of `level`.

    Each node is split `n_levels` deep. That is 1 until the subtrees are small and numerous; the
    last launch then completes them.
    """
    min_subtrees = _MIN_SUBTREES_PER_THREAD * get_thread_count()
    for level in range(depth):
        if n_items >> level <= _MAX_SUBTREE_ITEMS and 1 << level >= min_subtrees:
            yield level, depth - level
            return
        yield level, 1
