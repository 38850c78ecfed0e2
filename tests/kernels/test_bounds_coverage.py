"""Runs tests/plain with the JIT disabled, and checks how much of the kernels' code it covers."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import coverage

import fastlle
from fastlle.kernels.entry_points import inlined
from fastlle.kernels.launch import Kernel, jitable


def get_kernel_line_numbers(path):
    decorator_names = {Kernel.__name__, jitable.__name__, inlined.__name__}
    for node in ast.parse(path.read_text()).body:
        if decorator_names & set(map(ast.unparse, getattr(node, "decorator_list", []))):
            yield from range(node.lineno + 1, node.end_lineno + 1)


def test_interpreted_kernels_stay_in_bounds(tmp_path):
    package = Path(fastlle.__file__).parent
    test_files = sorted((Path(__file__).parents[1] / "plain").glob("test_*.py"))
    data_file = tmp_path / "coverage"
    command = [sys.executable, "-m", "coverage", "run", f"--data-file={data_file}"]
    result = subprocess.run(
        [*command, f"--source={package}", "-m", "pytest", "-q", *test_files],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    measurement = coverage.Coverage(data_file)
    measurement.load()
    n_statements = 0
    uncovered = []
    for path in package.rglob("*.py"):
        _, statements, _, missing, _ = measurement.analysis2(str(path))
        kernel_lines = set(get_kernel_line_numbers(path))
        n_statements += len(kernel_lines.intersection(statements))
        uncovered += [f"{path.name}:{line}" for line in missing if line in kernel_lines]
    assert len(uncovered) < 0.05 * n_statements, uncovered
