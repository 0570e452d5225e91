"""Turns a whole graph, loops included, into one flat list of kernel calls."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from netling.backends.analysis import kind_of
from netling.backends.cpu.kernels import ShardMap
from netling.backends.cpu.passes.cold_code import cold_groups
from netling.backends.cpu.passes.density import propagate
from netling.backends.cpu.passes.fusion import FusedGroup, Fuser, skip_trivial_views, storage
from netling.backends.cpu.passes.simplify import simplify
from netling.backends.cpu.passes.work import TERMS_PER_STEP, work_of
from netling.backends.cpu.schedule.assembly import Assembly
from netling.backends.cpu.schedule.calls import Arguments, KernelCall, KernelCalls
from netling.backends.cpu.schedule.lowering import GroupLowering, lower_gather, write_rows
from netling.backends.cpu.schedule.matmul import lower_matmul
from netling.backends.cpu.schedule.reductions import lower_reduction
from netling.backends.cpu.schedule.row_cursor import RowCursor
from netling.backends.cpu.schedule.rows import lower_rows
from netling.backends.cpu.schedule.views import Buffer, View, arange, constant, new_array
from netling.backends.cpu.target import CpuTarget
from netling.core.dtypes import INT32, UINT8
from netling.core.graph import Graph, Node

_ADDRESS = np.dtype(np.int64)
_SMALLEST_SHARE = 200  # a kernel so many times smaller than the largest stays on one thread


def schedule_graph(
    graph: Graph, target: CpuTarget, densities: Sequence[float], arguments: int = 0
) -> tuple[KernelCalls, list[Buffer]]:
    """The calls, and the buffers of the graph's inputs and then of its outputs.

    `densities` tell for each input what share of it is expected not to be zero. The first inputs
    are `arguments`. The others may stay as they are, so the calls that copy them come first.
    """
    graph, calls = simplify(graph), KernelCalls(target)
    inputs = [new_array(node.shape, node.dtype, external=True) for node in graph.inputs]
    outputs = [new_array(node.shape, node.dtype, external=True) for node in graph.outputs]
    final_writes = [(new, inputs[old.attributes["index"]]) for old, new in graph.updates.items()]
    final_writes += zip(graph.outputs, outputs, strict=True)
    lasting = {view.buffer for view in inputs[arguments:]}
    with calls.loop_body(lasting - {view.buffer for _, view in final_writes}) as hoisted:
        Scheduler(graph, calls, inputs, final_writes, densities).run()
    calls.prologue = len(hoisted)
    for position, (call, *_) in enumerate(calls.checks, len(calls) + 1):
        call.jump = position
    return calls, [view.buffer for view in inputs + outputs]


class Scheduler:
    """Schedules one graph, or one loop's body.

    `final_writes` pairs each result with the view that it must end up in. For an updated variable,
    that is the view of the input, so the update happens in place.
    """

    def __init__(
        self,
        graph: Graph,
        calls: KernelCalls,
        inputs: list[View],
        final_writes: list[tuple[Node, View]],
        densities: Sequence[float],
    ) -> None:
        self.calls, self.final_writes = calls, final_writes
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        self.densities = propagate(graph, densities)
        self.groups = Fuser(graph).groups()
        self.destinations = {skip_trivial_views(n): view for n, view in reversed(final_writes)}
        # The buffers that this graph may overwrite, and the value that each holds at the moment.
        written = {view.buffer for _, view in final_writes}
        self.occupants = {v.buffer: node for node, v in self.views.items() if v.buffer in written}
        unclaimed = {n: v for n, v in self.destinations.items() if v.buffer not in self.occupants}
        anchors = [group.anchor for group in self.groups if group.anchor]
        self.assembly = Assembly(calls, anchors, unclaimed)
        self.last_use: dict[Node, int] = {}
        self.checks = set(graph.checks)
        self.last_check = -1
        for time, group in enumerate(self.groups):
            for node in group.nodes:
                self.last_use.update((storage(value), time) for value in node.inputs)
            if group.anchor in self.checks:
                self.last_check = time
        self.last_use.update((storage(node), len(self.groups)) for node, _ in self.final_writes)
        self.time = 0

    def run(self) -> None:
        cold = cold_groups(self.groups)
        for self.time, group in enumerate(self.groups):  # noqa: B020
            start = len(self.calls)
            node = group.anchor or group.body[0]
            match node.operation:
                case "assemble":
                    self.views[node] = self.assembly.complete(node, self.view_of)
                case "check":
                    largest = self.calls.copy_of(self.view_of(node.inputs[0]))
                    limit = np.uint32(node.attributes["limit"]).tobytes()
                    call = self.calls.jump_unless_less(
                        largest, constant(limit, largest.buffer.dtype)
                    )
                    self.calls.checks.append((call, largest, node))
                case "put" | "put_distinct":
                    index, row = map(self.view_of, node.inputs[1:])
                    table = self.views[node] = self._to_overwrite(node, [0])[0]
                    self.occupants[table.buffer] = node
                    write_rows(self.calls, table, index, row, node.operation)
                case "scatter_add":
                    values, index = map(self.view_of, node.inputs)
                    table = self.views[node] = new_array(node.shape, node.dtype)
                    self.calls.zero(table)
                    write_rows(self.calls, table, index, values, "scatter_add")
                case "cumsum" | "top_k":
                    self.views[node] = lower_rows(self.calls, node, self.view_of(node.inputs[0]))
                case "last_positions":  # without `unused`, other rows are never read
                    index = self.view_of(node.inputs[0])
                    table = self.views[node] = new_array(node.shape, node.dtype)
                    if "unused" in node.attributes:
                        self.calls.fill(table, np.int32(node.attributes["unused"]).tobytes())
                    write_rows(self.calls, table, index, arange(index.size), "put")
                case "loop":
                    self._schedule_loop(node, group.body)
                case "shard_map":
                    self._schedule_shard_map(node, group.body)
                case _:
                    self._schedule_fused(group)
            for call in self.calls[start:] if self.time in cold else ():
                call.cold = True
        self._write_results()

    def view_of(self, node: Node) -> View:
        if node not in self.views:
            self.views[node] = self._derive(node)
        return self.views[node]

    def _derive(self, node: Node) -> View:
        if node.operation == "constant":
            return constant(node.attributes["bits"], node.dtype)
        source = self.view_of(node.inputs[0])
        if node.operation == "transpose":
            return source.transposed(node.attributes["axes"])
        if node.operation == "slice":
            return source.sliced(node.attributes["ranges"])
        if node.operation == "broadcast":
            return source.broadcast(node.shape)
        return source.reshaped(node.shape) or self.calls.copy_of(source).split(node.shape)

    def _is_free(self, buffer: Buffer) -> bool:
        """Whether the current kernel is the last to need the buffer, and no check can fail yet.

        A loop with checks of its own keeps the iterations before a failure in any case.
        """
        occupant = self.occupants.get(buffer)
        is_checked = self.time >= self.last_check or self.groups[self.time].anchor in self.checks
        return occupant is None or (self.last_use.get(occupant, -1) <= self.time and is_checked)

    def _schedule_fused(self, group: FusedGroup) -> None:
        results = [node for node in group.nodes if self.last_use.get(node, -1) > self.time]
        destinations, pieces = {}, {}
        for node in results:
            if node in self.destinations and self._is_free(self.destinations[node].buffer):
                destinations[node] = self.destinations[node]
            elif node in self.assembly.owners:
                pieces[node] = partial(self.assembly.place_of, node)
        lowering = GroupLowering(self.calls, self.view_of, group, results, destinations, pieces)
        if group.anchor is None:
            views = lowering.elementwise()
        elif kind_of(group.anchor) == "reduction":
            views = lower_reduction(lowering, group.anchor)
        elif group.anchor.operation == "gather":
            if put := group.write_back:
                table = self.views[put] = self._to_overwrite(put, [0])[0]
                self.occupants[table.buffer] = put
            views = lower_gather(lowering, group.anchor)
        else:
            densities = [self.densities[operand] for operand in group.anchor.inputs]
            views = lower_matmul(lowering, group.anchor, densities)
        for node, view in views.items():
            self.views[node] = view
            if view.buffer in self.occupants:
                self.occupants[view.buffer] = node

    def _write_results(self) -> None:
        """Copy the results that were not computed in place. `a, b = b, a` needs a temporary."""
        moves = [(self.view_of(node), view) for node, view in self.final_writes if view.size]
        moves = [(source, view) for source, view in moves if not source.same_elements(view)]
        written = {destination.buffer for _, destination in moves}
        sources = [
            self.calls.copy_of(each) if each.buffer in written else each for each, _ in moves
        ]
        for source, (_, destination) in zip(sources, moves, strict=True):
            self.calls.transfer(source, destination)

    def _to_overwrite(self, node: Node, places: Sequence[int]) -> dict[int, View]:
        """For each of these inputs, its own memory if the node is its last reader, else a copy."""
        uses, views = Counter(map(storage, node.inputs)), {}
        for place in places:
            view = self.view_of(node.inputs[place])
            source = storage(node.inputs[place])
            is_own = self.occupants.get(view.buffer) is source and self._is_free(view.buffer)
            is_plain = view.same_elements(View.of(view.buffer, view.shape))
            is_free = is_own and is_plain and view.size == view.buffer.size and uses[source] == 1
            views[place] = view if is_free else self.calls.copy_of(view)
        return views

    def _schedule_loop(self, node: Node, wanted: list[Node]) -> None:
        """Its body reads and writes rows of longer arrays in place. `wanted` are its results."""
        length = node.attributes["length"]
        reverse = node.attributes["reverse"]
        calls = self.calls
        inputs = list(map(self.view_of, node.inputs))
        body: Graph = node.attributes["body"]
        rows, results = RowCursor(calls, reverse), {}
        stacks: dict[Node, View] = {}
        final_writes: list[tuple[Node, View]] = []
        invariant = {view.buffer for view in inputs}
        for place in node.attributes["sequences"]:
            invariant.discard(inputs[place].buffer)
            inputs[place] = rows.of(inputs[place])
        unstacked = [pair[0] for pair in body.updates.items() if set(pair).isdisjoint(body.outputs)]
        overwritten = self._to_overwrite(node, [each.attributes["index"] for each in unstacked])
        for before, after in body.updates.items():
            place = before.attributes["index"]
            if place in overwritten:
                inputs[place] = results[place] = overwritten[place]
                final_writes.append((after, inputs[place]))
            else:  # its history is wanted, so an iteration reads one row and fills the next
                history = _stack(calls, length + 1, before)
                older = history.rows(0, length)
                newer = history.rows(1, length + 1)
                first, last = history.row(0), history.row(length)
                if reverse:
                    older, newer, first, last = newer, older, last, first
                calls.transfer(inputs[place], first)
                inputs[place], results[place] = rows.of(older), last
                stacks |= {before: older, after: newer}
                final_writes.append((after, rows.of(newer)))
        places = {} if body.updates else self._places_of_results()
        place_of = {result.attributes["index"]: places.get(result) for result in wanted}
        for index, output in enumerate(body.outputs, len(inputs)):
            if output not in stacks:
                stacks[output] = place_of.get(index) or _stack(calls, length, output)
                final_writes.append((output, rows.of(stacks[output])))
            results[index] = stacks[output]

        count = inputs[0]
        iteration = inputs[0] = calls.copy_of(constant(np.int32(-1).tobytes(), INT32))
        test = calls.jump_unless_less(iteration, count, advance=True)
        start = len(calls)
        with calls.loop_body(invariant - {view.buffer for _, view in final_writes}) as hoisted:
            rows.move_to(iteration)
            densities = [self.densities[value] for value in node.inputs]
            Scheduler(body, calls, inputs, final_writes, densities).run()
        calls.jump_unless_less(iteration, count, advance=True).then = start + len(hoisted)
        test.jump = calls[-1].jump = len(calls)
        for call in calls[start:]:
            call.cold |= node.attributes["rare"]
        if length:
            _use_same_threads(calls[start + len(hoisted) :])
        for result in wanted:
            view = self.views[result] = results[result.attributes["index"]]
            if not length or view.buffer in self.occupants:
                self.occupants[view.buffer] = result

    def _schedule_shard_map(self, node: Node, wanted: list[Node]) -> None:
        """Its body follows the one call that runs it for each shard."""
        calls, shards, body = self.calls, node.attributes["length"], node.attributes["body"]
        inputs = list(map(self.view_of, node.inputs))
        rows, invariant = RowCursor(calls, False), {view.buffer for view in inputs}
        in_place = self._updated_in_place(node, inputs)
        for place in node.attributes["sequences"]:
            inputs[place] = rows.of(inputs[place])
        final_writes, places = [], self._places_of_results()
        for result in wanted:
            output = body.outputs[result.attributes["index"] - len(inputs)]
            if result in in_place:
                stack, row = self.view_of(node.inputs[in_place[result]]), inputs[in_place[result]]
                self.occupants[stack.buffer] = result
            elif destination := places.get(result):
                stack, row = destination, rows.of(destination)
            else:
                row = calls.temporary(output.shape or (1,), output.dtype).split(output.shape)
                stack = rows.stacked(row, shards)
            self.views[result] = stack
            final_writes.append((output, row))
        scratch, table, shard = (new_array((), dtype) for dtype in (UINT8, _ADDRESS, INT32))
        count, inputs[0] = inputs[0], shard
        with calls.loop_body(invariant):
            call = calls.add(ShardMap(), Arguments([count, scratch, table, shard]))
            rows.move_to(shard)
            densities = [self.densities[value] for value in node.inputs]
            Scheduler(body, calls, inputs, final_writes, densities).run()
        call.shards, call.jump, call.then = shards, call.then, len(calls)
        call.cycles = work_of(node) * TERMS_PER_STEP / calls.target.lanes

    def _updated_in_place(self, node: Node, inputs: list[View]) -> dict[Node, int]:
        """The results of a `shard_map` that can overwrite an input, and that input's place."""
        readers = Counter(view.buffer for view in inputs)
        places = {inputs[place].buffer: place for place in node.attributes["sequences"]}
        found = {}
        for value, view in self.final_writes:
            result, place = storage(value), places.get(view.buffer)
            if place is None or result.inputs[:1] != (node,) or value.inputs[:1] != (result,):
                continue
            is_alike = value.operation == "reshape" and result.shape == inputs[place].shape
            is_free = readers[view.buffer] == 1 and self._is_free(view.buffer)
            if is_alike and is_free and inputs[place].same_elements(view):
                found[result] = place
        return found

    def _places_of_results(self) -> dict[Node, View | None]:
        """For each node that becomes an output by a mere reshape, that output in its shape."""
        return {
            node.inputs[0]: view.reshaped(node.inputs[0].shape)
            for node, view in self.final_writes
            if node.operation == "reshape" and view.buffer not in self.occupants
        }


def _use_same_threads(body: list[KernelCall]) -> None:
    """Have a loop's kernels use as many threads as its largest does.

    A small kernel on one thread would move all rows into that core's cache, and the next one back.
    """
    most = max(call.cycles for call in body)
    for call in body:
        if call.cycles * _SMALLEST_SHARE > most:
            call.cycles = most


def _stack(calls: KernelCalls, length: int, row: Node) -> View:
    """A buffer with a row for each iteration. Later kernels split it among threads as these do."""
    view = calls.temporary((length, *row.shape), row.dtype)
    view.buffer.shared_by = view.strides[1] if len(row.shape) > 1 else 0
    return view
