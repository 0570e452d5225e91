"""The immutable array that remembers how it was computed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, Union, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netling.core.dtypes import RANK, Array, DType, Shape, as_array, without_warnings
from netling.core.graph import GradientRule, Node, Primitive
from netling.core.mode import keeps_history, mode
from netling.core.recent import RecentTensors
from netling.errors import InputError, TracingError

Operand: TypeAlias = Union["Tensor", ArrayLike]
Axes: TypeAlias = int | Sequence[int] | None
PYTHON_VALUES = frozenset({list, tuple, int, float, bool, range})  # that can become a tensor
LEAKED_PLACEHOLDER = (
    "This tensor is a placeholder left over from compiling a function, and has no value. Return "
    "it from that function, or assign it to an nl.Variable, instead of storing it elsewhere."
)


class Origin(NamedTuple):
    """How a tensor was computed: its inputs, and one rule each that passes a gradient back."""

    rules: Sequence[GradientRule | None]
    inputs: Sequence[Tensor]
    attributes: dict[str, Any]
    blocks: tuple[object, ...] = ()  # of `no_grad`, outside which the tensor is a constant
    is_kept: bool = False  # whether `nl.grad` has needed it, so that it is never forgotten


FORGOTTEN = Origin((), (), {})
_recent = RecentTensors()
clock = itertools.count()


class Tensor:
    """An array of numbers with NumPy's operators. Make one with `nl.tensor`.

    `data` is a NumPy array, or a graph node while the code is being traced for compilation.
    """

    __slots__ = ("__weakref__", "companions", "created", "data", "origin", "requires_grad")

    def __init__(self, data: Array | Node, *, copy: bool = True) -> None:
        if copy and isinstance(data, np.ndarray):  # its owner may go on to change it
            data = data.copy("K")
        is_foreign = type(data) in PYTHON_VALUES or data.dtype not in RANK
        self.data: Array | Node = as_array(data) if is_foreign else data
        self.requires_grad = False  # whether it depends on a trainable variable
        self.created = next(clock)
        self.origin: Origin | None = None
        self.companions: dict[Companion, Tensor] = {}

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

    def detach(self) -> Tensor:
        """The same value, treated as a constant by `backward`."""
        result = wrap(self.read().data)
        if self.companions:
            result.companions = {k: v for k, v in self.companions.items() if k.survives_detach}
        return result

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

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        """As in NumPy, one integer can index a list: `names[scores.argmax()]`."""
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("Only a tensor that is a single integer can be a list's index.")
        return int(self)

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

    def __pos__(self) -> Tensor:
        return self.read()

    def __getstate__(self) -> Any:
        attributes, slots = cast(Any, super().__getstate__())
        return attributes, slots if self.requires_grad else slots | {"origin": None}

    def __setstate__(self, state: Any) -> None:
        for name, value in ((state[0] or {}) | state[1] | {"created": next(clock)}).items():
            setattr(self, name, value)

    __hash__ = object.__hash__

    # The rest are operations, which themselves build tensors. So that imports point one way,
    # `core/operators.py` defines them. Type checkers get each signature here, and who shares it.
    if TYPE_CHECKING:

        def backward(self, gradient: Operand | None = None) -> None: ...
        def astype(self, dtype: DTypeLike) -> Tensor: ...
        def reshape(self, *shape: Any) -> Tensor: ...
        def transpose(self, *axes: Any) -> Tensor: ...
        def swapaxes(self, axis1: int, axis2: int) -> Tensor: ...
        def cumsum(self, axis: int | None = None) -> Tensor: ...
        def flatten(self) -> Tensor: ...
        def squeeze(self, axis: Axes = None) -> Tensor: ...
        def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor: ...
        def argmax(self, axis: int | None = None) -> Tensor: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Operand) -> Tensor: ...
        def __eq__(self, other: Any) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: Any) -> Tensor: ...  # type: ignore[override]
        def _as_variable(self) -> Tensor: ...

        T: Tensor
        _stack: ClassVar[staticmethod[[Sequence[Operand]], Tensor]]
        mean = var = std = max = min = any = all = sum
        argmin = argmax
        __abs__ = __invert__ = __neg__
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __rpow__ = __rmatmul__ = __rand__ = __ror__ = __rxor__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__


CompanionRule: TypeAlias = Callable[..., Tensor | None]
_COMPANIONS: dict[str, Companion] = {}
STARTED_BY: dict[str, Companion] = {}


@dataclass(frozen=True, eq=False)
class Companion:
    """A kind of tensor that travels with another one, for a package above this one to define.

    An operation drops its inputs' companions, unless `rules` has an entry for the primitive's name
    or else its kind. `rule(primitive, result, *inputs, **attributes)` then returns the result's
    companion, or None. With `crosses_jit`, it also enters and leaves functions under `nl.jit`.
    The rule for the primitive named by `starts_at` runs even if no input has the companion, except
    in a backward pass and within netling's own activations.

    A companion that changes results has `overrides`, which run in place of the usual code: "apply"
    for that function, "index" for `x[key]`, "count" for the number of elements in a mean, and
    "einsum", "take_along_axis" and "padded_axes" for the functions of those names.
    """

    name: str
    rules: Mapping[str, CompanionRule] = field(default_factory=dict)
    crosses_jit: bool = False
    survives_detach: bool = False
    starts_at: str | None = None
    overrides: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _COMPANIONS[self.name] = self
        if self.starts_at:
            STARTED_BY[self.starts_at] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _companion_named, (self.name,)  # a copy of a tensor has the same kinds

    def of(self, tensor: Tensor) -> Tensor | None:
        return tensor.companions.get(self)

    def attach(self, tensor: Tensor, value: Tensor | None) -> None:
        """Give the tensor this companion. None takes it away."""
        companions = tensor.companions = tensor.companions.copy()  # `copy.copy` may share it
        if value is None:
            companions.pop(self, None)
        else:
            companions[self] = value


def _companion_named(name: str) -> Companion:
    return _COMPANIONS[name]


def override(name: str, *tensors: Tensor) -> Callable[..., Tensor] | None:
    """What a companion of a tensor runs in place of the named function, if any does."""
    for tensor in tensors:
        for kind in tensor.companions:
            if name in kind.overrides:
                return kind.overrides[name]
    return None


def apply(primitive: Primitive, *operands: Tensor, **attributes: Any) -> Tensor:
    """Compute a primitive, or record it if an input is traced, and remember how for `backward`."""
    inputs, data = [], []
    traced = False
    companions = None
    for operand in operands:
        tensor = operand if type(operand) is Tensor else operand.read()
        inputs.append(tensor)
        data.append(value := tensor.data)
        if type(value) is Node:
            traced = True
        if operand.companions:
            if instead := override("apply", operand):
                return instead(primitive, *operands, **attributes)
            companions = companions | operand.companions if companions else operand.companions
    if not traced:
        try:
            array = without_warnings().run(primitive.evaluate, *data, **attributes)
        except ValueError:
            primitive.describe(*data, **attributes)  # its message says more than NumPy's
            raise
        result = wrap(array)
    elif (trace := mode.trace) is not None:
        result = wrap(trace.record(primitive, data, attributes))
    else:
        raise TracingError(LEAKED_PLACEHOLDER)
    if primitive.gradients and keeps_history():
        remember(result, primitive.gradients, inputs, attributes)
    if primitive.name in STARTED_BY and mode.history is not False:
        companions = (companions or {}) | {STARTED_BY[primitive.name]: result}
    if companions:
        for kind in companions:
            if rule := kind.rules.get(primitive.name) or kind.rules.get(primitive.kind):
                kind.attach(result, rule(primitive, result, *inputs, **attributes))
    return result


def wrap(data: Any) -> Tensor:
    """`Tensor(data)` without the checks or the copy, for what a tensor or a primitive gave."""
    result = object.__new__(Tensor)
    result.data = data if type(data) is np.ndarray or type(data) is Node else np.asarray(data)
    result.requires_grad = False
    result.created = next(clock)
    result.origin = None
    result.companions = {}
    return result


def remember(
    result: Tensor,
    rules: Sequence[GradientRule | None],
    inputs: Sequence[Tensor],
    attributes: dict[str, Any],
) -> None:
    """Give a new tensor its origin, if it is decimals and gradients are being recorded."""
    if result.data.dtype.kind != "f":
        return
    if mode.recording:
        result.origin = Origin(rules, inputs, attributes)
        for each in inputs:
            if each.requires_grad:
                result.requires_grad = True
                return
    elif keeps_history():
        result.origin = Origin(rules, inputs, attributes, mode.blocks)
    else:
        return
    if type(result.data) is not Node:
        size = 0
        for each in inputs:
            size += getattr(each.data, "nbytes", 0)
        for old in _recent.add(result, size):
            if not old.origin.is_kept:
                old.origin = FORGOTTEN
