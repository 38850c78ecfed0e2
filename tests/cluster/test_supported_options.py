"""An MPI fit refuses the options that it does not list. Run with `make test-mpi`."""

import re
from dataclasses import dataclass, fields

import pytest

from fastlle.cluster.supported_options import SUPPORTED_OPTIONS, check_supported_options
from fastlle.errors import InputError
from fastlle.options import Options


@dataclass(frozen=True)
class ExtendedOptions(Options):
    new_option: int = 3

    def __post_init__(self):
        """Skip the validation, which has no rule for `new_option`."""


def test_new_option_is_refused_unless_at_its_default():
    check_supported_options(ExtendedOptions())
    with pytest.raises(InputError, match="new_option=4 is not supported under MPI: it must be 3"):
        check_supported_options(ExtendedOptions(new_option=4))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("metric", "manhattan"),
        ("metric_params", {"p": 3}),
        ("min_separation", 2),
        ("radius", 0.5),
        ("symmetric", True),
        ("n_landmarks", 100),
        ("eigen_solver", "dense"),
    ],
)
def test_unsupported_value_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=re.escape(f"{name}={value!r} is not supported")):
        check_supported_options(Options(**{name: value}))


def test_listed_options_and_values_exist():
    assert set(SUPPORTED_OPTIONS) <= {option.name for option in fields(Options)}
    for name, values in SUPPORTED_OPTIONS.items():
        for value in values or ():
            check_supported_options(Options(reg=1e-3, **{name: value}))
