"""Turns a whole graph, loops included, into one flat list of kernel calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from netling.backends.analysis import kind_of
from netling.backends.cpu.planning.assembly import Assembly
from netling.backends.cpu.planning.density import propagate
from netling.backends.cpu.planning.fusion import Group, Scheduler, same_order, storage
from netling.backends.cpu.planning.lookups import lower_gather, write_rows
from netling.backends.cpu.planning.loops import plan_loop
from netling.backends.cpu.planning.lowering import Lowering
from netling.backends.cpu.planning.products import lower_product
from netling.backends.cpu.planning.reductions import lower_reduction
from netling.backends.cpu.planning.simplify import simplify
from netling.backends.cpu.planning.steps import Step, Steps
from netling.backends.cpu.planning.views import Buffer, View, constant, new_array
from netling.backends.cpu.target import Target
from netling.core.graph import Graph, Node


class Check(NamedTuple):
    """A range check: the value that it found, and the node's limit and message."""

    largest: View
    limit: int
    message: str


class Plan(NamedTuple):
    """The program ends at step `len(steps)`, or at `len(steps) + 1 + i` if check `i` fails."""

    steps: list[Step]
    external: list[Buffer]  # the graph's inputs, then its outputs
    checks: list[Check]


def plan(graph: Graph, target: Target, densities: Sequence[float]) -> Plan:
    """`densities` tell for each input what share of it is expected not to be zero."""
    graph = simplify(graph)
    steps = Steps(target)
    checks: list[tuple[Step, Check]] = []
    inputs = [new_array(node.shape, node.dtype, external=True) for node in graph.inputs]
    outputs = [new_array(node.shape, node.dtype, external=True) for node in graph.outputs]
    endings = [
        (after, inputs[before.attributes["index"]]) for before, after in graph.updates.items()
    ]
    endings += zip(graph.outputs, outputs, strict=True)
    Planner(graph, steps, checks, inputs, endings, densities).run()
    for number, (step, _) in enumerate(checks):
        step.jump = len(steps) + 1 + number
    return Plan(steps, [view.buffer for view in inputs + outputs], [check for _, check in checks])


class Planner:
    """Plans one graph. `endings` tell where values must end up, which may be where an input was."""

    def __init__(
        self,
        graph: Graph,
        steps: Steps,
        checks: list[tuple[Step, Check]],
        inputs: list[View],
        endings: list[tuple[Node, View]],
        densities: Sequence[float],
    ) -> None:
        self.steps, self.checks = steps, checks
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        self.densities = propagate(graph, densities)
        self.groups = Scheduler(graph).groups()
        self.endings = endings
        self.homes = {same_order(node): view for node, view in reversed(self.endings)}
        # The buffers that this graph may overwrite, and the value that each holds at the moment.
        written = {view.buffer for _, view in endings}
        self.tenants = {v.buffer: node for node, v in self.views.items() if v.buffer in written}
        unclaimed = {n: view for n, view in self.homes.items() if view.buffer not in self.tenants}
        self.assembly = Assembly(steps, [each.head for each in self.groups if each.head], unclaimed)
        self.last_use: dict[Node, int] = {}
        self.last_check = -1
        for time, group in enumerate(self.groups):
            for node in group.nodes:
                self.last_use.update((storage(value), time) for value in node.inputs)
            if group.head in graph.checks:
                self.last_check = time
        self.last_use.update((storage(node), len(self.groups)) for node, _ in self.endings)
        self.time = 0

    def run(self) -> None:
        for self.time, group in enumerate(self.groups):  # noqa: B020
            operation = group.head.operation if group.head else ""
            special = getattr(self, f"_plan_{operation}", None)
            if special:
                special(group.head, group.body)
            else:
                self._fused(group)
        self._deliver()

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
        return source.reshaped(node.shape) or self.steps.copy_of(source).split(node.shape)

    def _is_free(self, buffer: Buffer) -> bool:
        """Whether the current kernel is the last to need the buffer, and no check can fail yet."""
        tenant = self.tenants.get(buffer)
        return tenant is None or self.last_use.get(tenant, -1) <= self.time >= self.last_check

    def _fused(self, group: Group) -> None:
        results = [node for node in group.nodes if self.last_use.get(node, -1) > self.time]
        homes = {node: self.homes[node] for node in results if node in self.homes}
        homes = {node: view for node, view in homes.items() if self._is_free(view.buffer)}
        pieces = {
            node: partial(self.assembly.place_of, node)
            for node in results
            if node in self.assembly.owners and node not in homes
        }
        lowering = Lowering(self.steps, self.view_of, group, results, homes, pieces)
        if group.head is None:
            views = lowering.elementwise()
        elif kind_of(group.head) == "reduction":
            views = lower_reduction(lowering, group.head)
        elif group.head.operation == "gather":
            views = lower_gather(lowering, group.head)
        else:
            views = lower_product(
                lowering, group.head, [self.densities[n] for n in group.head.inputs]
            )
        self.views |= views
        self.tenants |= {view.buffer: n for n, view in views.items() if view.buffer in self.tenants}

    def _deliver(self) -> None:
        """Copy what was not computed in its place. `a, b = b, a` needs a detour."""
        moves = [(self.view_of(node), home) for node, home in self.endings if home.size]
        moves = [(source, home) for source, home in moves if not source.same_elements(home)]
        written = {home.buffer for _, home in moves}
        moves = [(self.steps.copy_of(s) if s.buffer in written else s, home) for s, home in moves]
        for source, home in moves:
            self.steps.transfer(source, home)

    def _plan_assemble(self, node: Node, _: list[Node]) -> None:
        self.views[node] = self.assembly.complete(node, self.view_of)

    def _plan_scatter_add(self, node: Node, _: list[Node]) -> None:
        values, index = map(self.view_of, node.inputs)
        table = self.views[node] = new_array(node.shape, node.dtype)
        self.steps.zero(table)
        write_rows(self.steps, table, index, values, add=True)

    def _plan_put(self, node: Node, _: list[Node]) -> None:
        index, row = map(self.view_of, node.inputs[1:])
        table = self.views[node] = self._to_overwrite(node, [0])[0]
        self.tenants[table.buffer] = node
        write_rows(self.steps, table, index, row, add=False)

    def _to_overwrite(self, node: Node, places: Sequence[int]) -> dict[int, View]:
        """For each of these inputs, its own memory if the node is its last reader, else a copy."""
        uses, views = Counter(map(storage, node.inputs)), {}
        for place in places:
            view, source = self.view_of(node.inputs[place]), storage(node.inputs[place])
            is_own = self.tenants.get(view.buffer) is source and self._is_free(view.buffer)
            is_whole = view.size == view.buffer.size and _is_plain(view)
            views[place] = (
                view if is_own and is_whole and uses[source] == 1 else self.steps.copy_of(view)
            )
        return views

    def _plan_check(self, node: Node, _: list[Node]) -> None:
        largest = self.steps.copy_of(self.view_of(node.inputs[0]))
        limit = np.uint32(node.attributes["limit"]).tobytes()
        step = self.steps.jump_unless_less(largest, constant(limit, largest.buffer.dtype))
        self.checks.append((step, Check(largest, **node.attributes)))

    def _plan_loop(self, node: Node, results: list[Node]) -> None:
        inputs = [self.view_of(value) for value in node.inputs]
        views = plan_loop(self.steps, node, inputs, self._to_overwrite, self._plan_body)
        for result in results:
            view = self.views[result] = views[result.attributes["index"]]
            if not node.attributes["length"] or view.buffer in self.tenants:
                self.tenants[view.buffer] = result

    def _plan_body(self, loop: Node, inputs: list[View], endings: list[tuple[Node, View]]) -> None:
        densities = [self.densities[value] for value in loop.inputs]
        Planner(loop.attributes["body"], self.steps, self.checks, inputs, endings, densities).run()


def _is_plain(view: View) -> bool:
    return view.same_elements(View.of(view.buffer, view.shape))
