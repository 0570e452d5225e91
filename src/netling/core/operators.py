"""The operators and methods of `Tensor`: `a + b` is `add(a, b)`, and `x.sum()` is `sum(x)`.

The class declares them, and importing this module defines them.
"""

from collections.abc import Callable
from typing import Any

from netling.core import autodiff, indexing, maths, numpy_functions, reductions, shapes
from netling.core.dtypes import FLOAT32
from netling.core.matmul import matmul
from netling.core.tensor import PYTHON_VALUES, Axes, Operand, Tensor, override
from netling.core.variable import Variable

Operation = Callable[..., Tensor]


def _swapped(operation: Operation) -> Operation:
    return lambda a, b: operation(b, a)


def _not_equal(a: Operand, b: Operand) -> Tensor:
    return ~maths.equal(a, b)


def _for_numbers_only(comparison: Operation) -> Callable[[Tensor, Any], Any]:
    """So that `tensor == None` is False, and no error."""

    def method(x: Tensor, other: Any) -> Any:
        is_numeric = type(other) in PYTHON_VALUES or hasattr(other, "__array__")
        return comparison(x, other) if is_numeric else NotImplemented

    return method


def _reduction(operation: Operation) -> Operation:
    """`np.mean(tensor)` calls the tensor's method with `dtype=None, out=None`, which are fine."""

    def method(x: Tensor, axis: Axes = None, keepdims: bool = False, **options: Any) -> Tensor:
        if given := [name for name, value in options.items() if value not in (None, 0)]:
            raise TypeError(f"Tensors take `axis` and `keepdims` only, but got {given}.")
        if keepdims:  # `argmax` and `argmin` have no such option
            return operation(x, axis, keepdims=True)
        return operation(x, axis)

    return method


# Each is bound twice: as `__add__` for `tensor + 1`, and as `__radd__` for `1 + tensor`.
_ARITHMETIC: dict[str, Operation] = {
    "add": maths.add,
    "sub": maths.subtract,
    "mul": maths.multiply,
    "truediv": maths.divide,
    "floordiv": maths.floor_divide,
    "mod": maths.remainder,
    "pow": maths.power,
    "matmul": matmul,
    "and": maths.bitwise_and,
    "or": maths.bitwise_or,
    "xor": maths.bitwise_xor,
}

_METHODS: dict[str, Any] = {
    **{f"__{name}__": operation for name, operation in _ARITHMETIC.items()},
    **{f"__r{name}__": _swapped(operation) for name, operation in _ARITHMETIC.items()},
    "__neg__": maths.negative,
    "__abs__": maths.absolute,
    "__invert__": maths.invert,
    "__lshift__": maths.left_shift,
    "__rshift__": maths.right_shift,
    "__lt__": maths.less,
    "__le__": maths.less_equal,
    "__gt__": _swapped(maths.less),
    "__ge__": _swapped(maths.less_equal),
    "__eq__": _for_numbers_only(maths.equal),
    "__ne__": _for_numbers_only(_not_equal),
    "__getitem__": lambda x, key: (override("index", x) or indexing.select)(x, key),
    "__iter__": indexing.rows_of,
    "__array_ufunc__": numpy_functions.array_ufunc,
    "__array_function__": numpy_functions.array_function,
    "backward": autodiff.backward,
    "astype": maths.astype,
    "reshape": lambda x, *shape: shapes.reshape(x, shape[0] if len(shape) == 1 else shape),
    "transpose": lambda x, *axes: shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None),
    "swapaxes": shapes.swapaxes,
    "T": property(shapes.transpose),
    "flatten": lambda x: shapes.reshape(x, -1),
    "ravel": lambda x: shapes.reshape(x, -1),
    "squeeze": shapes.squeeze,
    "sum": _reduction(reductions.sum),
    "mean": _reduction(reductions.mean),
    "var": _reduction(reductions.var),
    "std": _reduction(reductions.std),
    "max": _reduction(reductions.max),
    "min": _reduction(reductions.min),
    "cumsum": _reduction(reductions.cumsum),
    "any": _reduction(reductions.any_true),
    "all": _reduction(reductions.all_true),
    "argmax": _reduction(reductions.argmax),
    "argmin": _reduction(reductions.argmin),
    # For `creation`, which the modules behind these two import.
    "_stack": staticmethod(shapes.stack),
    "_as_variable": lambda x: Variable(x, dtype=x.dtype if x.dtype.kind == "f" else FLOAT32),
}

for _name, _method in _METHODS.items():
    if "<" in getattr(_method, "__qualname__", ""):  # pickle and help() need a real name
        _method.__name__, _method.__qualname__ = _name, f"Tensor.{_name}"
        _method.__module__ = Tensor.__module__
    setattr(Tensor, _name, _method)
