"""Scheduling sums, maxima and minima: along which axis, in which parts, with how many totals."""

import math

import numpy as np

from netling.backends.cpu.kernels import Reduction
from netling.backends.cpu.passes.fusion import FusedGroup
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.calls import moved_last
from netling.backends.cpu.schedule.lowering import GroupLowering, KernelBody
from netling.backends.cpu.schedule.views import View, merged_shape
from netling.backends.cpu.target import L1_CACHE
from netling.core.dtypes import Shape
from netling.core.graph import Graph, Node
from netling.core.reductions import LONG_SUM

_PART = 2 * L1_CACHE  # elements in each part of a long reduction
_FEWEST_TERMS = 64  # that each result takes from a part
_CHAINS = 4  # independent totals, so that an addition does not wait for the one before
_SHORT_PROLOGUE = 6  # instructions; longer ones hide that wait by themselves


def lower_reduction(lowering: GroupLowering, node: Node) -> dict[Node, View]:
    (source,), axes = node.inputs, node.attributes["axes"]
    prologue = KernelBody(lowering.view_of, source.shape)
    prologue.add(lowering.group.prologue)
    last = prologue.operand(source, source.shape)
    prologue.instructions = prologue.instructions[: last + 1]
    prologue.transpose([*(axis for axis in range(len(source.shape)) if axis not in axes), *axes])
    prologue.reshape(lowering.code.shape + prologue.shape[-len(axes) :])
    return _reduce(lowering, node.operation, prologue)


def lower_sum(lowering: GroupLowering, partial_sums: View) -> dict[Node, View]:
    """The anchor is the sum over any axes that the view has after the result's."""
    shape = lowering.code.shape + (partial_sums.shape[len(lowering.code.shape) :] or (1,))
    return _reduce(lowering, "sum", KernelBody.loading(partial_sums.split(shape)))


def _reduce(lowering: GroupLowering, operation: str, prologue: KernelBody) -> dict[Node, View]:
    """The prologue's axes are the result's, and then those to be reduced."""
    kept = len(lowering.code.shape)
    order = prologue.usual_order()
    for view in prologue.loads[:1]:
        order.sort(key=lambda axis: axis < kept or view.rank_of(view.strides[axis]) < math.inf)
    outermost = next((axis for axis in order if prologue.shape[axis] > 1), 0)
    lowering.arrange([axis for axis in order if axis < kept])
    prologue.transpose(sorted(order, key=lambda axis: axis >= kept))
    if prologue.loads:
        prologue.reshape(lowering.code.shape + merged_shape(prologue.loads, kept, len(order)))
    terms = math.prod(prologue.shape[kept:])
    if outermost >= kept and (parts := _parts(prologue.shape, kept)) > 1:
        prologue = _reduced_in_parts(lowering, operation, prologue, parts)
    return _reduce_as_arranged(lowering, operation, prologue, terms)


def _reduce_as_arranged(
    lowering: GroupLowering, operation: str, prologue: KernelBody, terms: int
) -> dict[Node, View]:
    """Vectors run along a kept axis or a reduced one, whichever is cheaper.

    The precision follows from the `terms` that each result stands for, whatever that choice.
    """
    kept = len(lowering.code.shape)

    def prologue_cost(axis: int) -> float:
        cycles = prologue.cost_along(axis, lowering.calls)
        return cycles if axis < kept else cycles + costs.HORIZONTAL * math.prod(lowering.code.shape)

    inner = min(reversed(range(kept, len(prologue.shape))), key=prologue_cost)
    axis = lowering.best_axis(lambda axis: min(prologue_cost(axis), prologue_cost(inner)))
    along_rows = prologue_cost(inner) < prologue_cost(axis)
    vectorized = inner if along_rows else axis
    cycles = prologue_cost(vectorized)
    prologue.change_loads(lambda view: lowering.calls.contiguous_along(view, vectorized))
    prologue.transpose(moved_last(axis, kept) + moved_last(inner, len(prologue.shape))[kept:])
    lowering.anchor_reads = prologue.loads
    lowering.run_along(axis)
    anchor = _anchor(lowering, operation, prologue, along_rows)
    if operation == "sum" and anchor.dtype == "float32" and terms >= LONG_SUM:
        anchor = anchor._replace(dtype="float64")
    return lowering.finish(anchor, cycles)


def _anchor(
    lowering: GroupLowering, operation: str, prologue: KernelBody, along_rows: bool
) -> Reduction:
    target, results = lowering.target, lowering.code.shape
    shape, body = prologue.shape[len(results) :], lowering.arguments.body(prologue.instructions)
    terms = math.prod(shape) // (target.lanes if along_rows else 1)
    steps = shape[-1] // target.lanes if along_rows else terms  # of the innermost loop
    has_chains = len(body) <= _SHORT_PROLOGUE and steps >= (64 if steps % _CHAINS else 16)
    # With one vector at a time, rows that leave the cache would be fetched again for each vector.
    is_large = not along_rows and results[-1] * terms > L1_CACHE
    return Reduction(
        operation,
        body[-1].dtype,
        shape,
        body,
        along_rows,
        chains=_CHAINS if has_chains else 1,
        vectors=_CHAINS if is_large else 1,
    )


def _reduced_in_parts(
    lowering: GroupLowering, operation: str, prologue: KernelBody, parts: int
) -> KernelBody:
    """Reduce stretches of memory that fit a cache, each on one thread. Returns what is left."""
    kept = lowering.code.shape
    dtype = np.dtype(prologue.instructions[-1].dtype)
    length, *inner = prologue.shape[len(kept) :]
    prologue.reshape((*kept, parts, length // parts, *inner))
    prologue.transpose([len(kept), *range(len(kept)), *range(len(kept) + 1, len(prologue.shape))])
    anchor = Node(Graph(), operation, (), {}, (parts, *kept), dtype)
    group = FusedGroup(anchor, [], [])
    first = GroupLowering(lowering.calls, lowering.view_of, group, [anchor], {}, {})
    prologue.reshape(first.code.shape + prologue.shape[len(kept) + 1 :])
    first.arrange(range(len(first.code.shape)))
    terms = length // parts * math.prod(inner)
    results = _reduce_as_arranged(first, operation, prologue, terms)[anchor]
    return KernelBody.loading(results.transposed(moved_last(0, len(results.shape))))


def _parts(shape: Shape, kept: int) -> int:
    """Into how many equal parts to cut the first reduced axis."""
    most = min(math.prod(shape) // _PART, math.prod(shape[kept:]) // _FEWEST_TERMS, shape[kept])
    return next(n for n in range(most if most >= 4 else 1, 0, -1) if shape[kept] % n == 0)
