"""The cache key of a kernel: a digest of all the code and constants that it depends on.

The key is computed from loaded objects, not from source files, so an upgrade under a running
process cannot mislabel compiled code. It contains no address and no hash-dependent order.
"""

import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types


def compute_digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def _get_global_names(code: CodeType) -> Iterator[str]:
    """The global and attribute names in `code`, including those in nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _get_global_names(constant)


def _get_referenced_values(namespace: dict[str, Any], names: list[str]) -> Iterator[Any]:
    """The (name, value) pairs that `names` may refer to, directly or as `module.name`."""
    namespaces = [namespace]
    for current in namespaces:
        for name in filter(current.__contains__, names):
            value = current[name]
            yield name, value
            is_own_module = isinstance(value, ModuleType) and value.__name__.startswith("fastlle")
            if is_own_module and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))


def _describe_function(function: FunctionType, visited: dict[Any, int]) -> Any:
    if function in visited:
        return "function", visited[function]
    visited[function] = len(visited)
    names = list(dict.fromkeys(_get_global_names(function.__code__)))
    dependencies = [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        list(_get_referenced_values(function.__globals__, names)),
    ]
    return function.__module__, function.__qualname__, describe_value(dependencies, visited)


def _describe_code(code: CodeType, visited: dict[Any, int]) -> Any:
    """Omits line numbers, the docstring and the names of local variables."""
    constants = code.co_consts[bool(code.co_flags & inspect.CO_HAS_DOCSTRING) :]
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    bytecode = code.co_code, code.co_exceptiontable, code.co_names
    return bytecode, parameters, describe_value(constants, visited)


def describe_value(value: Any, visited: dict[Any, int]) -> Any:
    """What compiled code takes from `value`, as nested literals with a reproducible `repr`.

    Functions are followed through their globals, closures and defaults. `visited` starts empty.
    """
    match value:
        case None | int() | float() | complex() | str() | bytes() | slice():
            return value
        case np.ndarray() | np.generic():
            return str(value.dtype), value.shape, value.tobytes()
        case tuple() | list():
            items = [describe_value(item, visited) for item in value]
            return getattr(value, "_fields", None), items
        case set() | frozenset():
            return sorted(map(repr, value))
        case dict():
            return describe_value(list(value.items()), visited)
        case CodeType():
            return _describe_code(value, visited)
        case ModuleType():
            return value.__name__
        case np.dtype() | types.Type() | ir.Type():
            return str(value)
        case type():
            fields = [getattr(value, name, None) for name in ("_fields", "_field_defaults")]
            return value.__module__, value.__qualname__, describe_value(fields, visited)
        case object(py_func=function, targetoptions=options):  # decorated with numba.njit
            return describe_value([function, options], visited)
        case object(__wrapped__=wrapped):  # an intrinsic, or any decorated function
            return describe_value(wrapped, visited)
        case FunctionType():
            return _describe_function(value, visited)
    return type(value).__qualname__, getattr(value, "__name__", None)  # such as a ufunc
