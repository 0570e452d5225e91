"""Operator fusion: which nodes share a kernel, and in which order the kernels run.

A kernel starts from one node, its anchor, which is often a matmul or a sum. It takes in every
element-wise node of the same shape that can run on its values while they are still in registers.
That is how a weight's gradient and its whole optimizer update become one pass, for any optimizer.
"""

from collections import defaultdict
from typing import NamedTuple

from netling.backends.analysis import kind_of, squeezed
from netling.backends.cpu.target import L1_CACHE
from netling.core.graph import Graph, Node, position_of

CONTRACTIONS = "matmul", "convolve"
PUTS = "put", "put_distinct"
_FUSING_ANCHORS = *CONTRACTIONS, "gather"
_FUSING_KINDS = "elementwise", "reduction"
_CHEAP_TO_COPY = 16  # elements
_MOST_SCALARS = 100  # scalar nodes in one kernel; LLVM's time grows faster than they do


class FusedGroup(NamedTuple):
    """One kernel's nodes: `prologue` computes a reduction's input, and `body` follows `anchor`.

    After a gather, `write_back` may be a `put` of new values into the very rows that it read.
    """

    anchor: Node | None
    prologue: list[Node]
    body: list[Node]
    write_back: Node | None = None

    @property
    def nodes(self) -> list[Node]:
        return [*self.prologue, *([self.anchor] if self.anchor else []), *self.body]


def storage(node: Node) -> Node:
    """The node whose memory a view looks at."""
    while kind_of(node) == "view":
        node = node.inputs[0]
    return node


def skip_trivial_views(node: Node) -> Node:
    """The node behind any views that only add, drop or move axes of length 1."""
    while kind_of(node) == "view" and node.operation != "slice":
        (source,) = node.inputs
        moved = [axis for axis in node.attributes.get("axes", ()) if source.shape[axis] != 1]
        if squeezed(source.shape) != squeezed(node.shape) or moved != sorted(moved):
            break
        node = source
    return node


def _reads_elementwise(consumer: Node, value: Node) -> bool:
    """Whether the consumer needs each element of `value` once, at that element's own index."""
    kind = kind_of(consumer)
    if kind == "elementwise" and squeezed(value.shape) != squeezed(consumer.shape):
        return False
    return kind in _FUSING_KINDS and skip_trivial_views(value) is storage(value)


class Fuser:
    """Groups a graph's nodes. A *unit* is a node with the element-wise nodes that only it uses."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        nodes = [n for n in graph.live_nodes() if kind_of(n) not in ("view", "input", "constant")]
        self.unit_of = self._find_units(nodes)
        self.members: dict[Node, list[Node]] = defaultdict(list)
        self.readers: dict[Node, set[Node]] = defaultdict(set)  # of a node or an input
        self.sharers: dict[Node, set[Node]] = defaultdict(set)  # the readers of just that view
        self.needs: dict[Node, set[Node]] = defaultdict(set)
        self.needs_stored: dict[Node, set[Node]] = defaultdict(set)
        for node in nodes:
            unit = self.unit_of[node]
            self.members[unit].append(node)
            for value in node.inputs:
                source = self.unit_of.get(storage(value), storage(value))
                if source is not unit:
                    self.readers[source].add(unit)
                    self.sharers[value].add(unit)
                    if source in self.members:
                        self.needs[unit].add(source)
                        if not _reads_elementwise(node, value):
                            self.needs_stored[unit].add(source)
        self.replaces = {storage(after): before for before, after in graph.updates.items()}
        self.replaces |= {n: storage(n.inputs[0]) for n in nodes if n.operation in PUTS}
        self.done: set[Node] = set()
        # Unrelated work on single numbers shares a kernel only where each call counts. Apart, equal
        # pieces share their code, as Adam's corrections for each weight do.
        self.is_tiny = all(node.size <= L1_CACHE for node in nodes)

    def _find_units(self, nodes: list[Node]) -> dict[Node, Node]:
        results = {storage(node) for node in [*self.graph.outputs, *self.graph.updates.values()]}
        uses: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
        for node in nodes:
            for value in node.inputs:
                uses[storage(value)].append((node, value))
        unit_of: dict[Node, Node] = {}
        for node in reversed(nodes):
            units = {unit_of[consumer] for consumer, _ in uses[node]}
            private = len(units) == 1 and node not in results and kind_of(node) == "elementwise"
            if node.operation == "result":
                unit_of[node] = node.inputs[0]
            elif private and all(_reads_elementwise(*use) for use in uses[node]):
                unit_of[node] = units.pop()
            else:
                unit_of[node] = node
        return unit_of

    def siblings(self, unit: Node) -> set[Node]:
        """The units that read one of the same large arrays, which one pass then serves."""
        if unit.size <= L1_CACHE:
            return set()
        values = (value for node in self.members[unit] for value in node.inputs)
        return {each for value in values if value.size == unit.size for each in self.sharers[value]}

    def groups(self) -> list[FusedGroup]:
        groups = []
        ready = {unit for unit in self.members if not self.needs[unit]}
        while ready:
            units = self._choose(ready)
            put = self._write_back(units)
            finished = [*units, put] if put else units
            self.done.update(finished)
            followers = {reader for unit in finished for reader in self.readers[unit]}
            ready |= {unit for unit in followers if self.needs[unit] <= self.done}
            ready -= self.done
            anchor = None if kind_of(units[0]) == "elementwise" else units[0]
            members = self.members[units[0]]
            prologue = [node for node in members if anchor and node.position < anchor.position]
            nodes = [node for unit in units for node in self.members[unit] if node is not anchor]
            body = sorted(nodes[len(prologue) :], key=position_of)
            groups.append(FusedGroup(anchor, prologue, body, put))
        return groups

    def _write_back(self, units: list[Node]) -> Node | None:
        """The `put` that a gather's kernel can do too, if nothing else needs the old rows."""
        gather = units[0]
        if gather.operation != "gather" or not self.done.issuperset(self.graph.checks):
            return None
        others = self.readers[gather.inputs[0]] - self.done - {gather}
        put = others.pop() if len(others) == 1 else None
        if put is None or put.operation != "put_distinct" or put.inputs[:2] != gather.inputs:
            return None
        has_vectors = len(gather.shape) > 1 and gather.shape[-1] > 1  # they stay within a row
        return put if has_vectors and put.inputs[2] in units else None

    def _choose(self, ready: set[Node]) -> list[Node]:
        """The next kernel's units.

        Element-wise work goes first, since later kernels can only take in what waits for nothing
        else. A kernel that replaces a variable waits until nobody needs the old value, so that
        it can write in place.
        """
        seeds = sorted(ready, key=_priority)
        for seed in seeds:
            units = self._grow(seed, ready)
            replaced = [self.replaces[unit] for unit in units if unit in self.replaces]
            if not any(
                old.size > _CHEAP_TO_COPY and self.readers[old] - self.done - set(units)
                for old in replaced
            ):
                return units
        return self._grow(seeds[0], ready)

    def _grow(self, seed: Node, ready: set[Node]) -> list[Node]:
        """The seed, and all element-wise units that can join its kernel."""
        units = [seed]
        if kind_of(seed) not in _FUSING_KINDS and seed.operation not in _FUSING_ANCHORS:
            return units
        shape = squeezed(seed.shape)
        inside = {seed}
        for unit in units:  # the list grows meanwhile
            candidates = self.readers[unit]
            if not shape and self.is_tiny:
                candidates = candidates | ready
            if kind_of(seed) == "elementwise":
                candidates = candidates | (self.siblings(unit) & ready)
            for candidate in sorted(candidates - inside, key=position_of):
                # Its other inputs may join too, as an LSTM's gates do with its cell state.
                waiting_for = self.needs[candidate] - self.done
                newcomers = [*sorted(waiting_for - inside, key=position_of), candidate]
                if (
                    candidate not in inside
                    and waiting_for - inside <= ready
                    and not waiting_for & self.needs_stored[candidate]
                    and all(
                        kind_of(each) == "elementwise" and squeezed(each.shape) == shape
                        for each in newcomers
                    )
                ):
                    units += newcomers
                    inside.update(newcomers)
                    if not shape and sum(len(self.members[n]) for n in units) > _MOST_SCALARS:
                        return units
        return units


def _priority(unit: Node) -> tuple[bool, bool, int]:
    """Element-wise work goes first. `put` goes last, when no range check can fail any more."""
    return kind_of(unit) != "elementwise", unit.operation in PUTS, unit.position
