"""Values that depend on a trainable variable in a way that `backward` cannot follow.

Looking at such a value is harmless, so nothing is refused until it turns up in a loss.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.core.graph import Node
from netling.core.tensor import Tensor


class DeadEnd(Tensor):
    """A tensor that cannot pass a gradient on. If one arrives, `backward` raises with `advice`."""

    __slots__ = ("advice",)

    def __init__(self, data: Array | Node, advice: str) -> None:
        super().__init__(data, copy=False)
        self.requires_grad, self.advice = True, advice

    def __reduce__(self) -> tuple[Any, ...]:
        return DeadEnd, (self.data, self.advice)

    def __repr__(self) -> str:
        return repr(self.detach())


# Small changes to the input do not change these functions' results, so they lose no gradient.
_FLAT = frozenset(
    {"around", "ceil", "fix", "floor", "floor_divide", "heaviside", "rint", "round", "sign"}
    | {"trunc", "empty_like", "full_like", "ones_like", "zeros_like"}
)


class UntrackedArray(np.ndarray[Any, Any]):
    """What NumPy computed from a tensor that needs a gradient, and all that follows from that."""

    source: str  # the NumPy function at which the gradient was lost

    @property
    def advice(self) -> str:
        return (
            f"The loss uses a result of np.{self.source}, which cannot pass a gradient on. Write "
            "it with nl's functions, or give it tensor.numpy() if it is meant as a constant."
        )

    def argsort(self, *arguments: Any, **named: Any) -> Any:  # positions have no gradient
        return np.asarray(self).argsort(*arguments, **named)

    def __array_finalize__(self, parent: Any) -> None:
        self.source = getattr(parent, "source", "ndarray")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        if any(isinstance(each, Tensor) for each in inputs):
            return NotImplemented  # the tensor is asked next
        if named.get("out", [None])[0] is self and not self.ndim:
            del named["out"]  # `total += 1` makes a new number
        source = ufunc.__name__ if ufunc.__name__ in _FLAT else self.source
        return call_untracked(getattr(ufunc, method), inputs, named, source)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        if any(issubclass(each, Tensor) for each in types):
            return NotImplemented
        return call_untracked(function, arguments, named, self.source)

    def __getitem__(self, key: Any) -> Any:
        return untracked(np.asarray(self)[key], self.source)

    def __repr__(self) -> str:
        return repr(np.asarray(self)[()])


@Real.register
class _UntrackedNumber(UntrackedArray):
    """An array without axes, in place of NumPy's scalar, which could not stay marked."""

    def __round__(self, digits: int | None = None) -> Any:
        return round(np.asarray(self)[()], digits)  # type: ignore[call-overload]

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(np.asarray(self)[()])


def untracked(result: Any, source: str) -> Any:
    """A NumPy function's result, with its decimals marked as having lost a gradient."""
    if isinstance(result, list | tuple):
        items = [untracked(each, source) for each in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    is_array = type(result) is np.ndarray or isinstance(result, np.generic)
    if not is_array or result.dtype.kind not in "fc" or source in _FLAT:
        return result
    marked = np.asarray(result).view(UntrackedArray if result.ndim else _UntrackedNumber)
    marked.source = source
    return marked


def call_untracked(function: Callable[..., Any], arguments: Any, named: Any, source: str) -> Any:
    """Call a NumPy function on plain arrays, and mark what it returns."""
    result = function(*_plain(arguments), **{name: _plain(each) for name, each in named.items()})
    return result if function.__name__ in _FLAT else untracked(result, source)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return np.asarray(value) if isinstance(value, Tensor | UntrackedArray) else value
