"""Estimating the share of non-zero elements. A wrong estimate only costs time."""

import math
from collections.abc import Sequence

import numpy as np

from netling.backends.analysis import kind_of
from netling.core.dtypes import Array
from netling.core.graph import Graph, Node

_SAMPLED_ROWS = 32
_SHORTEST_ROW = 32  # shorter ones have too little to skip


def measure(array: Array) -> float:
    """The share of non-zero elements, in tenths so that similar data gets the same program."""
    if array.ndim < 2 or not array.size or math.prod(array.shape[1:]) < _SHORTEST_ROW:
        return 1
    sample = array[:: -(-len(array) // _SAMPLED_ROWS)]
    share = np.count_nonzero(sample) / sample.size
    return max(round(share, 1), 0.05) if share < 0.45 else 1


def propagate(graph: Graph, inputs: Sequence[float]) -> dict[Node, float]:
    """Each node's density, given those of the inputs."""
    densities = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        if node.operation in ("gather", "cast", "divide") or kind_of(node) == "view":
            densities[node] = densities[node.inputs[0]]
        elif node.operation == "multiply":
            densities[node] = min(densities[each] for each in node.inputs)
        else:
            densities.setdefault(node, 1)
    return densities
