"""The command's arguments. Imports nothing slow, so that --help answers at once."""

import argparse
import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastlle import __version__
from fastlle.io.formats import INPUT_FORMATS
from fastlle.options import Options

_EXIT_CODES = (
    "exit codes: 0 done, 2 bad input or options, 3 not enough memory, 4 no convergence, "
    "5 a file could not be written, 130 interrupted, 143 terminated"
)
_SWEPT_PARAMETERS = ("n_neighbors", "reg", "method")
_METAVAR_BY_TYPE = {int: "N", float: "X", str: "NAME", dict: "NAME=JSON"}


class _StoreOnce(argparse.Action):
    """Stores a value; argparse's own action lets a repeated flag replace it silently."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        seen_flags = vars(namespace).setdefault("seen_flags", set())
        if self.dest in seen_flags:
            parser.error(f"{flag} was given twice. Give it once.")
        seen_flags.add(self.dest)
        setattr(namespace, self.dest, values)


def _add_flag(group: Any, *flags: str, **options: Any) -> None:
    """Add an argument; a repeated list flag accumulates, and any other repeat is an error."""
    options.setdefault("action", "extend" if options.get("nargs") == "+" else _StoreOnce)
    group.add_argument(*flags, **options)


def _add_file_flag(group: Any, flag: str, help_text: str) -> None:
    _add_flag(group, flag, type=Path, metavar="FILE", help=help_text)


def _make_converter(metadata: Mapping[str, Any]) -> Callable[[str], Any]:
    """Return the parser of a flag's text, for the metadata of a field of `Options`."""
    value_type = metadata["kind"]

    def convert_text(text: str) -> Any:
        if value_type is dict:
            name, _, value = text.partition("=")
            return json.loads(text) if text.startswith("{") else {name: json.loads(value)}
        if text.lower() in metadata["words"] or value_type in (None, str):
            return text.lower()
        return value_type(text)

    convert_text.__name__ = getattr(value_type, "__name__", "word")  # shown in argparse's errors
    return convert_text


def _validate_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def _add_parameters(
    parser: argparse.ArgumentParser, names: tuple[str, ...] = (), swept: tuple[str, ...] = ()
) -> None:
    """Add a flag for each of `names` (default: every option); those in `swept` take lists."""
    group = parser.add_argument_group("parameters")
    for option in fields(Options):
        if option.name == "verbose" or (names and option.name not in names):
            continue
        flag = "--" + option.name.replace("_", "-")
        metadata = option.metadata
        help_text = metadata["help"]
        if isinstance(option.default, bool):
            action: Any = argparse.BooleanOptionalAction if option.default else "store_true"
            group.add_argument(flag, action=action, default=argparse.SUPPRESS, help=help_text)
            continue
        default = "independent" if swept and option.name == "coordinates" else option.default
        if default is not None and option.name not in swept:
            help_text += f" (default: {default})"
        _add_flag(
            group,
            flag,
            type=_make_converter(metadata),
            nargs="+" if option.name in swept else None,
            default=argparse.SUPPRESS,
            metavar="|".join(
                filter(None, [*metadata["words"], _METAVAR_BY_TYPE.get(metadata["kind"])])
            ),
            help=help_text,
        )
    verbosity = parser.add_mutually_exclusive_group()
    verbosity.add_argument(
        "--verbose", action="store_true", default=True, help="show progress (the default)"
    )
    verbosity.add_argument(
        "-q", "--quiet", dest="verbose", action="store_false", help="show only warnings and errors"
    )


def _add_reading_flags(parser: argparse.ArgumentParser, is_fit: bool) -> None:
    group = parser.add_argument_group("reading the input")
    for flag, help_text in {
        "--id-column": "a column to copy to the output",
        "--label-column": "a column to copy to the output, for plot colours and --target-weight",
        "--key": "the array or sheet of a file; in an .h5ad, an entry of obsm, layers or obsp",
    }.items():
        _add_flag(group, flag, metavar="NAME", help=help_text)
    for flag, help_text in {
        "--columns": "the features, separated by spaces or commas (default: all others)",
        "--exclude": "columns to leave out",
        "--keep": "more columns to copy to the output",
    }.items():
        _add_flag(group, flag, nargs="+", metavar="NAME", help=help_text)
    for flag, help_text in {
        "--transpose": "whether the file has a column for each sample, as Cell Ranger's do",
        "--header": "whether a text table starts with column names (default: detect)",
    }.items():
        _add_flag(group, flag, action=argparse.BooleanOptionalAction, help=help_text)
    _add_flag(
        group,
        "--missing",
        choices=("stop", "skip", "median") if is_fit else ("stop", "skip"),
        help="at a missing value: stop (the default), skip the sample, or use the column's median",
    )
    _add_flag(
        group,
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="a text table's decimal mark, . or , (default: detect)",
    )
    _add_flag(
        group,
        "--encoding",
        type=_validate_encoding,
        metavar="NAME",
        help="a text table's encoding, such as cp1252 or utf-16 (default: UTF-8)",
    )
    if is_fit:
        help_text = "scale each feature to mean 0 and variance 1"
        _add_flag(group, "--standardize", action="store_true", help=help_text)


def _add_file_arguments(
    parser: argparse.ArgumentParser,
    is_fit: bool,
    is_output_required: bool = True,
    has_model_outputs: bool = True,
) -> None:
    extensions = " ".join(name for name, kind in INPUT_FORMATS.items() if kind != "text")
    help_text = f"a text table, a directory of Parquet or Cell Ranger files, or: {extensions}"
    _add_flag(parser, "input", type=Path, metavar="IN", help=help_text)
    _add_flag(
        parser,
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        required=is_output_required,
        help="the embedding, as an array or a table",
    )
    _add_reading_flags(parser, is_fit)
    group = parser.add_argument_group("other outputs")
    details = (
        "status, component and distortion"
        if has_model_outputs
        else "distance from the training data"
    )
    _add_flag(group, "--details", action="store_true", help=f"add each sample's {details}")
    if has_model_outputs:
        _add_file_flag(group, "--plot", "a plot: .png, .pdf, .svg, .jpg, or an interactive .html")
        _add_file_flag(group, "--report", "JSON: parameters, versions, what was done, quality")
        _add_file_flag(group, "--save-model", "a model for 'fastlle transform' and fastlle.load")


def _add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "default: %(default)s"
    _add_flag(parser, "--n-samples", type=int, default=100_000, metavar="N", help=help_text)
    output = Path("fastlle-demo.npy")
    _add_flag(parser, "-o", "--output", type=Path, default=output, metavar="OUT", help=help_text)
    _add_file_flag(parser, "--plot", "default: OUT, ending in .png")
    _add_parameters(parser, names=(*_SWEPT_PARAMETERS, "n_jobs"))


def _add_labels_flag(parser: argparse.ArgumentParser) -> None:
    _add_file_flag(parser, "--labels", "a label for each sample: a .npy vector, or one to a line")


def _add_update_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="replaced, unless --save-model")
    _add_file_arguments(parser, is_fit=False, is_output_required=False)
    _add_labels_flag(parser)
    _add_parameters(parser, names=("n_jobs",))


def _add_embed_arguments(parser: argparse.ArgumentParser) -> None:
    _add_file_arguments(parser, is_fit=True)
    _add_labels_flag(parser)
    _add_file_flag(parser, "--init", "an earlier output for the first samples, to align with")
    _add_file_flag(parser, "--neighbors", "your own graph: indices in .npy, or a sparse .npz")
    _add_flag(
        parser,
        "--neighbors-key",
        metavar="NAME",
        help="the graph's array in that file, or else in the input; in an .h5ad, an entry of obsp",
    )
    _add_flag(
        parser,
        "--checkpoint",
        type=Path,
        metavar="DIR",
        help="keep finished stages here, and resume from them",
    )
    help_text = "share the job between the ranks of mpirun or srun"
    _add_flag(parser, "--mpi", action="store_true", help=help_text)
    _add_parameters(parser)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fastlle", description="Locally Linear Embedding for large data.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"fastlle {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, epilog=_EXIT_CODES)

    _add_demo_arguments(add_command("demo", "embed a built-in noisy Swiss roll, and plot it"))
    _add_embed_arguments(add_command("embed", "embed the samples of a file"))

    transform = add_command("transform", "embed new samples with a saved model")
    transform.add_argument("model", type=Path, metavar="MODEL")
    _add_file_arguments(transform, is_fit=False, has_model_outputs=False)
    _add_parameters(transform, names=("n_jobs",))

    _add_update_arguments(add_command("update", "add samples to a saved model"))

    sweep = add_command("sweep", "try many settings, print their scores, and write the best")
    _add_file_arguments(sweep, is_fit=True, is_output_required=False)
    _add_parameters(sweep, swept=_SWEPT_PARAMETERS)

    add_command("warmup", "compile everything ahead of a batch job")
    info = add_command("info", "describe a model or, without one, the environment")
    info.add_argument("model", type=Path, nargs="?", metavar="MODEL")
    return parser


def get_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the estimator parameters that the command line sets."""
    names = (option.name for option in fields(Options))
    return {name: getattr(arguments, name) for name in names if name in arguments}


def format_flags(parameters: dict[str, Any]) -> list[str]:
    """Return the flags that set `parameters`, quoted for a shell."""
    flags = []
    for name, value in parameters.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            flags.append(f"--{flag} {shlex.quote(text)}")
    return flags
