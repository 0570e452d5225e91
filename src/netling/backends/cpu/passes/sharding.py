"""Data parallelism: a batch is cut into shards, and one thread takes each through the network.

Threads that share each kernel must meet after each, and much of what they read was made by another
core. With shards they meet once, and a shard's arrays stay in one core's cache. A sum over the
batch, such as a weight's gradient, becomes a sum of the shards' partial sums. The number of shards
follows from the shapes alone, so the number of threads changes no bit.

An ensemble that is trained as one stack is cut into its members instead. Each shard then has
weights of its own, and updates them too.
"""

import math
from collections.abc import Iterator

from netling.backends.cpu.passes.fusion import CONTRACTIONS
from netling.backends.cpu.passes.shard_axes import Shards
from netling.backends.cpu.passes.shard_map import with_shard_map
from netling.backends.cpu.passes.shard_propagation import Propagation, is_stacked_layer
from netling.backends.cpu.passes.work import work_of
from netling.backends.cpu.target import L2_CACHE
from netling.core.graph import Graph, Node

_LEAST_WORK = 2**18  # with less, one thread is as quick
_LEAST_PER_ITERATION = 2**14  # of a loop
_LEAST_PER_MEMBER = 2**15  # members with less work share a shard
_FEWEST_ODD = 7  # of fewer shards, the last would leave one of two threads idle for too long
_FEWEST_ROWS = 8  # of a batch
_FEWEST_TO_PREDICT = 32  # rows, from which reading all weights twice costs little
_FULL_TILE = {"matmul": 8, "convolve": 16}  # the rows that each of more than two shards needs
_LARGE_IMAGES = 2 * L2_CACHE  # results in a shard, which fill tiles however few its rows are
_MOST_SHARDS = 64
_RESULTS_PER_WEIGHT = 0.5  # times the square of the ideal number of shards
_TOO_FEW, _TOO_MANY = 0.03, 0.04  # the share of time that each factor of two from the ideal loses
_MASKING = 0.02  # and that which it takes to keep padding out of the sums


def shard_batch(graph: Graph) -> Graph:
    """An equivalent graph, or the same one if shards would gain nothing."""
    found = Propagation(graph, {})
    if not (count := _count(found)):
        return graph
    for node in list(found.partial):
        # Where partial sums would outweigh the operands, those leave the shards instead.
        if node.operation in CONTRACTIONS and count * node.size > sum(x.size for x in node.inputs):
            del found.partial[node]
    found.pull([*graph.outputs, *graph.updates.values()])
    count = _count(found)  # what was pulled in may have fewer rows
    if not count or any(axis and x in graph.updates for x, axis in found.needed_from_before()):
        return graph  # a variable that is cut could not be updated in place
    return with_shard_map(found, Shards(found.rows(), count))


def shard_members(graph: Graph) -> Graph:
    """An equivalent graph, or the same one if it trains no stack of independent networks."""
    if not any(map(is_stacked_layer, graph.nodes)):
        return graph
    found = Propagation(graph, {}, is_stacked_layer)
    found.pull([*graph.outputs, *graph.updates.values()])
    if not (count := _count_members(found)):
        return graph
    return with_shard_map(found, Shards(found.rows(), count))


def _count_members(found: Propagation) -> int:
    """How many shards, or 0. It divides the members, as padded weights would need a copy."""
    updates = found.graph.updates.values()
    if not (work := _work_inside(found)) or found.inside.keys().isdisjoint(updates):
        return 0
    members, most = found.rows(), min(int(work // _LEAST_PER_MEMBER), _MOST_SHARDS)
    counts = (count for count in range(most, 1, -1) if not members % count)
    return next((count for count in counts if count % 2 == 0 or count >= _FEWEST_ODD), 0)


def _work_inside(found: Propagation) -> float:
    """It counts as none if it is little, or less than what remains outside."""
    inside = sum(map(work_of, (*found.inside, *found.partial)))
    return inside if inside >= max(_LEAST_WORK, sum(map(work_of, found.nodes)) / 2) else 0


def is_parallel_loop(node: Node) -> bool:
    """Whether it is a `stacked_loop` whose iterations can be shards: none needs another or fails.

    A `scan` is left as it is, since it may be there to save memory.
    """
    if node.operation != "loop" or node.inputs[0].operation == "constant":
        return False
    body, length = node.attributes["body"], node.attributes["length"]
    if not length or body.updates or body.checks:
        return False
    return bool(work_of(node) >= length * _LEAST_PER_ITERATION)


def _count(found: Propagation) -> int:
    """How many shards, or 0.

    More of them stay better in a cache and suit more cores, but each reads all weights. If those
    outweigh the activations, and change in each step, threads do better to keep a part each.
    """
    if not _work_inside(found):
        return 0
    contractions, rows = list(_contractions(found, 1)), found.rows()
    if sum(times for *_, times in contractions) < 2:  # threads meet only once as it is
        return 0
    results = sum(times * node.size for node, _, times in contractions)
    layers = [node for node, has_weights, _ in contractions if has_weights]
    weights = sum(node.inputs[1].size for node in layers)
    is_training = any(node.operation in CONTRACTIONS for node in found.after)
    most = min(map(_full_tiles, layers), default=rows)
    largest = max((node.size for node in layers if node.operation == "convolve"), default=0)
    most = min(max(most, largest // _LARGE_IMAGES), rows)
    ideal = math.sqrt(results / (_RESULTS_PER_WEIGHT * max(weights, 1)))
    if ideal < 2:
        return 2 if not is_training and rows >= _FEWEST_TO_PREDICT else 0
    if rows < _FEWEST_ROWS:  # then padding would be much of the work
        counts = [count for count in range(2, most + 1) if not rows % count]
    else:
        counts = [2, *range(3, min(most, _MOST_SHARDS) + 1)]
    return min(counts, key=lambda count: _loss(Shards(rows, count), ideal), default=0)


def _loss(shards: Shards, ideal: float) -> float:
    """The share of time by which these shards are expected to be slower than ideal ones."""
    doublings = math.log2(shards.count / ideal)
    padding = shards.padding / shards.rows + _MASKING if shards.padding else 0
    left_over = shards.count % 2 / shards.count  # one of two threads has a shard less
    return max(_TOO_MANY * doublings, -_TOO_FEW * doublings) + padding + left_over


def _full_tiles(layer: Node) -> int:
    rows = layer.shape[0] if layer.operation == "convolve" else layer.shape[-2]
    return rows // _FULL_TILE[layer.operation]


def _contractions(found: Propagation, times: int) -> Iterator[tuple[Node, bool, int]]:
    """Each matmul and convolution inside, whether its right operand is whole, and its runs."""
    for node, axes in found.inside.items():
        if node in found.scans:
            yield from _contractions(found.scans[node], times * node.attributes["length"])
        elif node.operation in CONTRACTIONS:
            yield node, not axes[2], times
