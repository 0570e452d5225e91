"""Winograd's method for kernels of 2 to 5 rows, along the height: about half the multiplications.

Four rows of results from three rows of taps take twelve products of rows. Seen as a product of two
polynomials, six are enough: one for each point at which those are evaluated. Six also give two rows
of results from five of taps, in place of ten. In the kernel's gradient, results and taps change
places, so the same six inputs serve it.

Along both axes it would save more products, but the transformed arrays would be 2.25 times as large
as the images and not 1.5 times, and the rounding errors several times larger.
"""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from netling.backends.analysis import add_primitive, add_slice, along
from netling.backends.cpu.passes.pieces import assemble
from netling.core.dtypes import FLOAT32, Array
from netling.core.graph import Node

_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity; these round less than 1 and 2
_PRODUCTS = len(_POINTS) + 1
_LEAST_SAVING = 12  # multiplications for each transformed element; about what that costs
_FEWEST_POSITIONS = 448  # beside which transforming the kernel costs little
_MOST_PRODUCTS = 0.75  # of the direct way's, which skips padding and has no partly filled tile


def winograd(node: Node, x: Node, kernel: Node, in_shard: bool) -> Node | None:
    """The convolution `node` of these new inputs, or None if the method does not suit it."""
    if not _pays(node, in_shard):
        return None
    attributes = node.attributes
    (before, _), across = attributes["padding"]
    starts = _tile_starts(node)
    if _is_gradient(node):
        taps = _rows(kernel, 0, starts, starts.step)
    else:
        taps = _rows(kernel, 0, range(1), kernel.shape[0])
    factors = _combinations(_evaluation(len(taps)), taps)
    settings = attributes | {"padding": ((0, 0), across)}
    pairs = zip(_transformed(x, starts, before), factors, strict=True)
    products = [add_primitive(x.graph, "convolve", *pair, **settings) for pair in pairs]
    results = _combinations(_evaluation(_PRODUCTS + 1 - len(taps)).T, products)
    firsts = range(min(len(results), node.shape[1]))
    places = [along(node, 1, range(first, node.shape[1], len(results))) for first in firsts]
    pieces = [
        add_slice(result, 1, range(len(place[1])))
        for result, place in zip(results, places, strict=False)
    ]
    return assemble(pieces, places, node.shape)


def _is_gradient(node: Node) -> bool:
    """Whether it is like a kernel's gradient, with fewer rows of results than of taps."""
    return node.shape[1] < node.inputs[1].shape[0]


def _heights(node: Node) -> list[int]:
    """The numbers of rows of results and of taps, the smaller first."""
    return sorted((node.shape[1], node.inputs[1].shape[0]))


def _tile_starts(node: Node) -> range:
    """Where each tile begins, among the rows of results or of taps, whichever are more."""
    short, long = _heights(node)
    return range(0, long, _PRODUCTS + 1 - short)


def _pays(node: Node, in_shard: bool) -> bool:
    (x, kernel), attributes = node.inputs, node.attributes
    if len(x.shape) != 4 or not attributes["strides"] == attributes["dilations"] == (1, 1):
        return False
    short, long = _heights(node)
    if short >= _PRODUCTS:
        return False
    if _is_gradient(node):
        channels, width, positions = x.shape[0], node.shape[2], math.prod(kernel.shape[:3])
    else:
        channels, width, positions = x.shape[3], kernel.shape[1], math.prod(node.shape[:3])
    direct = short * long - sum(_rows_of_padding(each, short) for each in attributes["padding"][0])
    products, filters = _PRODUCTS * len(_tile_starts(node)), kernel.shape[3]
    saving = (direct / products - 1) * width * channels * filters / (channels + filters)
    margin = 1 if in_shard else 2  # otherwise, transformed arrays move between cores
    return (
        saving >= margin * _LEAST_SAVING
        and positions >= margin * _FEWEST_POSITIONS
        and products <= _MOST_PRODUCTS * direct
    )


def _rows_of_padding(padding: int, taps: int) -> int:
    """How many products of rows fall on the padding of one side."""
    return sum(min(outside, taps) for outside in range(1, padding + 1))


def _evaluation(terms: int) -> Array:
    """From a polynomial's coefficients to its values. At infinity, the highest one counts.

    That comes first, so that all results need the last product, and are summed in its kernel.
    """
    return np.vstack([np.eye(terms)[-1], np.vander(_POINTS, terms, increasing=True)])


@cache
def _interpolation() -> Array:
    return np.linalg.inv(_evaluation(_PRODUCTS)).T


def _transformed(x: Node, starts: range, padding: int) -> list[Node]:
    if x.operation == "transpose" and x.attributes["axes"][1] == 1:  # the forward pass has these
        parts = _transformed(x.inputs[0], starts, padding)
        return [add_primitive(x.graph, "transpose", each, **x.attributes) for each in parts]
    return _combinations(_interpolation(), _rows(x, 1, starts, _PRODUCTS, padding))


def _combinations(matrix: Array, terms: Sequence[Node]) -> list[Node]:
    """For each row of the matrix, the sum of the terms with those weights."""
    graph = terms[0].graph

    def weighted(weight: float, term: Node) -> Node:
        constant = graph.add_constant(np.array(weight, FLOAT32))
        return term if weight == 1 else add_primitive(graph, "multiply", term, constant)

    return [
        reduce(
            partial(add_primitive, graph, "add"),
            [weighted(*pair) for pair in zip(row, terms, strict=True) if pair[0]],
        )
        for row in matrix.round(12)
    ]


def _rows(x: Node, axis: int, starts: range, count: int, padding: int = 0) -> list[Node]:
    """The first row of each tile, then the second, and so on. Those outside `x` are zeros."""
    end = padding + x.shape[axis]
    shape = (*x.shape[:axis], max(starts[-1] + count, end), *x.shape[axis + 1 :])
    if shape != x.shape:  # `x` is then computed in its place between the zeros
        x = assemble([x], [along(x, axis, range(padding, end))], shape)
    return [add_slice(x, axis, range(n, starts[-1] + n + 1, starts.step)) for n in range(count)]
