"""Scheduling gather and scatter: reads and writes of the rows of a table that indices name."""

from netling.backends.analysis import squeezed
from netling.backends.cpu.kernels import Gather, Instruction, Kernel
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.calls import Arguments, KernelCalls
from netling.backends.cpu.schedule.lowering import GroupLowering
from netling.backends.cpu.schedule.views import View
from netling.backends.cpu.target import L2_CACHE
from netling.core.dtypes import Shape
from netling.core.graph import Node


def lower_gather(lowering: GroupLowering, node: Node) -> dict[Node, View]:
    table, index = map(lowering.view_of, node.inputs)
    lowering.arrange(lowering.order)
    rows, index = _gather_views(table, index, node.shape, lowering.code.shape)
    if len(table.shape) > 2:
        lowering.merge_axes(rows, index)
        rows, index = rows.split(lowering.code.shape), index.split(lowering.code.shape)

    def extra(axis: int) -> float:
        scattered = index.strides[axis] or costs.strided(rows, axis)
        return costs.lane_by_lane(rows, axis, lowering.target) if scattered else 0

    lowering.anchor_reads = [table, index]
    lowering.run_along(lowering.best_axis(extra))
    rows, index = rows.transposed(lowering.last_order), index.transposed(lowering.last_order)
    anchor = _gather(lowering.arguments, table, rows, index)
    is_distant = table.size > 4 * L2_CACHE and len(index.shape) > 1 and not index.strides[-1]
    cycles = (20 if is_distant else 4) * costs.vectors(lowering.code.shape, -1, lowering.target)
    return lowering.finish(anchor._replace(prefetch=is_distant), cycles)


def write_rows(calls: KernelCalls, table: View, index: View, values: View, add: bool) -> None:
    """Add the values to the rows that `index` names, or replace those."""
    # Two lanes must never name the same row, so vectors stay within one.
    shape = squeezed(index.shape) + (squeezed(table.shape[1:]) or (1,))
    rows, index = _gather_views(table, index, values.shape, shape)
    arguments, name = Arguments(), table.buffer.dtype.name
    anchor = _gather(arguments, table, rows, index)
    anchor = anchor._replace(table=calls.write(arguments, rows)._replace(padded=False), store=True)
    body = [Instruction("load", name, (), arguments.read(values.split(shape)))]
    if add:
        body += [Instruction("anchor", name), Instruction("add", name, (0, 1))]
    calls.add(Kernel(shape, tuple(body), (), anchor), arguments)


def _gather_views(table: View, index: View, shape: Shape, merged: Shape) -> tuple[View, View]:
    """One row of the table and the indices, each spread over the shape of the rows taken."""
    row = View(table.buffer, table.shape[1:], table.strides[1:], table.offset)
    index = index.split(index.shape + (1,) * len(row.shape))
    return row.broadcast(shape).split(merged), index.broadcast(shape).split(merged)


def _gather(arguments: Arguments, table: View, rows: View, index: View) -> Gather:
    anchor = Gather(arguments.read(rows), table.strides[0], arguments.read(index), len(arguments))
    arguments.append(table.shape[0] - 1)  # an argument, so that any number of rows shares the code
    return anchor
