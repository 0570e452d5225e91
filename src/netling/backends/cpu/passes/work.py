"""Estimating how long a node takes, before any kernel is chosen."""

import math

from netling.backends.analysis import kind_of
from netling.backends.cpu.passes.fusion import CONTRACTIONS, PUTS
from netling.core.graph import Node

_LEAST_WORK = 32  # a single number takes as long as so many in a long loop
TERMS_PER_STEP = 4  # multiply-adds of a matmul in the time of one element-wise step


def work_of(node: Node) -> float:
    """In element-wise steps on one number. It is infinite if only the run will tell."""
    kind = kind_of(node)
    if kind in ("view", "input", "constant", "result"):
        return 0
    if node.operation in CONTRACTIONS:
        right = node.inputs[1].shape
        taps = right[: len(node.attributes["strides"])] if node.operation == "convolve" else ()
        return node.size * math.prod(taps) * right[-2] / TERMS_PER_STEP
    if "body" in node.attributes:
        length: int = node.attributes["length"]
        body = node.attributes["body"]
        return length * sum(map(work_of, body.live_nodes())) if length else math.inf
    if node.operation in (*PUTS, "unslice", "last_positions"):  # they write a part of their result
        return max(node.inputs[-1].size, _LEAST_WORK)
    is_reducing = kind == "reduction" or node.operation in ("scatter_add", "top_k")
    return max(node.size, node.inputs[0].size if is_reducing else 0, _LEAST_WORK)
