"""Finding a row that summarizes other rows of a table, as spreadsheets often have."""

import numpy as np

from fastlle.kernels.types import Array

_MAX_SUMMARY_ROWS = 8  # room for a total, mean, median, deviation, minimum, maximum and count
_MIN_SUMMARIZED_ROWS = 5  # fewer rows add up to the next one too often by chance
_RELATIVE_TOLERANCE = 1e-3  # a total may be rounded for display
_MAX_COMPARED_ROWS = 1000  # enough for the columns' spread, and their repeated values
_SUBTOTAL_CANDIDATE_COUNT = 4  # the largest rows: a grand total, a maximum, and subtotals
_MAX_GROUP_VALUES = 1 << 15  # bounds the search for a subtotal's terms to milliseconds
# Smaller sums match by chance in counts.
_MIN_RATIO_TO_LARGEST_TERM = 2
_MIN_RATIO_TO_RESOLUTION = 16


def _is_statistic(row: Array, statistic: Array, scale: Array, samples: Array) -> bool:
    """Whether most values of `row` equal `statistic`, and not merely because values repeat."""
    is_compared = ~np.isnan(row) & ((row != 0) | (statistic != 0))
    is_equal = is_compared & (abs(row - statistic) <= _RELATIVE_TOLERANCE * scale)
    if is_equal.sum() < 2 or 2 * is_equal.sum() <= is_compared.sum():
        return False
    return not (samples[:, is_equal] == row[is_equal]).any(axis=0).all()


def _is_subtotal(row: Array, neighbors: Array) -> bool:
    """Whether most values of `row` are the sums of the first few `neighbors`."""
    terms = neighbors[: max(_MAX_GROUP_VALUES // len(row), _MAX_SUMMARY_ROWS)]
    is_equal = abs(terms.cumsum(axis=0) - row) < _RELATIVE_TOLERANCE * abs(row)
    is_match = 2 * is_equal.sum(axis=1) > np.count_nonzero(abs(row) > 0)
    if not is_match.any():
        return False
    steps = np.diff(np.sort(terms, axis=0), axis=0)
    is_equal &= abs(row) > _MIN_RATIO_TO_RESOLUTION * steps.min(0, initial=np.inf, where=steps > 0)
    is_equal &= abs(row) > _MIN_RATIO_TO_LARGEST_TERM * np.maximum.accumulate(abs(terms))
    return bool((is_equal[is_match].sum(axis=1) > 1).any())


class SummaryRowFinder:
    """Compares the first, last and largest rows of each batch with sums and means of others."""

    def __init__(self) -> None:
        self._sums: Array | float = 0.0  # over the batches so far
        self._counts: Array | int = 0

    def find_row(self, X: Array) -> tuple[int, str] | None:
        """Return the index in the batch `X` of a summary row, and "totals" or "means"."""
        has_missing = np.isnan(X).any()
        values = np.nan_to_num(X) if has_missing else X
        # `einsum` is several times faster than `sum` for few columns.
        sums = self._sums = self._sums + np.einsum("ij->j", values)
        counts = self._counts = self._counts + (
            (~np.isnan(X)).sum(axis=0) if has_missing else len(X)
        )
        last_stop = max(len(X) - _MAX_SUMMARY_ROWS, _MIN_SUMMARIZED_ROWS)
        if len(X) <= last_stop:
            return None
        norms = np.einsum("ij,ij->i", values, values)
        for index in np.sort(
            norms.argpartition(-_SUBTOTAL_CANDIDATE_COUNT)[-_SUBTOTAL_CANDIDATE_COUNT:]
        ):
            if any(
                _is_subtotal(X[index], rows) for rows in (values[:index][::-1], values[index + 1 :])
            ):
                return index, "totals"
        samples = values[1:last_stop][-_MAX_COMPARED_ROWS:]
        if _is_statistic(X[0], sums - X[0], abs(X[0]), samples):
            return 0, "totals"
        deviations = samples.std(axis=0)
        for stop in reversed(range(last_stop, len(X))):  # rows before `stop` are samples
            sums = sums - values[stop]
            counts = counts - ~np.isnan(X[stop])
            means = sums / np.maximum(counts, 1)
            for index in range(stop, len(X)):
                if _is_statistic(X[index], sums, abs(sums), samples):
                    return index, "totals"
                if _is_statistic(X[index], means, np.minimum(abs(means), deviations), samples):
                    return index, "means"
        return None
