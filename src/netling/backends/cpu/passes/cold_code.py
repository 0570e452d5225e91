"""Which kernels do so little of a graph's work that they are not worth optimizing.

LLVM takes a quarter of the time without optimizing, and the results keep every bit.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from netling.backends.analysis import kind_of
from netling.backends.cpu.passes.fusion import CONTRACTIONS, FusedGroup
from netling.core.graph import Node

_COLD_SHARE = 0.001  # of the work, for all of them together; they run a few times slower
_LEAST_WORK = 32  # a single number takes as long as so many in a long loop
_TERMS_PER_STEP = 4  # multiply-adds of a matmul in the time of one element-wise step


def cold_groups(groups: Sequence[FusedGroup]) -> set[int]:
    """Their places in the list. Work that is hard to estimate, such as a loop, is left out."""
    work = {place: sum(map(_work, group.nodes)) for place, group in enumerate(groups)}
    places = sorted(filter(lambda place: math.isfinite(work[place]), work), key=work.__getitem__)
    totals = list(accumulate(work[place] for place in places))
    pairs = zip(places, totals, strict=True)
    return {place for place, total in pairs if total < _COLD_SHARE * totals[-1]}


def _work(node: Node) -> float:
    """In element-wise steps on one number."""
    if node.operation in CONTRACTIONS:
        right = node.inputs[1].shape
        taps = right[: len(node.attributes["strides"])] if node.operation == "convolve" else ()
        return node.size * math.prod(taps) * right[-2] / _TERMS_PER_STEP
    if kind_of(node) == "reduction":
        return max(node.inputs[0].size, _LEAST_WORK)
    if kind_of(node) == "elementwise" or node.operation == "gather":
        return max(node.size, _LEAST_WORK)
    return math.inf
