"""Running a model over any number of rows with three programs: for one row, for some, and for many.

That splits and pads batches, so a model that mixes rows is compiled for the rows that it is given.
A few rows of an unusual shape, such as a text that grows by a token, are not worth compiling for.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netling.backends.jit import CompiledCall, Jitted
from netling.core.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    LARGEST_EXACT,
    UINT8,
    Array,
    DType,
    Shape,
    as_array,
    without_warnings,
)
from netling.core.free_memory import require_memory
from netling.core.indexing import check_range
from netling.core.maths import isfinite
from netling.core.mode import no_grad
from netling.core.pytree import (
    BRANCHES,
    Tree,
    leaves,
    leaves_by_path,
    lists_as_tuples,
    map_leaves,
    subscripted,
    with_leaves,
)
from netling.core.tensor import Tensor
from netling.data.arrays import count_rows, largest_magnitude, row_size, take_rows
from netling.data.batches import for_compiled_code, for_forward
from netling.errors import InputError, OutOfRangeError, TooLargeError
from netling.hashing import checksum
from netling.nn.layer import keeps_float64
from netling.training.base import BaseModel
from netling.training.some_rows import NOT_FINITE, SomeRows

_FEW_ROWS = 4  # so many are quicker one by one than in a batch that is filled up
_USUAL_BATCH = 64  # rows at least, unless they are too large for that
_LARGEST_BATCH = 2**23  # elements of the input, or of any layer's output
_ENOUGH_WORK = 2**21  # multiplications, beside which a call costs nothing
_EAGER_CALLS = 64  # for one shape; they take about as long as compiling for it does
_EAGER_SHAPES = 4096
_EAGER_ROW_SIZE = 2048  # elements
_Batch = tuple[int, int, Callable[[Tree], list[Array]]]  # first row, size, and what computes it


def infer(model: BaseModel, x: Tree) -> Tree:
    """The model's outputs as in `predict`, as tensors."""
    x, rows = for_forward(x), count_rows(x)
    with no_grad():
        outputs = lists_as_tuples(model(x, training=False))
    for path, output in (leaves_by_path(outputs) or {(): outputs}).items():
        if not isinstance(output, Tensor) or output.shape[:1] != (rows,):
            place = subscripted(" as ", path) if path else ""
            raise InputError(
                f"predict needs forward() to return tensors with {rows} rows for as many input "
                f"rows, but it returned {output!r:.80}{place}. Call the model itself to get "
                "anything else."
            )
    return outputs


def _flat_outputs(model: BaseModel, x: Tree) -> list[Tensor]:
    """The outputs in a list, without their padding masks."""
    return [Tensor(output.read().data, copy=False) for output in leaves(infer(model, x))]


def _flat_outputs_if_finite(model: BaseModel, x: Tree) -> list[Tensor]:
    if isinstance(x, Tensor) and x.dtype == FLOAT32:
        check_range((~isfinite(x)).astype(INT32), 1, NOT_FINITE)
    return _flat_outputs(model, x)


def suitable_batch(model: BaseModel, x: Tree, any_rows: bool = False) -> int:
    """How many rows to run at a time, for `x` or for any number of rows like it."""
    if not isinstance(x, BRANCHES):
        model.output_shape_for(x.shape[1:])
    usual = min(max(_ENOUGH_WORK // (model.count_params() or 1), _USUAL_BATCH), 256)
    size = min(
        usual, _LARGEST_BATCH // _widest_row(model, x), usual if any_rows else 2 * count_rows(x) - 1
    )
    return 1 << max(size, 1).bit_length() - 1


def _widest_row(model: BaseModel, x: Tree) -> int:
    layers = model.walk().values()  # a convolution can widen a row a hundredfold
    return max(row_size(x), *(math.prod(layer.output_row_shape or ()) for layer in layers))


@contextmanager
def all_at_once(rows: int) -> Iterator[None]:
    """Explain why so many rows were run together, if they turn out not to fit."""
    try:
        yield
    except TooLargeError as error:
        raise TooLargeError(
            f"forward() seems to look across rows, so it was given all {rows:,} at once, but they "
            "do not fit in memory. Pass a batch_size if each batch may be computed by itself, or "
            "compute each row's result from that row alone."
        ) from error


class _Programs(NamedTuple):
    key: Any  # the shapes and types of the inputs that they are for
    one_row: Shape | None  # the shape of that, if one array that float32 can hold gives one array
    dtype: DType  # in which they take that array
    integers: set[DType]  # the types of the users' integers that have been converted to it
    size: int
    one: CompiledCall
    many: CompiledCall
    are_alike: bool  # False if the code treats a single row differently
    some: SomeRows | None

    def converted(self, x: Array) -> Array | None:
        """`x` for the programs, which refuse NaN themselves. None if it is meant for others."""
        assert self.one_row is not None
        if not x.ndim or x.shape[1:] != self.one_row[1:] or not 0 < x.size <= _LARGEST_BATCH:
            return None
        if x.dtype in self.integers:
            is_exact = x.itemsize <= 2 or largest_magnitude(x) <= LARGEST_EXACT
            return x.astype(self.dtype) if is_exact else None
        if self.dtype is not FLOAT32 or x.dtype not in (FLOAT32, FLOAT64):
            return None
        return x if x.dtype is FLOAT32 else without_warnings().run(x.astype, FLOAT32)

    @property
    def most_singly(self) -> int:
        """So many rows are quicker one by one. A large one makes good use of the CPU by itself."""
        few = _FEW_ROWS if self.size >= _USUAL_BATCH else max(self.size * 3 // 4, _FEW_ROWS)
        return few if self.are_alike else 0

    @property
    def most_below_a_batch(self) -> int:
        return self.size * 3 // 4 if self.some else self.most_singly

    def of_array(self, x: Array) -> Array:
        """The one result for a converted, contiguous array, from the programs of `batches`."""
        count = len(x)
        if count <= self.most_below_a_batch:
            if self.some:
                return self.some(x)
            return np.concatenate([self.one.runner([x[n : n + 1]])[0] for n in range(count)])
        if count <= self.size:
            return self.many.runner([_filled_up(x, self.size)])[0][:count].copy()
        if count <= 2 * self.size:  # joining two costs less than planning them
            return np.concatenate([self.of_array(x[: self.size]), self.of_array(x[self.size :])])
        return _in_batches(x, self.batches(count))[0]

    def batches(self, count: int) -> list[_Batch]:
        size, run_one, run_many = self.size, partial(_run, self.one), partial(_run, self.many)
        rest = count % size
        if rest > self.most_below_a_batch and count > 1:
            rest = 0  # the last batch is filled up
        batches: list[_Batch] = [(start, size, run_many) for start in range(0, count - rest, size)]
        if (some := self.some) and rest > 1:
            return [*batches, (count - rest, rest, lambda x: [some(x)])]
        return batches + [(row, 1, run_one) for row in range(count - rest, count)]


class Prediction:
    """A model keeps it between calls of `predict`."""

    def __init__(self, model: BaseModel) -> None:
        self.model, self._lock = model, model._locks.use
        self._unchecked = model.compiled(_flat_outputs)
        self._checked = model.compiled(_flat_outputs_if_finite)
        self._ready: _Programs | None = None
        self._eager = Jitted(_flat_outputs, "cpu", eager=True)
        # By shape, the checksums of the inputs that are computed eagerly. They always will be, as
        # compiled code rounds differently.
        self._eager_inputs: dict[Hashable, set[int]] = {}
        self._first_shapes: Hashable = None

    @property
    def takes_one_array(self) -> bool:
        return self._ready is not None and self._ready.one_row is not None

    def of_array(self, x: Array) -> Array | None:
        """The shortest way, for an array like the last. None leaves it to the way that explains."""
        ready = self._ready
        if ready is None or ready.one_row is None:
            return None
        if x.shape != ready.one_row or x.dtype is not FLOAT32 or ready.dtype is not FLOAT32:
            if (converted := ready.converted(x)) is None:
                return None
            x = converted
        if not ready.one.guard.holds():
            return None
        try:
            with self._lock:
                if len(x) > 1:
                    return ready.of_array(np.ascontiguousarray(x))
                result = ready.one.runner([np.ascontiguousarray(x)])[0]
        except OutOfRangeError:
            return None
        return result if result.base is None else result.copy()  # a device's memory is read-only

    def of_rows(self, x: Tree, outputs: Tree, batch_size: int | None, given: Any) -> Tree:
        """The results for `x`, which is what `given` was converted to, like `outputs`."""
        results = self._results(x, outputs, batch_size)
        is_integer = type(given) is np.ndarray and given.dtype.kind in "biu"
        if is_integer and (ready := self._ready) and ready.key == _key_of(x):
            ready.integers.add(given.dtype)
        return with_leaves(outputs, results)

    def _results(self, x: Tree, outputs: Tree, batch_size: int | None) -> list[Array]:
        model, count = self.model, count_rows(x)
        if not batch_size and self._is_for_numpy(x):
            return _in_batches(x, [(0, count, self._call_eagerly)])
        if model.run_eagerly and count <= (batch_size or suitable_batch(model, x)):
            return self._in_equal_batches(x, count)  # which spares its code any placeholders
        if batch_size:
            return self._in_equal_batches(x, batch_size, model.run_eagerly or model._mixes_rows(x))
        if model._mixes_rows(x):
            with all_at_once(count):
                if model.run_eagerly:  # compiled code checks for itself
                    require_memory(count * _widest_row(model, x) * FLOAT32.itemsize, "A layer", "")
                return self._in_equal_batches(x, count)
        if model.run_eagerly:
            return self._in_equal_batches(x, suitable_batch(model, x))
        return _in_batches(x, self._programs_for(x, outputs).batches(count))

    def _has_own_shapes(self, x: Tree) -> bool:
        """Whether the rows are like those that the model was built for, or else first given."""
        model, shapes = self.model, _row_shapes(x)
        self._first_shapes = self._first_shapes or shapes
        if shapes == tuple(spec.shape for spec in leaves(model._input_spec)):
            return True
        declared = leaves(lists_as_tuples(model.declared_inputs() or None))
        return shapes == self._first_shapes and any(None in each.row_shape for each in declared)

    def _is_for_numpy(self, x: Tree) -> bool:
        """Whether these are a few rows of a shape that has been too rare to compile for."""
        model, shapes = self.model, _row_shapes(x)
        if self._has_own_shapes(x) or count_rows(x) > _FEW_ROWS:
            return False
        if row_size(x) > _EAGER_ROW_SIZE or model.device != "cpu" or model.run_eagerly:
            return False
        if shapes not in self._eager_inputs and len(self._eager_inputs) >= _EAGER_SHAPES:
            return False
        known, rows = self._eager_inputs.setdefault(shapes, set()), checksum(*leaves(x))
        if len(known) < _EAGER_CALLS:
            known.add(rows)
        return rows in known

    def _call_eagerly(self, x: Tree) -> list[Array]:
        for weight in self.model.weights:  # now, as NumPy's rounding depends on a matrix's layout
            weight.lay_out(writing=False)
        return [as_array(output.data) for output in self._eager(self.model, x)]

    def _in_equal_batches(self, x: Tree, size: int, is_exact: bool = True) -> list[Array]:
        """The last batch is short if `is_exact`, and else filled up, which needs no more code."""
        count = count_rows(x)
        batches: list[_Batch] = [
            (start, min(size, count - start) if is_exact else size, self._call)
            for start in range(0, count, size)
        ]
        return _in_batches(x, batches)

    def _call(self, x: Tree) -> list[Array]:
        return [np.asarray(output.data) for output in self._unchecked(self.model, x)]

    def _programs_for(self, x: Tree, outputs: Tree) -> _Programs:
        """All are compiled at once, so that no later number of rows has to wait for one."""
        key, ready = _key_of(x), self._ready
        if ready is None or ready.key != key or not ready.one.guard.holds():
            size = suitable_batch(self.model, x, any_rows=True)
            rows = np.arange(size) % count_rows(x)
            sample = map_leaves(lambda array: take_rows(array, rows), x)
            row, batch = _batch(sample, 0, 1), _batch(sample, 0, size)
            one = self._checked.prepare(self.model, row)
            many = self._checked.prepare(self.model, batch) if size > 1 else one
            is_plain = not (isinstance(x, BRANCHES) or isinstance(outputs, BRANCHES))
            is_plain = is_plain and not self.model._input_spec.is_large
            is_plain = is_plain and self._has_own_shapes(x)  # the shortest way is never eager
            one_row = (1, *x.shape[1:]) if is_plain and not keeps_float64(self.model) else None
            are_alike, some = True, None
            if size > 1:
                alone, among = self._first_row(one, row), self._first_row(many, batch)
                are_alike = all(map(_agree, alone, among))
                if one_row and are_alike and size >= _USUAL_BATCH and self.model.device == "cpu":
                    some = SomeRows(_flat_outputs, self.model, batch)
            ready = _Programs(key, one_row, key[0][1], set(), size, one, many, are_alike, some)
            self._ready = ready
        return ready

    def _first_row(self, call: CompiledCall, x: Tree) -> list[Array]:
        """Of each output. It is computed with the random numbers that `predict` will get."""
        state = self.model.random.state
        before = state.hold()
        outputs = [output[0] for output in _run(call, x)]
        state.restore(before)
        return outputs


def _agree(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-3, 1e-5)


def _key_of(x: Tree) -> list[tuple[Shape, DType]]:
    return [(a.shape[1:], FLOAT32 if a.dtype == UINT8 else a.dtype) for a in leaves(x)]


def _row_shapes(x: Tree) -> tuple[Shape, ...]:
    return tuple(array.shape[1:] for array in leaves(x))


def _run(call: CompiledCall, x: Tree) -> list[Array]:
    return call.runner(leaves(x))


def _batch(x: Tree, start: int, size: int) -> Tree:
    """So many rows for compiled code. A short batch is filled up with copies of its last row."""
    if isinstance(x, BRANCHES):
        return map_leaves(lambda array: _batch(array, start, size), x)
    rows = _filled_up(x[start : start + size], size)
    return rows.astype(FLOAT32) if rows.dtype == UINT8 else for_compiled_code(rows)


def _filled_up(rows: Array, size: int) -> Array:
    return rows if len(rows) == size else rows.take(np.arange(size), 0, mode="clip")


def _in_batches(x: Tree, batches: list[_Batch]) -> list[Array]:
    count = count_rows(x)
    results: list[Array] = []
    for start, size, forward in batches:
        outputs = forward(_batch(x, start, size))
        if not results:
            needed = count * sum([output.nbytes for output in outputs]) // size
            require_memory(needed, f"The result for {count:,} rows", "Predict a part at a time.")
            results = [np.empty((count, *each.shape[1:]), each.dtype) for each in outputs]
        for result, output in zip(results, outputs, strict=True):
            if output.shape[1:] != result.shape[1:]:
                raise InputError(
                    f"forward() returned rows of shape {result.shape[1:]} for one batch, but of "
                    f"{output.shape[1:]} for a shorter one. Leave out batch_size."
                )
            result[start : start + size] = output[: count - start]
    return results
