"""What a fit did."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any
from warnings import warn

from fastlle.errors import EmbeddingWarning

# Each status of a sample, by the report's field that counts it. Model files store the index.
STATUSES = {
    "n_solved": "solved",
    "duplicates": "duplicate",
    "near_duplicates": "near duplicate",
    "tight_groups": "tight group",
    "outliers": "outlier",
    "placed": "placed",  # the samples that are not landmarks; no field counts them
}
_REPAIR_DESCRIPTIONS = {
    "duplicates": "duplicate samples merged",
    "near_duplicates": "near-duplicate samples placed",
    "tight_groups": "samples of tight groups placed",
    "outliers": "outliers placed",
    "added_edges": "edges added",
}
_OUTPUT_DESCRIPTIONS = {
    "textbook": "M's lowest eigenvectors, as in the textbook algorithm",
    "combination": "a combination of M's lowest {n_eigenvectors} eigenvectors",
    "smoothed": "not eigenvectors of M, but smoothed under it",
    "shifted": "then shifted apart by the labels",
    "refined": "refined sample by sample, beyond M's eigenvectors",
}
_MAX_LISTED_COMPONENTS = 8  # keeps the printed line short


def get_status_code(key: str) -> int:
    """The index of a key of `STATUSES`."""
    return list(STATUSES).index(key)


@dataclass(kw_only=True)
class Report:
    """What a fit did. It prints as text; `dict(report)` gives plain values that JSON can hold.

    Attributes
    ----------
    n_rows, n_solved : int
    method, n_neighbors, reg, reg_rule, coordinates
        With every "auto" resolved. A fit with these values gives the same answer.
    search, recall, solver, solver_steps, solver_error
    component_sizes : list of int
    output_kind : str
        "textbook" for M's lowest eigenvectors, "combination" for combinations of a few dozen,
        "smoothed" for an atlas or principal coordinates that were only smoothed under M,
        "refined" for a layout in which each sample was then moved, and "shifted" for one that a
        supervised fit moved by the labels.
    eigenvalues : list of length n_components
        M's Rayleigh quotient on each column.
    n_eigenvectors, kept_eigenvectors : int, list of int
        How many the columns were combined from, and each column's main one; 0 and empty if none.
    distortion : float
        The typical relative error of lengths between neighbours.
    faithful, dependent_axes : bool
        Whether the layout was measured to keep lengths, with no tear, fold or bend; whether an
        axis is a function of the others.
    duplicates, near_duplicates, tight_groups, outliers, added_edges : int
        The counts of repairs.
    warnings, notes : lists of str
    seconds : dict
        For each stage.

    Examples
    --------
    >>> from fastlle import LocallyLinearEmbedding
    >>> from fastlle.gallery import swiss_roll
    >>> X, _ = swiss_roll(2000)
    >>> model = LocallyLinearEmbedding().fit(X)
    >>> model.report_.coordinates
    'isometric'
    """

    n_rows: int
    n_solved: int
    method: str
    n_neighbors: int
    reg: float
    reg_rule: str
    search: str
    recall: float
    component_sizes: list[int]
    solver: str
    solver_steps: int
    solver_error: float
    eigenvalues: list[float]
    kept_eigenvectors: list[int]
    coordinates: str
    output_kind: str
    n_eigenvectors: int
    distortion: float
    faithful: bool
    dependent_axes: bool
    duplicates: int = 0
    near_duplicates: int = 0
    tight_groups: int = 0
    outliers: int = 0
    added_edges: int = 0
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def emit_warnings(self) -> None:
        """Emit the warnings, attributed to the user's call of a fit."""
        for text in self.warnings:
            warn(text, EmbeddingWarning, stacklevel=4)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def __str__(self) -> str:
        repairs = [
            f"{count:,} {description}"
            for name, description in _REPAIR_DESCRIPTIONS.items()
            if (count := getattr(self, name))
        ]
        sizes = [f"{size:,}" for size in self.component_sizes[:_MAX_LISTED_COMPONENTS]]
        sizes += ["..."] * (len(self.component_sizes) > _MAX_LISTED_COMPONENTS)
        ridge = f"reg={self.reg:.3g} ({self.reg_rule})"
        solver = f"{self.solver}, {self.solver_steps} steps, error {self.solver_error:.1e}"
        output = _OUTPUT_DESCRIPTIONS[self.output_kind].format(n_eigenvectors=self.n_eigenvectors)
        seconds = [f"{stage} {duration:.3f}" for stage, duration in self.seconds.items()]
        lines = [
            ("samples", f"{self.n_rows:,}, of which {self.n_solved:,} solved"),
            ("method", f"{self.method}, n_neighbors={self.n_neighbors}, {ridge}"),
            ("search", f"{self.search}, recall {self.recall:.4g}"),
            ("repairs", "; ".join(repairs) or "none"),
            ("components", f"{len(self.component_sizes):,} (samples: {', '.join(sizes)})"),
            ("solver", solver if self.n_eigenvectors else "none"),
            ("coordinates", f"{self.coordinates}: {output}"),
            ("faithful", f"{'yes' if self.faithful else 'no'}, distortion {self.distortion:.2g}"),
            ("eigenvalues", ", ".join(f"{value:.3e}" for value in self.eigenvalues)),
            ("seconds", f"{', '.join(seconds)}; total {sum(self.seconds.values()):.3f}"),
            *(("warning", text) for text in self.warnings),
            *(("note", text) for text in self.notes),
        ]
        return "\n".join(f"{name:<12}{text}" for name, text in lines)

    __repr__ = __str__
