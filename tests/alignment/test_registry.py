"""The registry of methods."""

from helpers.shapes import run_python


def test_registry_imports_neither_numpy_nor_numba():
    code = "import sys, fastlle.alignment.registry; print({'numpy', 'numba'} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"
