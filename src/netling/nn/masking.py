"""Sequences of different lengths are padded to one. A mask says which steps are real.

It travels with the tensor from layer to layer, and recurrent layers, global pooling, losses and
metrics leave out the other steps. Users know it as `tensor.mask`, which this module provides.
"""

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32
from netling.core.maths import maximum, where
from netling.core.tensor import Companion, Operand, Tensor

_MASK = Companion("mask", crosses_jit=True)


def mask_of(x: Tensor) -> Tensor | None:
    """Which steps are real, as booleans of shape (rows, steps). None if nothing is padding."""
    return _MASK.of(x)


def set_mask(x: Tensor, mask: Operand | None) -> None:
    _MASK.attach(x, None if mask is None else as_tensor(mask))


Tensor.mask = property(mask_of, set_mask)  # type: ignore[attr-defined]


def pass_on(source: object, result: Tensor) -> None:
    """A layer's result has its input's mask for as long as it has the same steps."""
    mask = mask_of(source) if isinstance(source, Tensor) else None
    if mask is not None and mask_of(result) is None and result.shape[:-1][:2] == mask.shape:
        set_mask(result, mask)


def filled(x: Tensor, mask: Tensor | None, fill_value: float = 0) -> Tensor:
    """`x` with `fill_value` at each step of padding."""
    return x if mask is None else where(_expanded(mask, x), x, fill_value)


def reweighted(x: Tensor, mask: Tensor | None) -> Tensor:
    """Values whose mean over all of a row's steps is that of `x` over the real ones."""
    if mask is None or x.shape[:2] != mask.shape:
        return x
    share = mask.shape[1] / maximum(mask.astype(FLOAT32).sum(1), 1)
    return filled(x, mask) * _expanded(share, x)


def _expanded(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(*values.shape, *[1] * (x.ndim - values.ndim))
