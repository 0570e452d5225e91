"""Running a model over any number of rows with two compiled programs: for one row, and for many."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netling.backends.jit import CompiledCall
from netling.core.dtypes import FLOAT32, INT32, Array, Shape
from netling.core.free_memory import require_memory
from netling.core.indexing import check_range
from netling.core.maths import isfinite
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.errors import InputError, OutOfRangeError

if TYPE_CHECKING:
    from netling.training.model import Model

_FEW_ROWS = 4  # so many are quicker one by one than in a batch that is filled up
_LARGEST_BATCH = 2**23  # elements of the input, or of any layer's output
_ENOUGH_WORK = 2**21  # multiplications, beside which a call costs nothing


def infer(model: Model, x: Tensor) -> Tensor:
    with no_grad():
        outputs = model(x.astype(FLOAT32), training=False)
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != x.shape[:1]:
        raise InputError(
            f"predict needs forward() to return one tensor with {len(x)} rows for as many input "
            f"rows, but it returned {outputs!r:.80}. Call the model itself to get anything else."
        )
    return outputs


def _infer_finite(model: Model, x: Tensor) -> Tensor:
    check_range((~isfinite(x)).astype(INT32), 1, "x has NaN or infinity.")
    return infer(model, x)


def suitable_batch(model: Model, x: Array, any_rows: bool = False) -> int:
    """How many rows to run at a time, for `x` or for any number of rows like it."""
    model.output_shape_for(x.shape[1:])
    layers = model.walk().values()  # a convolution can widen a row a hundredfold
    width = max(x[0].size, *(math.prod(layer.output_shape or ()) for layer in layers))
    usual = min(max(_ENOUGH_WORK // (model.count_params() or 1), 64), 256)
    size = min(usual, _LARGEST_BATCH // width, usual if any_rows else 2 * len(x) - 1)
    return 1 << max(size, 1).bit_length() - 1


class _Programs(NamedTuple):
    shape: Shape  # of a batch of one row
    size: int
    one: CompiledCall
    many: CompiledCall


class Prediction:
    """A model keeps it between calls of `predict`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._many, self._one = model.compiled(infer), model.compiled(_infer_finite)
        self._ready: _Programs | None = None

    def of_one_row(self, x: Array) -> Array | None:
        """The shortest way, for a row like the last. None leaves it to the way that explains."""
        ready = self._ready
        if ready is None or x.shape != ready.shape or x.dtype is not FLOAT32:
            return None
        try:
            return _run(ready.one, np.ascontiguousarray(x)) if ready.one.guard.holds() else None
        except OutOfRangeError:
            return None

    def of_rows(self, x: Array, batch_size: int | None) -> Array:
        if batch_size or self.model.run_eagerly:
            size = batch_size or suitable_batch(self.model, x)
            return _in_batches(lambda rows: np.asarray(self._many(self.model, rows).data), x, size)
        _, size, one, many = self._programs_for(x)
        whole = len(x) if len(x) % size > _FEW_ROWS else len(x) - len(x) % size
        results = [_in_batches(partial(_run, many), x[:whole], size)] if whole else []
        results += [_run(one, row[None].astype(FLOAT32)) for row in x[whole:]]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def _programs_for(self, x: Array) -> _Programs:
        """Both are compiled at once, so that no later number of rows has to wait for one."""
        ready = self._ready
        if ready is None or ready.shape[1:] != x.shape[1:] or not ready.one.guard.holds():
            size = suitable_batch(self.model, x, any_rows=True)
            rows = x.take(np.arange(size), axis=0, mode="wrap").astype(FLOAT32)
            one = self._one.prepare(self.model, rows[:1])
            many = self._many.prepare(self.model, rows) if size > 1 else one
            ready = self._ready = _Programs(rows[:1].shape, size, one, many)
        return ready


def _run(call: CompiledCall, rows: Array) -> Array:
    with call.lock:
        result = call.runner([rows])[0]
    return result if result.base is None else result.copy()  # a device's memory is read-only


def _in_batches(forward: Callable[[Array], Array], x: Array, size: int) -> Array:
    """A short last batch is filled up with copies of its last row."""
    result = None
    for start in range(0, len(x), size):
        batch = x[start : start + size].astype(FLOAT32, copy=False)
        count = len(batch)
        outputs = forward(batch if count == size else batch.take(np.arange(size), 0, mode="clip"))
        if result is None:
            what = f"The result for {len(x):,} rows"
            require_memory(len(x) * outputs[:1].nbytes, what, "Predict a part at a time.")
            result = np.empty((len(x), *outputs.shape[1:]), outputs.dtype)
        result[start : start + count] = outputs[:count]
    assert result is not None
    return result
