"""The manifest: which kernel specializations typical jobs use, and in which order.

`make kernel-manifest` generates manifest.json by tracing the workloads of `fastlle warmup`. It only
predicts what to compile ahead, so a stale manifest costs time but cannot change a result.

A signature is a specialization as JSON text: the kernel's name, and then its argument types.
"""

import json
import pkgutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fastlle.kernels.cache import CacheEntry
from fastlle.kernels.entry_points import generate_entry_point

MANIFEST_PATH = Path(__file__).with_name("manifest.json")

_EXAMPLE_SCALARS = {"bool": False, "int": 0, "float": 0.0}


def _get_import_name(definition: Any) -> str:
    return f"{definition.__module__}:{definition.__qualname__}"


def _encode_type(value: Any) -> Any:
    match value:
        case np.ndarray():
            return f"{value.dtype.name}:{value.ndim}"
        case tuple():
            item_types = [_encode_type(item) for item in value]
            return (
                item_types if type(value) is tuple else {_get_import_name(type(value)): item_types}
            )
        case bool() | np.bool_():
            return "bool"
        case float() | np.floating():
            return "float"
    return "int"


def _create_example(encoded_type: Any) -> Any:
    match encoded_type:
        case list():
            return tuple(map(_create_example, encoded_type))
        case dict():
            ((class_name, item_types),) = encoded_type.items()
            return pkgutil.resolve_name(class_name)(*_create_example(item_types))
        case "bool" | "int" | "float":
            return _EXAMPLE_SCALARS[encoded_type]
    dtype, ndim = encoded_type.split(":")
    return np.empty((0,) * int(ndim), dtype)


def encode_signature(kernel: Callable[..., None], arguments: tuple[Any, ...]) -> str:
    return json.dumps([_get_import_name(kernel), *_encode_type(arguments)])


def create_entry(signature: str) -> CacheEntry:
    """The cache entry that a launch with this signature loads."""
    kernel_name, *argument_types = json.loads(signature)
    kernel = pkgutil.resolve_name(kernel_name).function
    return generate_entry_point(kernel, _create_example(argument_types))[0]


def write_manifest(workloads: dict[str, list[str]], path: Path) -> None:
    """Write each workload's signatures, as indices into one list of all signatures."""
    signatures = sorted(set().union(*workloads.values()))
    signature_lines = ",\n".join(signatures)
    workload_lines = ",\n".join(
        f"{json.dumps(name)}: {list(map(signatures.index, trace))}"
        for name, trace in workloads.items()
    )
    path.write_text(
        f'{{"signatures": [\n{signature_lines}\n],\n"workloads": {{\n{workload_lines}\n}}}}\n'
    )


@cache
def read_manifest(path: Path) -> dict[str, list[str]]:
    """The signatures of each workload, in order of first use."""
    manifest = json.loads(path.read_text())
    signatures = list(map(json.dumps, manifest["signatures"]))
    return {name: [signatures[i] for i in trace] for name, trace in manifest["workloads"].items()}
