"""Winograd's method for 3 x 3 convolutions, along the height: half the multiplications.

Four rows of results from three rows of taps take twelve products of rows. Seen as a product of two
polynomials, six are enough: one for each point at which those are evaluated. The kernel's gradient
has three rows of results, and takes its taps four rows at a time, so the same six inputs serve it.

Along both axes it would save more products, but the transformed arrays would be 2.25 times as large
as the images and not 1.5 times, and the rounding errors several times larger.
"""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce

import numpy as np

from netling.backends.analysis import add_primitive, add_slice, along
from netling.core.dtypes import FLOAT32, Array
from netling.core.graph import Graph, Node

_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity; these round less than 1 and 2
_TILE = 4  # rows
_FEWEST_CHANNELS = 16  # inputs times filters, over their sum; with fewer the transforms cost more
_FEWEST_POSITIONS = 1024  # beside which transforming the kernel costs little
_MOST_PRODUCTS = 0.7  # of the direct way's, which skips padding and has no partly filled tile


def winograd(graph: Graph, node: Node, x: Node, kernel: Node) -> Node | None:
    """The convolution `node` of these inputs in `graph`, or None if the method does not suit it."""
    attributes = node.attributes
    if len(x.shape) != 4 or not attributes["strides"] == attributes["dilations"] == (1, 1):
        return None
    is_gradient = node.shape[1] == 3 < kernel.shape[0]
    long = kernel.shape[0] if is_gradient else node.shape[1]
    channels, filters = x.shape[0 if is_gradient else 3], kernel.shape[3]
    positions = math.prod(kernel.shape[:3] if is_gradient else node.shape[:3])
    tiles = -(-long // _TILE)
    if (
        not (is_gradient or kernel.shape[0] == 3)
        or channels * filters < _FEWEST_CHANNELS * (channels + filters)
        or positions < _FEWEST_POSITIONS
        or 6 * tiles > _MOST_PRODUCTS * (3 * long - sum(attributes["padding"][0]))
    ):
        return None
    (before, _), across = attributes["padding"]
    if is_gradient:
        taps = [_rows(graph, kernel, 0, first, tiles) for first in range(_TILE)]
    else:
        taps = [_rows(graph, kernel, 0, first, 1) for first in range(3)]
    factors = _combinations(graph, _evaluation(len(taps)), taps)
    settings = attributes | {"padding": ((0, 0), across)}
    pairs = zip(_transformed(graph, x, before, tiles), factors, strict=True)
    products = [add_primitive(graph, "convolve", *pair, **settings) for pair in pairs]
    results = _combinations(graph, _evaluation(7 - len(taps)).T, products)
    firsts = range(min(len(results), node.shape[1]))
    places = [along(node, 1, range(first, node.shape[1], _TILE)) for first in firsts]
    pieces = [
        add_slice(result, 1, range(len(place[1])))
        for result, place in zip(results, places, strict=False)
    ]
    return graph.add("assemble", tuple(pieces), {"places": tuple(places)}, node.shape, node.dtype)


def _evaluation(terms: int) -> Array:
    """From a polynomial's coefficients to its values. At infinity, the highest one counts.

    That comes first, so that all results need the last product, and are summed in its kernel.
    """
    return np.vstack([np.eye(terms)[-1], np.vander(_POINTS, terms, increasing=True)])


@cache
def _interpolation() -> Array:
    return np.linalg.inv(_evaluation(6)).T


def _transformed(graph: Graph, x: Node, padding: int, tiles: int) -> list[Node]:
    if x.operation == "transpose" and x.attributes["axes"][1] == 1:  # the forward pass has these
        parts = _transformed(graph, x.inputs[0], padding, tiles)
        return [add_primitive(graph, "transpose", each, **x.attributes) for each in parts]
    rows = [_rows(graph, x, 1, first - padding, tiles) for first in range(6)]
    return _combinations(graph, _interpolation(), rows)


def _combinations(graph: Graph, matrix: Array, terms: Sequence[Node]) -> list[Node]:
    """For each row of the matrix, the sum of the terms with those weights."""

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


def _rows(graph: Graph, x: Node, axis: int, first: int, count: int) -> Node:
    """The same row of each tile, with zeros for those that lie outside."""
    inside = [n for n in range(count) if 0 <= first + _TILE * n < x.shape[axis]]
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    if not inside:
        return add_primitive(
            graph, "broadcast", graph.add_constant(np.zeros((), x.dtype)), shape=shape
        )
    tiles = range(inside[0], inside[-1] + 1)
    taken = range(first, first + _TILE * count, _TILE)[tiles.start : tiles.stop]
    part = add_slice(x, axis, taken)
    if len(inside) == count:
        return part
    return graph.add("assemble", (part,), {"places": (along(x, axis, tiles),)}, shape, x.dtype)
