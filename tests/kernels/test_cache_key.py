"""A cache key changes with every dependency of a kernel, and with nothing else."""

import ast
import os
import shutil
from pathlib import Path
from types import ModuleType

import pytest

import fastlle
from fastlle.kernels.cache_key import compute_digest, describe_value
from fastlle.kernels.simd import get_pointer
from helpers.shapes import run_python

PACKAGE = Path(fastlle.__file__).parent
SOURCE = """
import numpy as np
from typing import NamedTuple
from numba.extending import intrinsic

SCALAR = 11
ARRAY = np.array([12])
NUMPY_SCALAR = np.float32(13)
NESTED = (1, (14, "text"))
DTYPE = np.int32
UFUNC = np.sin
UNUSED = 15

class Pair(NamedTuple):
    first: int
    second: int = 16

def create_closure(value):
    return lambda: value
closure = create_closure(17)

@intrinsic
def emit_constant(_):
    return 18

def helper(x, y=19):
    return x * 20 + (x in {21, 0})

def kernel(x):
    '''Docstring.'''
    def nested():
        return SCALAR  # comment
    local_name = helper(x) + closure() + emit_constant() + nested() + module.ATTRIBUTE
    return local_name, ARRAY, NUMPY_SCALAR, NESTED, DTYPE, UFUNC, Pair(1), kernel
"""


def compute_key(source, attribute=0):
    module = ModuleType("fastlle.example")
    module.ATTRIBUTE = attribute
    namespace = {"module": module, "__name__": __name__}
    exec(source, namespace)
    return compute_digest(describe_value(namespace["kernel"], {}))


@pytest.mark.parametrize(
    ("old", "new"),
    [(str(number), "99") for number in (11, 12, 13, 14, 16, 17, 18, 19, 20, 21)]
    + [("11", "11.0"), ("np.int32", "np.int64"), ("np.sin", "np.cos"), ("first", "other")]
    + [("x * 20", "x - 20"), ("np.float32", "np.float64"), ("y=19", "z=19")],
)
def test_key_changes_with_dependency(old, new):
    assert compute_key(SOURCE.replace(old, new)) != compute_key(SOURCE)


def test_key_changes_with_module_attribute():
    assert compute_key(SOURCE, attribute=1) != compute_key(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("15", "99"), ("Docstring", "Text"), ("# comment", "\n\n"), ("local_name", "renamed")],
)
def test_key_ignores_irrelevant_edit(old, new):
    assert old in SOURCE
    assert compute_key(SOURCE.replace(old, new)) == compute_key(SOURCE)


def test_overloads_are_registered_only_where_keys_can_follow():
    """An overload's implementation is reachable from its callers only through `overload_with`."""
    importers = {
        path.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module == "numba.extending"
        if any(alias.name.startswith("overload") for alias in node.names)
    }
    assert importers == {"intrinsics.py"}
    assert "_advance_pointer" in repr(describe_value(get_pointer, {}))


PRINT_KEYS = """
import gc, importlib, pathlib, sys, fastlle.cli.main
from fastlle.kernels.cache_key import compute_digest, describe_value
from fastlle.kernels.launch import Kernel
for path in sorted(pathlib.Path("fastlle").rglob("*.py")):
    if "@Kernel" in path.read_text() and "cluster" not in path.parts:
        importlib.import_module(".".join(path.with_suffix("").parts))
functions = [kernel.function for kernel in gc.get_objects() if type(kernel) is Kernel]
print({f"{f.__module__}.{f.__name__}": compute_digest(describe_value(f, {})) for f in functions})
"""


def test_keys_of_all_kernels_follow_edits_to_package(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "fastlle")

    def edit_and_compute_keys(filename, old, new, hash_seed):
        path = tmp_path / "fastlle" / filename
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        return ast.literal_eval(run_python(PRINT_KEYS, cwd=tmp_path, env=environment).stdout)

    original = edit_and_compute_keys("cli/main.py", "", "", 1)
    assert len(original) > 50
    assert edit_and_compute_keys("cli/main.py", "return 0", "return 1", 2) == original
    # Reached through the helper `dot`, the intrinsic `fma`, and that intrinsic's code generator.
    edited = edit_and_compute_keys("kernels/vectors.py", "llvm.fmuladd", "llvm.fma", 3)
    changed = {name for name in original if edited[name] != original[name]}
    assert "fastlle.kernels.csr._compute_squared_norms" in changed
    assert "fastlle.kernels.elementwise._copy_elements" not in changed
