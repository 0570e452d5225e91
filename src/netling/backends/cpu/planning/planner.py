"""Turns a whole graph, loops included, into one flat list of kernel calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netling.backends.analysis import kind_of
from netling.backends.cpu.kernels import Instruction, Kernel
from netling.backends.cpu.planning.density import propagate
from netling.backends.cpu.planning.fusion import Group, Scheduler, same_order, storage
from netling.backends.cpu.planning.lowering import Lowering, write_rows
from netling.backends.cpu.planning.products import lower_product
from netling.backends.cpu.planning.simplify import simplify
from netling.backends.cpu.planning.steps import Arguments, Step, Steps
from netling.backends.cpu.planning.views import Buffer, View
from netling.backends.cpu.target import Target
from netling.core.dtypes import INT32, DType, Shape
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
    inputs = [_array(node.shape, node.dtype, external=True) for node in graph.inputs]
    outputs = [_array(node.shape, node.dtype, external=True) for node in graph.outputs]
    Planner(graph, steps, checks, inputs, outputs, densities).run()
    for number, (step, _) in enumerate(checks):
        step.jump = len(steps) + 1 + number
    return Plan(steps, [view.buffer for view in inputs + outputs], [check for _, check in checks])


def _array(shape: Shape, dtype: DType, external: bool = False) -> View:
    return View.of(Buffer(dtype, math.prod(shape), external), shape)


def _constant(content: bytes, dtype: DType) -> View:
    return View.of(Buffer(dtype, 1, content=content), ())


class Planner:
    """Plans one graph. An updated input's new value ends up where the old one was."""

    def __init__(
        self,
        graph: Graph,
        steps: Steps,
        checks: list[tuple[Step, Check]],
        inputs: list[View],
        outputs: list[View],
        densities: Sequence[float],
    ) -> None:
        self.steps, self.checks = steps, checks
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        self.densities = propagate(graph, densities)
        self.groups = Scheduler(graph).groups()
        self.endings = [(after, self.views[before]) for before, after in graph.updates.items()]
        self.endings += zip(graph.outputs, outputs, strict=True)
        self.homes = {same_order(node): view for node, view in reversed(self.endings)}
        # The buffers that this graph may overwrite, and the value that each holds at the moment.
        self.tenants = {self.views[before].buffer: before for before in graph.updates}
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
            return _constant(node.attributes["bits"], node.dtype)
        source = self.view_of(node.inputs[0])
        if node.operation == "transpose":
            return source.transposed(node.attributes["axes"])
        if node.operation == "slice":
            return source.sliced(node.attributes["ranges"])
        if node.operation == "broadcast":
            return source.broadcast(node.shape)
        return source.reshaped(node.shape) or self._copy_of(source).split(node.shape)

    def _copy_of(self, source: View) -> View:
        copy = _array(source.shape, source.buffer.dtype)
        self.steps.transfer(source, copy)
        return copy

    def _is_free(self, buffer: Buffer) -> bool:
        """Whether the current kernel is the last to need the buffer, and no check can fail yet."""
        tenant = self.tenants.get(buffer)
        return tenant is None or self.last_use.get(tenant, -1) <= self.time >= self.last_check

    def _fused(self, group: Group) -> None:
        results = [node for node in group.nodes if self.last_use.get(node, -1) > self.time]
        homes = {node: self.homes[node] for node in results if node in self.homes}
        homes = {node: view for node, view in homes.items() if self._is_free(view.buffer)}
        lowering = Lowering(self.steps, self.view_of, group, results, homes)
        if group.head is None:
            views = lowering.elementwise()
        elif kind_of(group.head) == "reduction":
            views = lowering.reduction(group.head)
        elif group.head.operation == "gather":
            views = lowering.gather(group.head)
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
        moves = [(self._copy_of(s) if s.buffer in written else s, home) for s, home in moves]
        for source, home in moves:
            self.steps.transfer(source, home)

    def _zeros(self, node: Node) -> View:
        view = self.views[node] = _array(node.shape, node.dtype)
        self.steps.transfer(_constant(bytes(4), node.dtype).broadcast(node.shape), view)
        return view

    def _plan_concatenate(self, node: Node, _: list[Node]) -> None:
        whole = self.views[node] = self.steps.temporary(node.shape, node.dtype)
        axis, starts = node.attributes["axis"], node.attributes["starts"]
        ranges = [range(length) for length in node.shape]
        for number, piece in enumerate(node.inputs):
            ranges[axis] = range(starts[number], starts[number + 1])
            self.steps.transfer(self.view_of(piece), whole.sliced(ranges))

    def _plan_unslice(self, node: Node, _: list[Node]) -> None:
        part = self._zeros(node).sliced(node.attributes["ranges"])
        self.steps.transfer(self.view_of(node.inputs[0]), part)

    def _plan_scatter_add(self, node: Node, _: list[Node]) -> None:
        values, index = map(self.view_of, node.inputs)
        write_rows(self.steps, self._zeros(node), index, values, add=True)

    def _plan_put(self, node: Node, _: list[Node]) -> None:
        index, row = map(self.view_of, node.inputs[1:])
        table = self.views[node] = self._to_overwrite(node, 0)
        self.tenants[table.buffer] = node
        write_rows(self.steps, table, index, row, add=False)

    def _to_overwrite(self, node: Node, place: int) -> View:
        """An input's own memory if the node is the last to need it, and else a copy."""
        view, source = self.view_of(node.inputs[place]), storage(node.inputs[place])
        reusable = self.tenants.get(view.buffer) is source and self._is_free(view.buffer)
        is_alone = [storage(value) for value in node.inputs].count(source) == 1
        whole = view.size == view.buffer.size and _is_plain(view)
        return view if reusable and is_alone and whole else self._copy_of(view)

    def _plan_check(self, node: Node, _: list[Node]) -> None:
        largest = self._copy_of(self.view_of(node.inputs[0]))
        limit = np.uint32(node.attributes["limit"]).tobytes()
        step = self._jump_unless_less(largest, _constant(limit, largest.buffer.dtype))
        self.checks.append((step, Check(largest, **node.attributes)))

    def _jump_unless_less(self, value: View, limit: View, advance: bool = False) -> Step:
        """A step that compares two numbers, after adding 1 to the first if it is to `advance`."""
        arguments, name = Arguments(), value.buffer.dtype.name
        access = arguments.read(value.split((1,)))
        body = (
            Instruction("load", name, (), access),
            Instruction("constant", name, (), np.int32(advance).tobytes()),
            Instruction("add", name, (0, 1)),
            Instruction("load", name, (), arguments.read(limit.split((1,)))),
            Instruction("less_equal", "bool", (3, 2)),
        )
        stores = ((2, access),) if advance else ()
        return self.steps.call(Kernel((1,), body, stores, returns=True), arguments)

    def _plan_loop(self, node: Node, results: list[Node]) -> None:
        body: Graph = node.attributes["body"]
        inputs = [self.view_of(value) for value in node.inputs]
        for before in body.updates:
            place = before.attributes["index"]
            inputs[place] = self._to_overwrite(node, place)
        count = inputs[0]
        inputs[0] = self._copy_of(_constant(np.int32(-1).tobytes(), INT32))
        start = len(self.steps)
        test = self._jump_unless_less(inputs[0], count, advance=True)
        self.steps.transposed.clear()  # the body may change their sources, or never run
        densities = [self.densities[value] for value in node.inputs]
        Planner(body, self.steps, self.checks, inputs, [], densities).run()
        self.steps.transposed.clear()
        self._jump_unless_less(inputs[0], count, advance=True).then = start + 1
        test.jump = self.steps[-1].jump = len(self.steps)
        for step in self.steps[start + 1 :]:
            step.rare |= node.attributes["rare"]
        for result in results:
            view = self.views[result] = inputs[result.attributes["index"]]
            self.tenants[view.buffer] = result


def _is_plain(view: View) -> bool:
    return view.same_elements(View.of(view.buffer, view.shape))
