"""Turns a whole graph, loops included, into one flat list of kernel calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from netling.backends.analysis import kind_of
from netling.backends.cpu.passes.density import propagate
from netling.backends.cpu.passes.fusion import FusedGroup, Fuser, skip_trivial_views, storage
from netling.backends.cpu.passes.simplify import simplify
from netling.backends.cpu.schedule.assembly import Assembly
from netling.backends.cpu.schedule.calls import KernelCall, KernelCalls
from netling.backends.cpu.schedule.gather import lower_gather, write_rows
from netling.backends.cpu.schedule.loops import schedule_loop
from netling.backends.cpu.schedule.lowering import GroupLowering
from netling.backends.cpu.schedule.matmul import lower_matmul
from netling.backends.cpu.schedule.reductions import lower_reduction
from netling.backends.cpu.schedule.views import Buffer, View, constant, new_array
from netling.backends.cpu.target import CpuTarget
from netling.core.graph import Graph, Node


class Check(NamedTuple):
    """A range check: the value that it found, and the node's limit and message."""

    largest: View
    limit: int
    message: str


class KernelSchedule(NamedTuple):
    """A run ends at position `len(calls)`, or at `len(calls) + 1 + i` if range check `i` fails."""

    calls: list[KernelCall]
    external: list[Buffer]  # the graph's inputs, then its outputs
    checks: list[Check]


def schedule_graph(graph: Graph, target: CpuTarget, densities: Sequence[float]) -> KernelSchedule:
    """`densities` tell for each input what share of it is expected not to be zero."""
    graph = simplify(graph)
    calls = KernelCalls(target)
    checks: list[tuple[KernelCall, Check]] = []
    inputs = [new_array(node.shape, node.dtype, external=True) for node in graph.inputs]
    outputs = [new_array(node.shape, node.dtype, external=True) for node in graph.outputs]
    final_writes = [
        (after, inputs[before.attributes["index"]]) for before, after in graph.updates.items()
    ]
    final_writes += zip(graph.outputs, outputs, strict=True)
    Scheduler(graph, calls, checks, inputs, final_writes, densities).run()
    for number, (call, _) in enumerate(checks):
        call.jump = len(calls) + 1 + number
    return KernelSchedule(
        calls, [view.buffer for view in inputs + outputs], [check for _, check in checks]
    )


class Scheduler:
    """Schedules one graph, or one loop's body.

    `final_writes` pairs each result with the view that it must end up in. For an updated variable,
    that is the view of the input, so the update happens in place.
    """

    def __init__(
        self,
        graph: Graph,
        calls: KernelCalls,
        checks: list[tuple[KernelCall, Check]],
        inputs: list[View],
        final_writes: list[tuple[Node, View]],
        densities: Sequence[float],
    ) -> None:
        self.calls, self.checks = calls, checks
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        self.densities = propagate(graph, densities)
        self.groups = Fuser(graph).groups()
        self.final_writes = final_writes
        self.destinations = {
            skip_trivial_views(node): view for node, view in reversed(self.final_writes)
        }
        # The buffers that this graph may overwrite, and the value that each holds at the moment.
        written = {view.buffer for _, view in final_writes}
        self.occupants = {v.buffer: node for node, v in self.views.items() if v.buffer in written}
        unclaimed = {
            n: view for n, view in self.destinations.items() if view.buffer not in self.occupants
        }
        self.assembly = Assembly(
            calls, [each.anchor for each in self.groups if each.anchor], unclaimed
        )
        self.last_use: dict[Node, int] = {}
        self.last_check = -1
        for time, group in enumerate(self.groups):
            for node in group.nodes:
                self.last_use.update((storage(value), time) for value in node.inputs)
            if group.anchor in graph.checks:
                self.last_check = time
        self.last_use.update((storage(node), len(self.groups)) for node, _ in self.final_writes)
        self.time = 0

    def run(self) -> None:
        unfused = {
            "assemble": self._schedule_assemble,
            "check": self._schedule_check,
            "put": self._schedule_put,
            "scatter_add": self._schedule_scatter_add,
        }
        for self.time, group in enumerate(self.groups):  # noqa: B020
            if group.anchor is not None and group.anchor.operation == "loop":
                self._schedule_loop(group.anchor, group.body)
            elif group.anchor is not None and group.anchor.operation in unfused:
                unfused[group.anchor.operation](group.anchor)
            else:
                self._schedule_fused(group)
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
        """Whether the current kernel is the last to need the buffer, and no check can fail yet."""
        occupant = self.occupants.get(buffer)
        return occupant is None or self.last_use.get(occupant, -1) <= self.time >= self.last_check

    def _schedule_fused(self, group: FusedGroup) -> None:
        results = [node for node in group.nodes if self.last_use.get(node, -1) > self.time]
        destinations = {
            node: self.destinations[node] for node in results if node in self.destinations
        }
        destinations = {
            node: view for node, view in destinations.items() if self._is_free(view.buffer)
        }
        pieces = {
            node: partial(self.assembly.place_of, node)
            for node in results
            if node in self.assembly.owners and node not in destinations
        }
        lowering = GroupLowering(self.calls, self.view_of, group, results, destinations, pieces)
        if group.anchor is None:
            views = lowering.elementwise()
        elif kind_of(group.anchor) == "reduction":
            views = lower_reduction(lowering, group.anchor)
        elif group.anchor.operation == "gather":
            views = lower_gather(lowering, group.anchor)
        else:
            views = lower_matmul(
                lowering, group.anchor, [self.densities[n] for n in group.anchor.inputs]
            )
        self.views |= views
        self.occupants |= {
            view.buffer: n for n, view in views.items() if view.buffer in self.occupants
        }

    def _write_results(self) -> None:
        """Copy the results that were not computed in place. `a, b = b, a` needs a temporary."""
        moves = [
            (self.view_of(node), destination)
            for node, destination in self.final_writes
            if destination.size
        ]
        moves = [
            (source, destination)
            for source, destination in moves
            if not source.same_elements(destination)
        ]
        written = {destination.buffer for _, destination in moves}
        moves = [
            (self.calls.copy_of(s) if s.buffer in written else s, destination)
            for s, destination in moves
        ]
        for source, destination in moves:
            self.calls.transfer(source, destination)

    def _schedule_assemble(self, node: Node) -> None:
        self.views[node] = self.assembly.complete(node, self.view_of)

    def _schedule_scatter_add(self, node: Node) -> None:
        values, index = map(self.view_of, node.inputs)
        table = self.views[node] = new_array(node.shape, node.dtype)
        self.calls.zero(table)
        write_rows(self.calls, table, index, values, add=True)

    def _schedule_put(self, node: Node) -> None:
        index, row = map(self.view_of, node.inputs[1:])
        table = self.views[node] = self._to_overwrite(node, [0])[0]
        self.occupants[table.buffer] = node
        write_rows(self.calls, table, index, row, add=False)

    def _to_overwrite(self, node: Node, places: Sequence[int]) -> dict[int, View]:
        """For each of these inputs, its own memory if the node is its last reader, else a copy."""
        uses, views = Counter(map(storage, node.inputs)), {}
        for place in places:
            view, source = self.view_of(node.inputs[place]), storage(node.inputs[place])
            is_own = self.occupants.get(view.buffer) is source and self._is_free(view.buffer)
            is_whole = view.size == view.buffer.size and _is_plain(view)
            views[place] = (
                view if is_own and is_whole and uses[source] == 1 else self.calls.copy_of(view)
            )
        return views

    def _schedule_check(self, node: Node) -> None:
        largest = self.calls.copy_of(self.view_of(node.inputs[0]))
        limit = np.uint32(node.attributes["limit"]).tobytes()
        call = self.calls.jump_unless_less(largest, constant(limit, largest.buffer.dtype))
        self.checks.append((call, Check(largest, **node.attributes)))

    def _schedule_loop(self, node: Node, results: list[Node]) -> None:
        inputs = [self.view_of(value) for value in node.inputs]
        views = schedule_loop(self.calls, node, inputs, self._to_overwrite, self._schedule_body)
        for result in results:
            view = self.views[result] = views[result.attributes["index"]]
            if not node.attributes["length"] or view.buffer in self.occupants:
                self.occupants[view.buffer] = result

    def _schedule_body(
        self, loop: Node, inputs: list[View], final_writes: list[tuple[Node, View]]
    ) -> None:
        densities = [self.densities[value] for value in loop.inputs]
        Scheduler(
            loop.attributes["body"], self.calls, self.checks, inputs, final_writes, densities
        ).run()


def _is_plain(view: View) -> bool:
    return view.same_elements(View.of(view.buffer, view.shape))
