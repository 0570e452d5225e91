"""Testing what was selected, instead of each candidate.

Max pooling after a ReLU passes a gradient on to an element if that won its window and is positive.
But the winner is also the pooled value. Testing that one reads a quarter as much, and only once.
"""

from netling.backends.analysis import add_primitive
from netling.backends.cpu.passes.copying import GraphCopy
from netling.core.graph import Graph, Node

_Choices = dict[tuple[Node, int, Node], Node]  # each `where`, by a condition, a branch, its value


def merge_tests(graph: Graph) -> Graph:
    """An equivalent graph, or the same one if there is nothing to gain."""
    nodes = graph.live_nodes()
    choices: _Choices = {}
    winners = {}
    for node in nodes:
        if node.operation == "where":
            if winner := _winner(node, choices):
                winners[node] = winner
            for branch in 1, 2:
                if node.inputs[branch].shape == node.shape:
                    choices.setdefault((node.inputs[0], branch, node.inputs[branch]), node)
    if not winners:
        return graph
    new = GraphCopy(graph)
    for node in nodes:
        inputs = [new[each] for each in node.inputs]
        if node in winners:
            inputs[0] = add_primitive(new.graph, "less", inputs[0].inputs[0], new[winners[node]])
        new.keep(node, inputs)
    return new.finish()


def _winner(node: Node, choices: _Choices) -> Node | None:
    """For `where(limit < x, value, zero)`, a node that equals `x` where `value` is not `zero`."""
    test, value, zero = node.inputs
    if test.operation != "less":
        return None
    winner = test.inputs[1]
    while value.operation == "where" and zero in value.inputs[1:]:
        branch = 1 if value.inputs[2] is zero else 2
        if (key := (value.inputs[0], branch, winner)) not in choices:
            break
        winner, value = choices[key], value.inputs[branch]
    return None if winner is test.inputs[1] else winner
