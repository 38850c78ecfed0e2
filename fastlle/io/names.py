"""Looking up columns, features and arrays by name."""

from collections import defaultdict
from collections.abc import Callable

from fastlle.errors import InputError

_MAX_LISTED_NAMES = 12  # keeps an error message on a few lines


def normalize_name(name: str) -> str:
    """Drop letter case, outer whitespace and the marker of a commented header."""
    return (name.strip().lstrip("# ") or name.strip()).casefold()


def make_position_names(column_count: int) -> list[str]:
    """Return the names of columns that have none: "1", "2", ..."""
    return [str(index + 1) for index in range(column_count)]


def _group_indices(names: list[str], get_key: Callable[[str], str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[get_key(name)].append(index)
    return groups


def find_columns(queries: list[str], names: list[str]) -> list[int]:
    """Return the index in `names` of each query, matched exactly or else after normalization."""
    if not queries:
        return []
    exact = _group_indices(names, str)
    normalized = _group_indices(names, normalize_name)
    indices = []
    for query in queries:
        matches = exact.get(query) or normalized.get(normalize_name(query), [])
        if len(matches) > 1:
            raise InputError(f"{len(matches)} columns are named {query!r}. Give each its own name.")
        if not matches:
            listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
            ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
            raise InputError(f"There is no column {query!r}. The columns are {listed}{ellipsis}.")
        indices += matches
    return indices


def match_features(model_features: list[str], names: list[str]) -> list[int]:
    """Return the index in `names` of each of the model's features.

    A repeated name is accepted only if the two lists are equal, since order then resolves it.
    """
    if names == model_features:
        return list(range(len(names)))
    indices = find_columns(model_features, names)
    for matches in _group_indices([names[index] for index in indices], str).values():
        if len(matches) > 1:
            raise InputError(
                f"{len(matches)} of the model's features are named {model_features[matches[0]]!r}, "
                "so the input must have exactly the model's features, in the same order."
            )
    return indices


def choose_key(key: str | None, keys: list[str], noun: str = "array") -> str:
    """Return `key` if it is one of `keys`; by default "X", or the only key."""
    if key is None and ("X" in keys or len(keys) == 1):
        return "X" if "X" in keys else keys[0]
    if key is not None and key.lstrip("/") in keys:
        return key.lstrip("/")
    request = f"Choose the {noun}" if key is None else f"There is no {noun} {key!r}. Choose one"
    raise InputError(f"{request} with --key: {', '.join(keys) or 'it holds none'}.")
