"""Types for hyperparameters. Each names the function by which `Agent` checks a value."""

from functools import partial
from numbers import Real
from typing import Annotated, Any

import numpy as np

from netling.errors import InputError, number, whole_number


def _check_fraction(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, but is {value!r}.")


def _check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, but is {value!r}.")


Count = Annotated[int, whole_number]
OptionalCount = Annotated[int | None, whole_number]
WholeNumber = Annotated[int, partial(whole_number, least=0)]
OptionalWholeNumber = Annotated[int | None, partial(whole_number, least=0)]
NonNegative = Annotated[float, number]
Fraction = Annotated[float, _check_fraction]
OptionalFraction = Annotated[float | None, _check_fraction]
Flag = Annotated[bool, _check_flag]
