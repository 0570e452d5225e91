"""Where a model's data comes in."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netling.core.dtypes import BOOL, FLOAT32, INT32, DType
from netling.core.tensor import Tensor
from netling.errors import InputError, whole_number
from netling.nn.layer import Layer
from netling.nn.symbolic import Example, FreeShape, Size, Symbol

_TYPES = {"f": FLOAT32, "i": INT32, "u": INT32, "b": BOOL}  # by NumPy's kind


class Input(Layer, Symbol):
    """Declares the shape of one row, with None for an axis of any length.

    First in a Sequential, it makes that build at once and check its data. It is also the symbolic
    tensor from which a functional model starts. With a `dtype`, the data is converted to that.
    """

    _only_computes = True

    def __init__(
        self,
        shape: int | Sequence[int | None],
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.row_shape: FreeShape = tuple(
            None if n is None else whole_number("Each length in an Input's shape", n)
            for n in (shape if isinstance(shape, Sequence) else [shape])
        )
        self.given_dtype = None if dtype is None else _tensor_type(dtype).name

    @property
    def shape(self) -> FreeShape:
        return None, *self.row_shape

    @property
    def dtype(self) -> DType:
        return np.dtype(self.given_dtype or FLOAT32)

    def example(self, size: Size) -> Example:
        return Example((size.rows, *(n or size.length for n in self.row_shape)), self.dtype)

    def _symbols(self) -> tuple[Any, Any]:
        return self, self

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise InputError("An Input describes one array. For several inputs, leave it out.")
        if self._fits(x.shape[1:]):
            is_converted = self.given_dtype and x.dtype.kind != self.dtype.kind
            return x.astype(self.dtype) if is_converted else x
        if self._fits(x.shape):
            advice = "For a single row, pass x[None]."
        elif math.prod(x.shape[1:]) == math.prod(n or 0 for n in self.row_shape):
            advice = f"Pass x.reshape{(-1, *self.row_shape)}, or change the Input."
        else:
            advice = "Pass one example in each row, or change the Input."
        expected = ", ".join(map(str, self.row_shape))
        got = ", ".join(map(str, x.shape[1:]))
        subject = f"The input {self.name!r}" if self.name else "The model"
        raise InputError(
            f"{subject} expects shape (rows, {expected}), but got (rows, {got}). {advice}"
        )

    def _fits(self, shape: Sequence[int]) -> bool:
        pairs = zip(self.row_shape, shape, strict=True)
        return len(shape) == len(self.row_shape) and all(a in (None, b) for a, b in pairs)

    def __repr__(self) -> str:
        return f"Input({self.row_shape})"


def _tensor_type(dtype: Any) -> DType:
    try:
        return _TYPES[np.dtype(dtype).kind]
    except (TypeError, KeyError):
        raise InputError(
            f"An Input's dtype must be 'float32', 'int32' or 'bool', but is {dtype!r}. Turn text "
            "into numbers before the model."
        ) from None
