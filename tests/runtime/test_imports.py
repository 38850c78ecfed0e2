"""Slow imports are deferred until they are needed."""

from helpers.shapes import run_python


def test_fit_does_not_import_scikit_learn():
    code = """
import sys, fastlle
from fastlle.gallery import swiss_roll
fastlle.locally_linear_embedding(swiss_roll(5000)[0])
print("sklearn" in sys.modules)
"""
    assert run_python(code).stdout == "False\n"


def test_command_help_imports_no_numerical_library():
    code = "import sys, fastlle.cli.main; print({'numpy', 'numba', 'sklearn'} & set(sys.modules))"
    assert run_python(code).stdout == "set()\n"
