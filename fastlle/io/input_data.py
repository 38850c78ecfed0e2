"""What to read from an input file, and what was read."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from fastlle.io.names import find_columns, match_features, normalize_name

VALUES_PER_BATCH = 1 << 21  # bounds the memory of a streamed input to tens of megabytes


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The reading options; those up to `transpose` are the command's flags of the same name."""

    columns: list[str] | None = None
    exclude: list[str] | None = None
    keep: list[str] | None = None  # columns that are copied to the output
    id_column: str | None = None
    label_column: str | None = None
    key: str | None = None  # the name of an array or sheet in the file
    header: bool | None = None
    decimal: str | None = None  # the decimal mark, "." or ","
    encoding: str | None = None
    transpose: bool | None = None
    model_features: list[str] | None = None  # matched by name, if the file has names
    allow_missing: bool = False  # whether missing values are returned as NaN, or are an error
    allow_condensed: bool = False  # whether a 1-D array is read as `pdist`'s condensed distances

    @property
    def passthrough_names(self) -> list[str]:
        """The columns that are copied to the output."""
        names = [name for name in (self.id_column, self.label_column) if name is not None]
        return names + (self.keep or [])

    def get_requested_names(self) -> set[str]:
        """Return every column name in the options, normalized."""
        lists = self.passthrough_names, self.columns, self.exclude, self.model_features
        return {
            normalize_name(part)
            for names in lists
            for name in names or []
            for part in (name, *name.split(","))
        }

    def split_comma_lists(self, column_names: list[str]) -> Self:
        """Split arguments such as "a,b" at commas, unless a column has exactly that name."""
        known = set(column_names)

        def split_names(arguments: list[str] | None) -> list[str] | None:
            return arguments and [
                name
                for argument in arguments
                for name in ([argument] if argument in known else argument.split(","))
            ]

        return replace(
            self,
            columns=split_names(self.columns),
            exclude=split_names(self.exclude),
            keep=split_names(self.keep),
        )

    def find_features(self, names: list[str], match_model: bool) -> list[int] | None:
        """Return the indices that `columns` or the model name, or None if neither applies.

        With `match_model`, they are in the order of `model_features`. `columns` keep their own
        order only if each is either absent from `model_features` or at the same index in it.
        """
        model_features = self.model_features if match_model else None
        if not self.columns:
            return match_features(model_features, names) if model_features else None
        indices = find_columns(self.columns, names)
        excluded = set(find_columns(self.exclude or [], names))
        indices = [index for index in indices if index not in excluded]
        model_indices = {normalize_name(name): i for i, name in enumerate(model_features or [])}
        selected = [names[index] for index in indices]
        if any(model_indices.get(normalize_name(name), i) != i for i, name in enumerate(selected)):
            return [indices[i] for i in match_features(model_features or [], selected)]
        return indices


@dataclass(kw_only=True)
class InputData:
    """The samples of a file, or one batch of them."""

    X: Any
    feature_names: list[str] | None = None
    passthrough: dict[str, Any] = field(default_factory=dict)  # Arrow columns for the output
    id_name: str | None = None  # the passthrough column that identifies samples
    label_name: str | None = None  # the passthrough column that colors plots
    kept_names: list[str] = field(default_factory=list)  # the passthrough columns of --keep
    column_positions: list[str] | None = None  # the selected columns, if the file has no names
    key: str | None = None  # the name of the array that was read, if the model file stores it

    def get_feature_name(self, index: int) -> str:
        names = self.feature_names or self.column_positions or []
        # A column of vectors has one name for many features.
        return names[index] if len(names) == self.X.shape[1] else str(index + 1)
