"""Integers beyond 32 bits, which tensors can hold only as rounded decimals.

That suits quantities, such as prices, but not ids. So such a tensor is marked, and the operations
for which every digit matters refuse it.
"""

from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT32, LARGEST_EXACT
from netling.core.graph import Node, Primitive
from netling.core.tensor import Companion, Tensor
from netling.errors import InputError

_MARK = Tensor(np.zeros((), FLOAT32))
RENUMBER = (
    "Number them from 0, as in `known, ids = np.unique(ids, return_inverse=True)`, or pass them as "
    "floats if they are quantities."
)
TOO_LARGE = f"Integers that are used as ids must fit in 32 bits, but these are larger. {RENUMBER}"


def mark_rounded(tensor: Tensor) -> None:
    _ROUNDED.attach(tensor, _MARK)


def may_be_large(x: Tensor) -> bool:
    return isinstance(x.data, Node) or bool((abs(x.data) >= LARGEST_EXACT).any())


def _keep(*_: Any, **settings: Any) -> Tensor:
    return _MARK


def _keep_if_large(primitive: Primitive, result: Tensor, *_: Any, **settings: Any) -> Tensor | None:
    """A table may have small integers in its other columns, and those are exact."""
    return _MARK if may_be_large(result) else None


def _refuse(primitive: Primitive, result: Tensor, x: Tensor, *_: Tensor) -> None:
    if _ROUNDED.of(x) is not None or may_be_large(x):
        raise InputError(TOO_LARGE)


def _cast(primitive: Primitive, result: Tensor, x: Tensor, dtype: Any) -> Tensor | None:
    if dtype.kind in "iu":
        raise InputError(TOO_LARGE)
    return _MARK if dtype.kind == "f" else None


def _equal(primitive: Primitive, result: Tensor, a: Tensor, b: Tensor) -> None:
    """Different ids may have been rounded to one number."""
    if a is b or isinstance(a.data, Node) or isinstance(b.data, Node):
        return
    if ((a.data == b.data) & (abs(a.data) >= LARGEST_EXACT)).any():
        raise InputError(TOO_LARGE)


_ROUNDED = Companion(
    "rounded integers",
    {
        **dict.fromkeys(["view", "gather", "concatenate", "where", "multiply"], _keep_if_large),
        **dict.fromkeys(["reduction", "maximum", "minimum"], _keep_if_large),
        **dict.fromkeys(["add", "subtract", "negative", "absolute"], _keep),
        **dict.fromkeys(["remainder", "floor_divide"], _refuse),
        "cast": _cast,
        "equal": _equal,
    },
    crosses_jit=True,
)
