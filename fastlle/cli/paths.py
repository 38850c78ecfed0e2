"""Checking every path before any work begins."""

import tempfile
from argparse import Namespace
from pathlib import Path

from fastlle.errors import InputError
from fastlle.io.files import import_optional
from fastlle.io.formats import TABLE_FORMATS, get_extension, get_input_format, get_output_format

PLOT_EXTENSIONS = (".png", ".pdf", ".svg", ".jpg", ".html")


def _get_paths(arguments: Namespace, *names: str) -> dict[str, Path]:
    return {name: path for name in names if (path := getattr(arguments, name, None))}


def get_input_paths(arguments: Namespace) -> dict[str, Path]:
    """Return the files that the command reads, by argument name."""
    return _get_paths(arguments, "input", "model", "neighbors", "labels", "init")


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _check_writable(directory: Path, path: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {directory}: {error.strerror}.") from None


def _check_input(name: str, path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not (path.is_file() or (path.is_dir() and name == "input")):
        raise InputError(f"{path} is not a file.")
    file_format = None if name in ("model", "labels") else get_input_format(path)
    if name == "neighbors" and file_format in TABLE_FORMATS:
        raise InputError(
            f"--neighbors cannot read {path}. Save the indices as .npy, or a sparse graph as .npz."
        )


def _check_output(name: str, path: Path, all_paths: dict[str, Path]) -> None:
    for other_name, other_path in all_paths.items():
        if other_name != name and _is_same_file(path, other_path):
            raise InputError(
                f"The {name} and the {other_name} are the same file, {path}. Choose another name."
            )
    if "input" in all_paths and all_paths["input"].resolve() in path.resolve().parents:
        raise InputError(f"{path} would become a part of the input directory. Write it elsewhere.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is not a regular file.")
    _check_writable(path.resolve().parent, path)


def _create_checkpoint_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep checkpoints in {directory}: {error.strerror}.") from None
    _check_writable(directory, directory)


def check_paths(arguments: Namespace) -> None:
    """Raise InputError unless every input exists, and every output can be written safely."""
    inputs = get_input_paths(arguments)
    outputs = _get_paths(arguments, "output", "plot", "report", "save_model")
    for name, path in inputs.items():
        _check_input(name, path)
    output_format = get_output_format(outputs["output"]) if "output" in outputs else None
    if getattr(arguments, "details", False) and output_format in (None, "npy"):
        raise InputError(
            "--details adds columns, which .npy cannot hold. Write a table, as in -o Y.csv."
        )
    if "plot" in outputs and get_extension(outputs["plot"], PLOT_EXTENSIONS) == ".html":
        import_optional("explore")
    for name, path in outputs.items():
        _check_output(name, path, inputs | outputs)
    if arguments.command == "update" and "save_model" not in outputs:
        _check_writable(inputs["model"].resolve().parent, inputs["model"])
    if directory := getattr(arguments, "checkpoint", None):
        _create_checkpoint_directory(directory)
