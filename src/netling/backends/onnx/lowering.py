"""Each primitive, and `loop`, as ONNX operators that ONNX Runtime has kernels for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from netling.backends.onnx.builder import INT64, ROWS, Builder, Lengths, Value, describe, where
from netling.backends.onnx.elementwise import ELEMENTWISE, widened
from netling.backends.onnx.lengths import ROW_COUNT, Formula, Length
from netling.backends.onnx.outline import Outline, Step
from netling.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, UINT32
from netling.core.reductions import LONG_SUM


def declared(shape: Sequence[Length]) -> Lengths:
    """A shape as an ONNX file states it."""
    return [n if isinstance(n, int) else ROWS if n == ROW_COUNT else None for n in shape]


class Lowering:
    """Adds outlines to a builder. Their formulas count the rows of `batch`."""

    def __init__(self, builder: Builder, batch: Value | None) -> None:
        self.builder = builder
        self._rows = None if batch is None else builder.add("Shape", [batch], INT64, end=1)

    def run(self, outline: Outline, inputs: Sequence[Value]) -> dict[Step, Any]:
        values: dict[Step, Any] = {}
        for step in outline.steps:
            if step.operation == "input":
                values[step] = inputs[step.attributes["index"]]
            else:
                value = LOWERINGS[step.operation](self, step, *(values[x] for x in step.inputs))
                values[step] = value if step.operation == "loop" else value.astype(step.dtype)
        return values

    def lengths(self, lengths: Sequence[Length]) -> Value:
        """A list of int64, computed at run time if it has formulas."""
        fixed = [each for each in lengths if isinstance(each, int)]
        if len(fixed) == len(lengths):
            return self.builder.integers(*fixed)
        parts = [
            each.at(self._rows) if isinstance(each, Formula) else self.builder.integers(each)
            for each in lengths
        ]
        return self.builder.add("Concat", parts, INT64, axis=0)

    def number(self, length: Length) -> Value:
        if isinstance(length, int):
            return self.builder.constant(length, INT64)
        return self.reshape(self.lengths([length]), ())

    def reshape(self, x: Value, shape: Sequence[Length]) -> Value:
        return x.apply("Reshape", self.lengths(shape), allowzero=1)

    def zeros(self, like: Value, shape: Sequence[Length]) -> Value:
        return self.builder.constant(0, like.dtype).apply("Expand", self.lengths(shape))

    def positions(self, stop: Value) -> Value:
        return self.number(0).apply("Range", stop, self.number(1))


def _elementwise(lowering: Lowering, step: Step, *inputs: Value) -> Value:
    if inputs[0].dtype == BOOL and step.operation.startswith("bitwise"):
        return inputs[0].apply(step.operation.removeprefix("bitwise_").title(), inputs[1])
    return ELEMENTWISE[step.operation](*map(widened, inputs))


def _cast(lowering: Lowering, step: Step, x: Value) -> Value:
    # Processors differ in what a negative float gives as an unsigned number; integers wrap.
    return x.astype(INT64) if x.dtype == FLOAT32 and step.dtype.kind == "u" else x


def _sum(lowering: Lowering, step: Step, x: Value) -> Value:
    axes = step.attributes["axes"]
    lengths = [step.inputs[0].shape[axis] for axis in axes]
    if x.dtype != FLOAT32:
        x = x.astype(INT64)
    elif math.prod(n if isinstance(n, int) else LONG_SUM for n in lengths) >= LONG_SUM:
        x = x.astype(FLOAT64)
    return x.apply("ReduceSum", lowering.lengths(axes))


def _extreme(operator: str, lowering: Lowering, step: Step, x: Value) -> Value:
    axes = lowering.lengths(step.attributes["axes"])
    result = x.astype(FLOAT64 if x.dtype == UINT32 else x.dtype).apply(operator, axes)
    if x.dtype != FLOAT32:
        return result
    has_nan = x.apply("IsNaN").astype(INT32).apply("ReduceMax", axes) > 0  # runtimes may skip NaN
    return where(has_nan, math.nan, result)


def _slice(lowering: Lowering, step: Step, x: Value) -> Value:
    starts, stops, strides = zip(*step.attributes["ranges"], strict=True)
    ends = lowering.lengths(stops)
    if min(strides) < 0:  # a stop of -1 would mean the last position, so count all from the end
        ends = ends - x.builder.add("Shape", [x], INT64) * (np.array(strides) < 0)
    axes = lowering.lengths(range(len(starts)))
    return x.apply("Slice", lowering.lengths(starts), ends, axes, lowering.lengths(strides))


def _unslice(lowering: Lowering, step: Step, x: Value) -> Value:
    """Slicing an array of positions tells where each element belongs."""
    size = lowering.lengths(step.shape).apply("ReduceProd", keepdims=0)
    positions = _slice(lowering, step, lowering.reshape(lowering.positions(size), step.shape))
    zeros = lowering.zeros(x, step.shape)
    zeros, positions, x = (each.apply("Flatten", axis=0) for each in (zeros, positions, x))
    return lowering.reshape(zeros.apply("ScatterElements", positions, x, axis=1), step.shape)


def _clamped(lowering: Lowering, indices: Value, length: Length) -> Value:
    last = lowering.number(length).astype(INT32) - 1
    return indices.apply("Clip", lowering.builder.constant(0, INT32), last)


def _gather(lowering: Lowering, step: Step, x: Value, indices: Value) -> Value:
    return x.apply("Gather", _clamped(lowering, indices, step.inputs[0].shape[0]))


def _scatter_add(lowering: Lowering, step: Step, values: Value, indices: Value) -> Value:
    rows = widened(values).apply("Flatten", axis=len(step.inputs[1].shape))
    places = _clamped(lowering, indices, step.shape[0])
    places = places.apply("Flatten", axis=len(step.inputs[1].shape))
    places = places.apply("Expand", lowering.builder.add("Shape", [rows], INT64))
    zeros = lowering.zeros(rows, step.shape).apply("Flatten", axis=1)
    sums = zeros.apply("ScatterElements", places, rows, reduction="add")
    return lowering.reshape(sums, step.shape)


def _convolve(lowering: Lowering, step: Step, x: Value, kernel: Value) -> Value:
    """ONNX has channels first."""
    last, settings = len(step.shape) - 1, step.attributes
    result = x.apply("Transpose", perm=[0, last, *range(1, last)]).apply(
        "Conv",
        kernel.apply("Transpose", perm=[last, last - 1, *range(last - 1)]),
        strides=settings["strides"],
        dilations=settings["dilations"],
        pads=[pad[side] for side in (0, 1) for pad in settings["padding"]],
    )
    return result.apply("Transpose", perm=[0, *range(2, last + 1), 1])


def _put(lowering: Lowering, step: Step, x: Value, index: Value, row: Value) -> Value:
    place = lowering.reshape(_clamped(lowering, index, step.shape[0]).astype(INT64), (1,))
    return x.apply("ScatterND", place, row)


def _progression(lowering: Lowering, step: Step) -> Value:
    first, stride, axis = (step.attributes[name] for name in ("first", "step", "axis"))
    start, rise = (widened(lowering.builder.constant(each)) for each in (first, stride))
    positions = lowering.positions(lowering.number(step.shape[axis])).astype(start.dtype)
    upright = lowering.reshape(positions, (step.shape[axis], *[1] * (first.ndim - axis - 1)))
    return start.apply("Add", upright * rise)


def _loop(lowering: Lowering, step: Step, count: Value, *given: Value) -> dict[int, Value]:
    """The results by their index. The body reads what it does not update from outside."""
    builder, body = lowering.builder, step.attributes["body"]
    if not body.updates and not body.outputs:
        return {}
    inputs, shapes = [count, *given], [declared(each.shape) for each in step.inputs]
    turn, goes_on = builder.new_value(INT64, "turn"), builder.new_value(BOOL, "goes_on")
    carried = {index: builder.new_value(inputs[index].dtype, "carried") for index in body.updates}

    def signature(state: dict[int, Value], *scalars: Value) -> list[Any]:
        described = [describe(each.name, each.dtype, ()) for each in scalars]
        return described + [describe(x.name, x.dtype, shapes[index]) for index, x in state.items()]

    outside, builder.nodes = builder.nodes, []
    inside = [carried.get(index, value) for index, value in enumerate(given, 1)]
    reverse = step.attributes["reverse"]
    place = count.astype(INT64) - 1 - turn if reverse else turn
    for index in step.attributes["sequences"]:
        inside[index - 1] = inputs[index].apply("Gather", place)
    values = lowering.run(body, [turn.astype(INT32), *inside])
    following = {index: values[each].apply("Identity") for index, each in body.updates.items()}
    for index, each in enumerate(body.outputs, len(inputs)):
        following[index] = values[each].apply("Identity")
        shapes.append(declared(each.shape))
    ends = signature(carried, turn, goes_on), signature(following, goes_on.apply("Identity"))
    graph, builder.nodes = helper.make_graph(builder.nodes, "body", *ends), outside

    results = {index: builder.new_value(value.dtype, "Loop") for index, value in following.items()}
    starts = [count.astype(INT64), builder.constant(True), *(inputs[index] for index in carried)]
    names = [each.name for each in starts], [each.name for each in results.values()]
    builder.nodes.append(helper.make_node("Loop", *names, body=graph))
    for index in range(len(inputs), len(shapes)) if reverse else ():
        backwards = map(builder.integers, (-1, -(2**62), 0, -1))
        results[index] = results[index].apply("Slice", *backwards)
    return results


# Each takes the lowering, the step and its inputs. The result is then cast to the step's type.
LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "where": lambda lowering, step, condition, a, b: where(condition, widened(a), widened(b)),
    "cast": _cast,
    "matmul": lambda lowering, step, a, b: a.apply("MatMul", b),
    "convolve": _convolve,
    "sum": _sum,
    "max": partial(_extreme, "ReduceMax"),
    "min": partial(_extreme, "ReduceMin"),
    "reshape": lambda lowering, step, x: lowering.reshape(x, step.shape),
    "transpose": lambda lowering, step, x: x.apply("Transpose", perm=step.attributes["axes"]),
    "broadcast": lambda lowering, step, x: x.apply("Expand", lowering.lengths(step.shape)),
    "slice": _slice,
    "unslice": _unslice,
    "concatenate": lambda lowering, step, x, *more: x.apply(
        "Concat", *more, axis=step.attributes["axis"]
    ),
    "gather": _gather,
    "put": _put,
    "scatter_add": _scatter_add,
    "check": lambda lowering, step, largest: largest,  # ONNX has no way to raise an error
    "loop": _loop,
    "result": lambda lowering, step, results: results[step.attributes["index"]],
    "array": lambda lowering, step: lowering.builder.constant(step.attributes["value"]),
    "formula": lambda lowering, step: lowering.number(step.attributes["formula"]),
    "progression": _progression,
}
