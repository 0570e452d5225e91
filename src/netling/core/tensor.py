"""The immutable array that remembers how it was computed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netling.core.dtypes import RANK, Array, DType, Shape, as_array
from netling.core.graph import Node
from netling.core.mode import mode
from netling.core.primitive import GradientRule, Primitive
from netling.errors import InputError, TracingError

Operand: TypeAlias = Union["Tensor", ArrayLike]
Axes: TypeAlias = int | Sequence[int] | None
_PLAIN = frozenset({list, tuple, int, float, bool, range})


class Origin(NamedTuple):
    """How a tensor was computed: its inputs, and one rule each that passes a gradient back."""

    rules: Sequence[GradientRule | None]
    inputs: Sequence[Tensor]
    attributes: dict[str, Any]


class Tensor:
    """An array of numbers with NumPy's operators. Make one with `nl.tensor`.

    `data` is a NumPy array, or a graph node while the code is being traced for compilation.
    """

    __slots__ = ("__weakref__", "data", "mask", "origin", "requires_grad", "squashed")

    def __init__(self, data: Array | Node) -> None:
        is_foreign = type(data) in _PLAIN or data.dtype not in RANK
        self.data: Array | Node = as_array(data) if is_foreign else data
        self.requires_grad = False
        self.origin: Origin | None = None
        # After softmax or sigmoid: which of them, and its input, so that losses can start there.
        self.squashed: tuple[str, Tensor] | None = None
        self.mask: Tensor | None = None  # of padded sequences: which steps of each row are real

    def read(self) -> Tensor:
        """The value as of now. Only a variable has more than one."""
        return self

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.data.shape)

    @property
    def size(self) -> int:
        return math.prod(self.data.shape)

    @property
    def grad(self) -> Tensor | None:
        """Gradients are kept for variables only, such as `nl.tensor(x, requires_grad=True)`."""
        return None

    def backward(self, gradient: Operand | None = None) -> None:
        """Add the gradient of this number to `.grad` of every variable that it depends on."""
        autodiff.backward(self.read(), gradient)

    def detach(self) -> Tensor:
        """The same value, treated as a constant by `backward`."""
        return Tensor(self.read().data)

    def numpy(self) -> Array:
        """A copy of the value as a NumPy array."""
        data = self.read().data
        if isinstance(data, Node):
            raise TracingError(
                "This tensor has no value: the code around it is being compiled, so it runs once "
                "with placeholders. To choose between values, write nl.where(condition, a, b) "
                "instead of `if`; use nl functions instead of NumPy's; and return a tensor to "
                "look at it. To step through with real numbers, remove @nl.jit or pass "
                "run_eagerly=True to compile()."
            )
        return np.array(data, order="C")

    def item(self) -> Any:
        """The value of a tensor with one element, as a Python number."""
        if self.size != 1:
            raise InputError(
                f"Expected a single number, but the tensor has shape {self.shape}. "
                "Reduce it first, with .mean(), .any() or the like."
            )
        return self.numpy().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_calls.call(ufunc, method, inputs, options)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def __repr__(self) -> str:
        name, data = type(self).__name__, self.read().data
        if isinstance(data, Node):
            return f"{name}(traced, shape={self.shape}, dtype={self.dtype})"
        return f"{name}({np.array2string(data, separator=', ', prefix=name + '(')})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor that is a single number has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.select(self, key)

    __hash__ = object.__hash__

    # fmt: off
    def __neg__(self) -> Tensor: return maths.negative(self)
    def __pos__(self) -> Tensor: return self.read()
    def __abs__(self) -> Tensor: return maths.absolute(self)
    def __invert__(self) -> Tensor: return maths.invert(self)
    def __add__(self, other: Operand) -> Tensor: return maths.add(self, other)
    def __radd__(self, other: Operand) -> Tensor: return maths.add(other, self)
    def __sub__(self, other: Operand) -> Tensor: return maths.subtract(self, other)
    def __rsub__(self, other: Operand) -> Tensor: return maths.subtract(other, self)
    def __mul__(self, other: Operand) -> Tensor: return maths.multiply(self, other)
    def __rmul__(self, other: Operand) -> Tensor: return maths.multiply(other, self)
    def __truediv__(self, other: Operand) -> Tensor: return maths.divide(self, other)
    def __rtruediv__(self, other: Operand) -> Tensor: return maths.divide(other, self)
    def __floordiv__(self, other: Operand) -> Tensor: return maths.floor_divide(self, other)
    def __rfloordiv__(self, other: Operand) -> Tensor: return maths.floor_divide(other, self)
    def __mod__(self, other: Operand) -> Tensor: return maths.remainder(self, other)
    def __rmod__(self, other: Operand) -> Tensor: return maths.remainder(other, self)
    def __pow__(self, other: Operand) -> Tensor: return maths.power(self, other)
    def __rpow__(self, other: Operand) -> Tensor: return maths.power(other, self)
    def __matmul__(self, other: Operand) -> Tensor: return products.matmul(self, other)
    def __rmatmul__(self, other: Operand) -> Tensor: return products.matmul(other, self)
    def __and__(self, other: Operand) -> Tensor: return maths.bitwise_and(self, other)
    def __rand__(self, other: Operand) -> Tensor: return maths.bitwise_and(other, self)
    def __or__(self, other: Operand) -> Tensor: return maths.bitwise_or(self, other)
    def __ror__(self, other: Operand) -> Tensor: return maths.bitwise_or(other, self)
    def __xor__(self, other: Operand) -> Tensor: return maths.bitwise_xor(self, other)
    def __rxor__(self, other: Operand) -> Tensor: return maths.bitwise_xor(other, self)
    def __lshift__(self, other: Operand) -> Tensor: return maths.left_shift(self, other)
    def __rshift__(self, other: Operand) -> Tensor: return maths.right_shift(self, other)
    def __lt__(self, other: Operand) -> Tensor: return maths.less(self, other)
    def __le__(self, other: Operand) -> Tensor: return maths.less_equal(self, other)
    def __gt__(self, other: Operand) -> Tensor: return maths.less(other, self)
    def __ge__(self, other: Operand) -> Tensor: return maths.less_equal(other, self)
    # fmt: on

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return maths.equal(self, other) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ~maths.equal(self, other) if _is_numeric(other) else NotImplemented

    @property
    def T(self) -> Tensor:  # noqa: N802
        return shapes.transpose(self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return maths.astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Tensor:
        return shapes.reshape(self, -1)

    def squeeze(self, axis: Axes = None) -> Tensor:
        return shapes.squeeze(self, axis)

    def sum(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.mean(self, axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.var(self, axis, keepdims)

    def std(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.std(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.min(self, axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.sum(self != 0, axis, keepdims) > 0

    def all(self, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.sum(self == 0, axis, keepdims) == 0

    def argmax(self, axis: int | None = None, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.argmax(self, axis)

    def argmin(self, axis: int | None = None, **options: Any) -> Tensor:
        _defaults_only(options)
        return reductions.argmin(self, axis)


def _is_numeric(value: object) -> bool:
    return type(value) in _PLAIN or hasattr(value, "__array__")


def _defaults_only(options: dict[str, Any]) -> None:
    """`np.mean(tensor)` and its kin call the tensor's method with options that mean nothing."""
    if given := [name for name, value in options.items() if value not in (None, 0)]:
        raise TypeError(f"Tensors take `axis` and `keepdims` only, but got {given}.")


def apply(primitive: Primitive, *operands: Tensor, **attributes: Any) -> Tensor:
    """Compute a primitive, or record it if an input is traced, and remember how for `backward`."""
    inputs, data = [], []
    traced = needs_gradient = False
    for operand in operands:
        tensor = operand.read()
        inputs.append(tensor)
        data.append(tensor.data)
        traced |= type(tensor.data) is Node
        needs_gradient |= tensor.requires_grad
    if traced:
        result = Tensor(tracing.current().record(primitive, data, attributes))
    else:
        result = Tensor(_evaluate(primitive, data, attributes))
    if needs_gradient and primitive.gradients and mode.recording and result.dtype.kind == "f":
        result.requires_grad = True
        result.origin = Origin(primitive.gradients, inputs, attributes)
    return result


@np.errstate(all="ignore")  # infinities and NaN are values, as they are in compiled code
def _evaluate(primitive: Primitive, arrays: list[Any], attributes: dict[str, Any]) -> Array:
    try:
        return np.asarray(primitive.evaluate(*arrays, **attributes))
    except ValueError:
        primitive.describe(*arrays, **attributes)  # its message says more than NumPy's
        raise


# These modules build tensors, so they load once the class exists.
from netling.core import maths, shapes, reductions, products, indexing  # noqa: E402, I001
from netling.core import autodiff, numpy_calls, tracing  # noqa: E402
