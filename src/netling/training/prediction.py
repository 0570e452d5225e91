"""Running a model over any number of rows with only a few compiled batch sizes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from netling.core.dtypes import Array
from netling.core.tensor import Tensor

if TYPE_CHECKING:
    from netling.training.model import Model

_BATCH_SIZES = (1024, 256, 64, 16, 1)
_LARGEST_BATCH = 2**20  # elements of the input, or of any layer's output


def suitable_batch(model: Model, x: Array) -> int:
    """How many of these rows to run at a time. A convolution can widen a row a hundredfold."""
    model.output_shape_for(x.shape[1:])
    widths = (math.prod(layer.output_shape or ()) for layer in model.walk().values())
    return _batch_size(len(x), max(x[0].size, *widths))


def _batch_size(rows: int, width: int) -> int:
    fitting = (size for size in _BATCH_SIZES if size <= 4 * rows and size * width <= _LARGEST_BATCH)
    return next(fitting, 1)


def in_batches(forward: Callable[[Array], Tensor], x: Array, batch_size: int | None) -> Array:
    """`forward` over all rows. A short last batch is filled up with copies of its last row."""
    size = batch_size or _batch_size(len(x), x[0].size)
    result = None
    for start in range(0, len(x), size):
        batch = x[start : start + size]
        count = len(batch)
        if count < size:
            batch = batch.take(np.arange(size), axis=0, mode="clip")
        outputs = np.asarray(forward(batch).data)
        if result is None:
            result = np.empty((len(x), *outputs.shape[1:]), outputs.dtype)
        result[start : start + count] = outputs[:count]
    assert result is not None
    return result
