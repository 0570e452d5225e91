"""What every pass does: build a new graph from an old one, node by node."""

from collections.abc import Iterable

from netling.core.graph import Graph, Node


class GraphCopy(dict[Node, Node]):
    """Maps old nodes to those of `graph`, which starts with the same inputs."""

    def __init__(self, old: Graph) -> None:
        self.old, self.graph = old, Graph()
        super().__init__({x: self.graph.add_input(x.shape, x.dtype) for x in old.inputs})

    def keep(self, node: Node, inputs: Iterable[Node] | None = None) -> None:
        """Copy a node that has no copy yet, with its usual inputs or the given new ones."""
        if node not in self:
            given = tuple(map(self.__getitem__, node.inputs) if inputs is None else inputs)
            operation, attributes = node.operation, node.attributes
            self[node] = self.graph.add(operation, given, attributes, node.shape, node.dtype)

    def finish(self) -> Graph:
        """The new graph, with the old one's outputs and updates."""
        self.graph.outputs = [self[node] for node in self.old.outputs]
        self.graph.updates = {self[old]: self[new] for old, new in self.old.updates.items()}
        return self.graph
