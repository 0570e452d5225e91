"""Planning reads and writes of the rows of a table that indices name."""

from netling.backends.cpu.kernels import Instruction, Kernel, Lookup
from netling.backends.cpu.planning import costs
from netling.backends.cpu.planning.lowering import Lowering
from netling.backends.cpu.planning.steps import Arguments, Steps
from netling.backends.cpu.planning.views import View, squeezed
from netling.core.dtypes import Shape
from netling.core.graph import Node


def lower_gather(lowering: Lowering, node: Node) -> dict[Node, View]:
    table, index = map(lowering.view_of, node.inputs)
    lowering.arrange(lowering.order)
    rows, index = _lookup_views(table, index, node.shape, lowering.code.shape)
    if len(table.shape) > 2:
        lowering.merge_axes(rows, index)
        rows, index = rows.split(lowering.code.shape), index.split(lowering.code.shape)

    def extra(axis: int) -> float:
        scattered = index.strides[axis] or costs.strided(rows, axis)
        return costs.lane_by_lane(rows, axis, lowering.target) if scattered else 0

    lowering.head_reads = [table, index]
    lowering.run_along(lowering.best_axis(extra))
    rows, index = rows.transposed(lowering.last_order), index.transposed(lowering.last_order)
    head = _lookup(lowering.arguments, table, rows, index)
    is_distant = (
        table.size > 4 * costs.SECOND_CACHE and len(index.shape) > 1 and not index.strides[-1]
    )
    cycles = (20 if is_distant else 4) * costs.vectors(lowering.code.shape, -1, lowering.target)
    return lowering.finish(head._replace(prefetch=is_distant), cycles)


def write_rows(steps: Steps, table: View, index: View, values: View, add: bool) -> None:
    """Add the values to the rows that `index` names, or replace those."""
    # Two lanes must never name the same row, so vectors stay within one.
    shape = squeezed(index.shape) + (squeezed(table.shape[1:]) or (1,))
    rows, index = _lookup_views(table, index, values.shape, shape)
    arguments, name = Arguments(), table.buffer.dtype.name
    head = _lookup(arguments, table, rows, index)
    head = head._replace(table=steps.write(arguments, rows)._replace(roomy=False), store=True)
    body = [Instruction("load", name, (), arguments.read(values.split(shape)))]
    body += [Instruction("head", name), Instruction("add", name, (0, 1))] * add
    steps.call(Kernel(shape, tuple(body), (), head), arguments)


def _lookup_views(table: View, index: View, shape: Shape, merged: Shape) -> tuple[View, View]:
    """One row of the table and the indices, each spread over the shape of the rows taken."""
    row = View(table.buffer, table.shape[1:], table.strides[1:], table.offset)
    index = index.split(index.shape + (1,) * len(row.shape))
    return row.broadcast(shape).split(merged), index.broadcast(shape).split(merged)


def _lookup(arguments: Arguments, table: View, rows: View, index: View) -> Lookup:
    head = Lookup(arguments.read(rows), table.strides[0], arguments.read(index), len(arguments))
    arguments.append(table.shape[0] - 1)  # an argument, so that any number of rows shares the code
    return head
