"""The package's structure, its docstrings, and the contributor docs' examples."""

import ast
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastlle
from fastlle import gallery
from helpers.shapes import run_python

PACKAGE_DIRECTORY = Path(fastlle.__file__).parent


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in PACKAGE_DIRECTORY.rglob("*.py")}


def walk_syntax_tree(module):
    return ast.walk(ast.parse(MODULE_PATHS[module].read_text()))


def iterate_imports(module):
    for node in walk_syntax_tree(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULE_PATHS else node.module


def test_imports_have_no_cycles():
    imports = {module: set(iterate_imports(module)) for module in MODULE_PATHS}
    assert set(TopologicalSorter(imports).static_order()) >= set(MODULE_PATHS)


def test_only_numbas_public_modules_are_imported():
    imports = {name for module in MODULE_PATHS for name in iterate_imports(module)}
    assert {name for name in imports if name.startswith("numba")} == {"numba", "numba.extending"}


def test_top_level_has_few_modules():
    assert len(list(PACKAGE_DIRECTORY.glob("*.py"))) <= 10


def test_library_code_never_prints():
    print_calls = [
        f"{module}:{node.lineno}"
        for module in MODULE_PATHS
        if not module.startswith("fastlle.cli")
        for node in walk_syntax_tree(module)
        if isinstance(node, ast.Name) and node.id == "print"
    ]
    assert print_calls == []


def iterate_public_callables():
    for member in (getattr(fastlle, name) for name in fastlle.__all__):
        if not (isinstance(member, type) and issubclass(member, Exception)):
            yield member
        if isinstance(member, type):
            for name, attribute in vars(member).items():
                if not name.startswith("_") and inspect.isfunction(attribute):
                    yield inspect.unwrap(attribute)
    yield from (getattr(fastlle.tl, name) for name in fastlle.tl.__all__)
    yield from (gallery.swiss_roll, gallery.curved_box, gallery.recovery)


@pytest.mark.parametrize(
    "member", list(iterate_public_callables()), ids=lambda member: member.__qualname__
)
def test_docstring_has_every_parameter_and_an_example(member):
    docstring = inspect.getdoc(member)
    parameters = set(inspect.signature(member).parameters) - {"self"}
    assert "Parameters\n---" in docstring
    assert "Examples\n---" in docstring
    if "**options" in docstring:
        assert {"n_jobs", "metric"} <= parameters
        parameters -= set(fastlle.LocallyLinearEmbedding().get_params())
    assert [name for name in parameters if name not in docstring] == []


# The registries are extended before `fastlle.options` reads them, as an edit of their files would.
REGISTER_AND_FIT = """
from fastlle.alignment.registry import METHODS, Method
from fastlle.neighbors.registry import ALGORITHMS, SEARCHES, SearchEntry

METHODS["means"] = Method(builder="means:build_mean_matrix", min_neighbors=lambda d: 2)
SEARCHES.append(SearchEntry(factory="every_pair:EveryPairIndex", algorithms=("every_pair",)))
ALGORITHMS.append("every_pair")

from fastlle import LocallyLinearEmbedding
from fastlle.gallery import recovery, swiss_roll

X, true_coordinates = swiss_roll(3000, 0.1)
model = LocallyLinearEmbedding(method="means", neighbors_algorithm="every_pair").fit(X)
print(model.report_.search, recovery(model.embedding_, true_coordinates).min() > 0.95)
"""


def test_documented_method_and_search_examples_work(tmp_path):
    page = (PACKAGE_DIRECTORY.parent / "docs" / "internals.md").read_text()
    code_blocks = [block.split("```")[0] for block in page.split("```python\n")[1:]]
    for module, code in zip(("means", "every_pair"), code_blocks, strict=True):
        (tmp_path / f"{module}.py").write_text(code)
    assert run_python(REGISTER_AND_FIT, cwd=tmp_path).stdout == "every_pair True\n"
