"""Rewrites of a graph that make it cheaper to run, before any kernel is chosen."""

from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from netling.backends.analysis import (
    add_broadcast,
    add_primitive,
    add_slice,
    exact_nodes,
    kind_of,
    unbroadcast,
)
from netling.backends.cpu.passes.copying import GraphCopy
from netling.backends.cpu.passes.pieces import (
    assemble_parts,
    assemble_slice,
    compute_per_piece,
    join_slices,
)
from netling.backends.cpu.passes.recompute import recompute
from netling.backends.cpu.passes.selections import merge_tests
from netling.backends.cpu.passes.sharding import is_parallel_loop, shard_batch, shard_members
from netling.backends.cpu.passes.sparse_updates import compact_gradients, sparse_updates
from netling.backends.cpu.passes.winograd import winograd
from netling.backends.cpu.target import L1_CACHE, L2_CACHE
from netling.core.dtypes import FLOAT32, Shape
from netling.core.graph import PRIMITIVES, Graph, Node, position_of

_SEGMENT, _DEPTH_BLOCK, _MOST_BLOCKS = 256, 1024, 64
_DATA_FOR_SUMS = 3  # the operands are so many times larger than all partial sums together
_NEUTRAL = {"multiply": 1, "add": 0}

Rewrite = Callable[[Node, list[Node]], Node | None]


def simplify(graph: Graph, counts: Counter[str] | None = None, within: str = "") -> Graph:
    """An equivalent graph with the same inputs, outputs and updates.

    `counts` gets how often each rewrite changed something, by its name. If the graph is a body,
    it is `within` a "loop", a "scan", or at any depth a "shard_map".
    """
    counts = Counter() if counts is None else counts
    for shard in () if within in ("scan", "shard_map") else (shard_members, shard_batch):
        if (sharded := shard(graph)) is not graph:
            graph = sharded
            counts[shard.__name__] += 1
            break
    nodes = graph.live_nodes()
    uses = Counter(each for node in nodes for each in node.inputs)
    uses.update([*graph.outputs, *graph.updates.values()])
    new = GraphCopy(graph)
    rewriter = Rewriter(new.graph, exact_nodes(nodes), uses, counts, within)
    for node in nodes:
        if in_pieces := compute_per_piece(node, new, uses):
            new[node] = in_pieces
            counts[compute_per_piece.__name__] += 1
        elif node not in new:
            new[node] = rewriter.rewrite(node, [new[each] for each in node.inputs])
    result = new.finish()
    for run in merge_tests, sparse_updates, compact_gradients, recompute:
        before, result = result, run(result)
        rewriter.counts[run.__name__] += result is not before
    return result


class Rewriter:
    """Builds the new graph node by node."""

    def __init__(
        self,
        graph: Graph,
        exact: set[Node],
        uses: Counter[Node],
        counts: Counter[str],
        within: str,
    ) -> None:
        self.graph, self.exact, self.uses, self.counts = graph, exact, uses, counts
        self.is_outermost, self.in_shard = not within, within == "shard_map"
        # By operation or kind. Each takes an old node and its new inputs, and the first that
        # returns a node replaces it.
        self.rewrites: dict[str, list[Rewrite]] = {
            "matmul": [self.split_matmul],
            "convolve": [self.keep_unused_taps, self.use_winograd],
            "unslice": [assemble_slice],
            "concatenate": [assemble_parts],
            "add": [join_slices, self.fold_elementwise],
            "sum": [self.factor_sums],
            "reshape": [self.split_rows, self.fold_views],
            "elementwise": [self.fold_elementwise],
            "view": [self.fold_views],
        }

    def rewrite(self, node: Node, inputs: list[Node]) -> Node:
        operation, attributes = node.operation, node.attributes
        if self.is_outermost and is_parallel_loop(node):
            operation = "shard_map"
            self.counts[is_parallel_loop.__name__] += 1
        if "body" in attributes:
            kind = "scan" if operation == "loop" and attributes["length"] else operation
            body = simplify(attributes["body"], self.counts, "shard_map" if self.in_shard else kind)
            attributes = attributes | {"body": body}
        if operation not in PRIMITIVES:
            return self.graph.add(operation, tuple(inputs), attributes, node.shape, node.dtype)
        rewrites = self.rewrites.get(operation) or self.rewrites.get(kind_of(node), [])
        for rewrite in self.drop_empty, *rewrites:
            if new := rewrite(node, inputs):
                if new.operation != operation or new.inputs != tuple(inputs):
                    self.counts[rewrite.__name__] += 1
                return new
        return self.add(operation, *inputs, **attributes)

    def drop_empty(self, node: Node, inputs: list[Node]) -> Node | None:
        operands = [] if node.operation == "concatenate" else inputs
        if not any(0 in each.shape for each in (node, *operands)):
            return None
        return add_broadcast(self.graph.add_constant(np.zeros((), node.dtype)), node.shape)

    def split_matmul(self, node: Node, inputs: list[Node]) -> Node:
        return self.matmul(*inputs)

    def keep_unused_taps(self, node: Node, inputs: list[Node]) -> Node | None:
        if not _has_unused_taps(node):
            return None
        return self.padded_convolution(inputs[0], inputs[1], **node.attributes)

    def use_winograd(self, node: Node, inputs: list[Node]) -> Node | None:
        return winograd(node, inputs[0], inputs[1], self.in_shard)

    def factor_sums(self, node: Node, inputs: list[Node]) -> Node | None:
        """`sum(x * scale)` is `sum(x) * scale`, so a normalization's gradients share their sums."""
        if inputs[0].size <= L1_CACHE:
            return None
        axes = node.attributes["axes"]
        if parts := self.factored(inputs[0], axes):
            return self.add("multiply", self.add("sum", parts[0], axes=axes), parts[1])
        return None

    def factored(self, node: Node, axes: Shape, depth: int = 2) -> tuple[Node, Node] | None:
        """A product without its one factor that stays the same along the axes, and that factor.

        A single number or a second factor may be there to keep the sum from overflowing.
        """
        if node.operation != "multiply" or not depth:
            return None
        found = []
        for one, other in node.inputs, node.inputs[::-1]:
            lengths = (1,) * (len(node.shape) - len(other.shape)) + other.shape
            if one.shape != node.shape:
                continue
            if other.size > 1 and all(lengths[axis] == 1 for axis in axes):
                found.append((one, other))
            if parts := self.factored(one, axes, depth - 1):
                rest = self.add("multiply", *sorted([parts[0], other], key=position_of))
                found.append((rest, parts[1]))
        return found[0] if len(found) == 1 else None

    def split_rows(self, node: Node, inputs: list[Node]) -> Node | None:
        """A matmul of all steps of all sequences takes their shape, so what follows can fuse."""
        if self.uses[node.inputs[0]] > 1:
            return None
        (product,) = inputs
        if product.operation != "matmul" or not len(product.shape) == 2 < len(node.shape):
            return None
        if node.shape[-1] != product.shape[-1] or node.inputs[0].operation != "matmul":
            return None
        return self.graph.add("matmul", product.inputs, {}, node.shape, node.dtype)

    def fold_elementwise(self, node: Node, inputs: list[Node]) -> Node:
        inputs = [unbroadcast(each) for each in inputs]
        return add_broadcast(self.elementwise(node, inputs, node in self.exact), node.shape)

    def fold_views(self, node: Node, inputs: list[Node]) -> Node | None:
        if not (number := unbroadcast(inputs[0])).shape:
            return add_broadcast(number, node.shape)
        return self.reshape(inputs[0], node.shape) if node.operation == "reshape" else None

    def add(self, operation: str, *inputs: Node, **attributes: Any) -> Node:
        return add_primitive(self.graph, operation, *inputs, **attributes)

    def reshape(self, node: Node, shape: Shape) -> Node:
        node = node.inputs[0] if node.operation == "reshape" else node
        return node if node.shape == shape else self.add("reshape", node, shape=shape)

    def elementwise(self, node: Node, inputs: list[Node], exact: bool) -> Node:
        """Compute before broadcasting, fold constants, and divide by one number only once."""
        numbers: list[Any] = [x.value if x.operation == "constant" else None for x in inputs]
        if all(number is not None for number in numbers):
            with np.errstate(all="ignore"):
                value = PRIMITIVES[node.operation].evaluate(*numbers, **node.attributes)
            return self.graph.add_constant(np.asarray(value))
        if node.operation in _NEUTRAL and _NEUTRAL[node.operation] in numbers:
            return inputs[1 - numbers.index(_NEUTRAL[node.operation])]
        if node.operation == "divide" and inputs[1].size == 1 < inputs[0].size and not exact:
            one = self.graph.add_constant(np.ones((), FLOAT32))
            return self.add("multiply", inputs[0], self.elementwise(node, [one, inputs[1]], exact))
        return self.add(node.operation, *inputs, **node.attributes)

    def padded_convolution(self, x: Node, kernel: Node, **attributes: Any) -> Node:
        """Taps that meet only padding are skipped, which would hide a NaN weight altogether.

        So zero times each of a filter's weights is added, which is zero if they are finite.
        """
        terms = self.add("multiply", kernel, self.graph.add_constant(np.zeros((), FLOAT32)))
        count, result = len(attributes["strides"]), self.add("convolve", x, kernel, **attributes)
        skipped = self.add("sum", terms, axes=(*range(count), len(kernel.shape) - 2))
        return self.add("add", result, self.reshape(skipped, result.shape[count + 1 :]))

    def matmul(self, left: Node, right: Node) -> Node:
        """A matmul. A trivial one becomes a sum or a multiplication, and a deep one is split."""
        *batch, depth, columns = right.shape
        if depth == 1:
            return self.add("multiply", left, right)
        if columns == 1:
            terms = self.add("multiply", left, self.reshape(right, (*batch, 1, depth)))
            return self.add("sum", terms, axes=(len(batch) + 1,))
        rows = left.shape[0]
        if batch or rows == 1 or depth < _SEGMENT // 2:
            return self.add("matmul", left, right)
        if self.in_shard:  # one thread has it, so partial sums would gain nothing
            most = _DEPTH_BLOCK
            if left.operation == "transpose":  # a weight's gradient reads a little of each row
                most = _SEGMENT // 2 if rows * columns <= L1_CACHE else _SEGMENT
            return self.matmul_in_blocks(left, right, most)
        if depth >= 2 * _SEGMENT and (over_steps := self.matmul_over_time_steps(left, right)):
            return over_steps
        if right.operation == "transpose" and 2 * left.size <= 4 * L1_CACHE < right.size:
            # An input's gradient: segments would cut across the rows of weights that threads keep.
            return self.matmul_in_blocks(left, right, _DEPTH_BLOCK)
        count = depth // _SEGMENT if rows * columns <= L1_CACHE else 0
        if rows * columns <= L2_CACHE and left.size + right.size >= 4 * L1_CACHE:
            # Operands too deep for a cache are worth twice as many partial sums.
            data = (left.size + right.size) * (2 if depth > _DEPTH_BLOCK else 1)
            small_enough = data // (_DATA_FOR_SUMS * rows * columns)
            count = max(count, min(max(2 * depth // _SEGMENT, 2), small_enough))
        if count > 1:
            return self.matmul_in_segments(left, right, 1 << count.bit_length() - 1)
        return self.matmul_in_blocks(left, right, _DEPTH_BLOCK)

    def matmul_over_time_steps(self, left: Node, right: Node) -> Node | None:
        """An RNN's weight gradient sums over time and rows. A convolution can keep both axes."""
        merged = [left.inputs[0] if left.operation == "transpose" else left, right]
        if merged[0] is left or any(each.operation != "reshape" for each in merged):
            return None
        x, kernel = (each.inputs[0] for each in merged)
        # Only in a loop's result has each thread made some rows of every step.
        if kernel.operation != "result":
            return None
        if x.shape != (*kernel.shape[:2], left.shape[0]) or kernel.shape[2:] != right.shape[1:]:
            return None
        x = self.add("transpose", x, axes=(2, 0, 1))
        total = self.add("convolve", x, kernel, strides=(1,), dilations=(1,), padding=((0, 0),))
        return self.reshape(total, (left.shape[0], right.shape[1]))

    def matmul_in_segments(self, left: Node, right: Node, count: int) -> Node:
        """A deep matmul with a small result, as the sum of a batch of shallower ones (split-K).

        Threads then share the long axis, so each keeps its own rows of a large weight in its own
        cache. The segments depend on the shapes alone, so no result depends on the number of
        threads.
        """
        rows, (depth, columns) = left.shape[0], right.shape
        length, rest = divmod(depth, count)
        lefts, rights = _along_depth(left, right, range(depth - rest))
        lefts = self.add("transpose", self.reshape(lefts, (rows, count, length)), axes=(1, 0, 2))
        terms = self.add("matmul", lefts, self.reshape(rights, (count, length, columns)))
        total = self.reshape(self.add("sum", terms, axes=(0,)), (rows, columns))
        if not rest:
            return total
        remainder = self.matmul(*_along_depth(left, right, range(depth - rest, depth)))
        return self.add("add", remainder, total)

    def matmul_in_blocks(self, left: Node, right: Node, most: int) -> Node:
        """A deep matmul as a running total, over blocks of the depth that are at `most` so long."""
        depth = right.shape[0]
        length = -(-depth // min(-(-depth // most), _MOST_BLOCKS))
        if length == depth:
            return self.add("matmul", left, right)
        blocks = (range(depth)[start : start + length] for start in range(0, depth, length))
        terms = (self.add("matmul", *_along_depth(left, right, block)) for block in blocks)
        return reduce(partial(self.add, "add"), terms)


def _along_depth(left: Node, right: Node, taken: range) -> tuple[Node, Node]:
    """Both operands of a matmul, cut to a range of its depth."""
    return add_slice(left, 1, taken), add_slice(right, 0, taken)


def _has_unused_taps(convolution: Node) -> bool:
    """Whether a tap of the kernel meets nothing but padding, as on a very short input."""
    x, kernel = convolution.inputs
    for axis, (before, _) in enumerate(convolution.attributes["padding"]):
        starts = np.arange(convolution.shape[axis + 1]) * convolution.attributes["strides"][axis]
        taps = np.arange(kernel.shape[axis]) * convolution.attributes["dilations"][axis]
        places = np.add.outer(taps, starts) - before
        if not ((places >= 0) & (places < x.shape[axis + 1])).any(axis=1).all():
            return True
    return False
