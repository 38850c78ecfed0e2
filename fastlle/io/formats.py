"""The file format that a path implies."""

from collections.abc import Collection
from pathlib import Path

from fastlle.errors import InputError
from fastlle.io.files import PACKAGE_BY_EXTRA, import_optional

_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt", ".dat", ".data")
OUTPUT_FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    **{extension + gzip: "text" for gzip in ("", ".gz") for extension in _TEXT_EXTENSIONS},
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5"),
    ".h5ad": "anndata",
}
INPUT_FORMATS = OUTPUT_FORMATS | {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".mtx", ".mtx.gz"), "matrix_market"),
    ".mat": "matlab",
}
TABLE_FORMATS = ("text", "excel", "parquet")


def _find_extension(path: Path, extensions: Collection[str]) -> str | None:
    return next(filter(path.name.lower().endswith, extensions), None)


def get_extension(path: Path, extensions: Collection[str]) -> str:
    """Return the one of `extensions` that `path` ends in, or raise InputError."""
    if extension := _find_extension(path, extensions):
        return extension
    raise InputError(
        f"Cannot tell the format of {path}: its name must end in {', '.join(extensions)}."
    )


def find_matrix_files(directory: Path) -> list[Path]:
    """Return the files below `directory` that are named like Cell Ranger's matrix."""
    return sorted([*directory.rglob("*matrix.mtx"), *directory.rglob("*matrix.mtx.gz")])


def _require_library(file_format: str) -> str:
    if file_format in PACKAGE_BY_EXTRA:
        import_optional(file_format)
    return file_format


def get_input_format(path: Path) -> str:
    """Return the format of an input; a file with an unknown extension is a text table."""
    if path.is_dir():
        return "matrix_market" if find_matrix_files(path) else "parquet"
    return _require_library(INPUT_FORMATS[_find_extension(path, INPUT_FORMATS) or ".txt"])


def get_output_format(path: Path) -> str:
    return _require_library(OUTPUT_FORMATS[get_extension(path, OUTPUT_FORMATS)])
