"""ONNX Runtime against NumPy."""

from itertools import product

import numpy as np
import pytest
from comparing import to_onnx
from random_graphs import Program

import netling as nl
from netling.core import maths
from netling.core.graph import PRIMITIVES
from netling.core.indexing import gather
from netling.core.loop import loop
from netling.core.mode import switched

pytest.importorskip("onnx", reason="onnx is not installed")
from netling.backends.onnx.lowering import LOWERINGS

CORNERS = {
    "bool": [False, True],
    "uint8": [0, 1, 3, 8, 200, 255],
    "int32": [-(2**31), -33, -7, -1, 0, 1, 2, 7, 31, 32, 2**31 - 1],
    "uint32": [0, 1, 5, 31, 32, 2**31, 2**31 + 5, 0x9E3779B9, 2**32 - 1],
    "float32": [-np.inf, -30, -2.5, -1, -0.3, -1e-6, 0, 1e-9, 1e-3, 0.1, 1, 3, 80, np.inf, np.nan],
}
UNARY = "negative absolute floor sqrt exp expm1 log log1p sin cos tanh erf"
ELEMENTWISE = [name for name, each in PRIMITIVES.items() if each.kind == "elementwise"]


def assert_like_eager(run, function, *arrays):
    for found, wanted in zip(run(*arrays), function(*map(nl.tensor, arrays)), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted.numpy(), 1e-5, 1e-30, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted.numpy(), strict=True)


def test_every_primitive_has_a_lowering():
    assert {*PRIMITIVES, "loop"} <= LOWERINGS.keys()


@pytest.mark.parametrize("dtype", CORNERS)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(opened, name, dtype):
    def function(a, b):
        if name == "where":
            return [nl.where(a < b, a, b)]
        if name == "cast":  # NumPy leaves open what a float beyond an integer's range becomes
            a = nl.where(abs(a) < 100, abs(a), 0) if dtype == "float32" else a
            return [a.astype(each) for each in CORNERS]
        if name.startswith("bitwise") or name.endswith("shift"):
            a, b = ((x > 0).astype("int32") if dtype == "float32" else x for x in (a, b))
        return [getattr(maths, name)(*[a] if name in UNARY.split() else [a, b])]

    a, b = np.array(list(product(CORNERS[dtype], repeat=2)), dtype).T.copy()
    assert_like_eager(opened(to_onnx(function, a, b)), function, a, b)


@pytest.mark.parametrize("dtype", CORNERS)
def test_reductions_and_views(opened, dtype, random):
    def function(x, indices):
        reduced = [f(x, axis) for f in (nl.sum, nl.max, nl.min, nl.argmax) for axis in (0, 1, None)]
        views = [x.T, x.reshape(2, -1), x[::-1, 4:0:-2], x[1:1], x[-1], nl.stack([x, x], 1)]
        return [*reduced, *views, nl.broadcast_to(x, (2, 4, 6)), gather(x, indices), x[:0].sum(0)]

    x = random.choice(np.array(CORNERS[dtype], dtype), (4, 6))
    indices = np.array([[-5, 0, 3], [9, 1, 1]], "int32")
    assert_like_eager(opened(to_onnx(function, x, indices)), function, x, indices)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_gradients_and_loops(opened, seed):
    program = Program(seed)

    def function(*inputs):
        weights = program.fresh_weights()
        with switched("generator", nl.random.Generator(seed)):
            return [*program(weights, *inputs), *weights]

    run = opened(to_onnx(function, *program.inputs))
    for found, eager in zip(run(*program.inputs), function(*program.inputs), strict=True):
        scale = max(1, np.abs(eager.numpy()).max())
        np.testing.assert_allclose(found, eager.numpy(), 1e-3, 2e-4 * scale, strict=True)


def nested_loops(x):
    total = nl.Variable(nl.zeros(x.shape), trainable=False)
    loop(3, lambda turn: loop(turn, lambda inner: total.assign(total * 0.5 + x + inner)))
    return total.read()


def sum_row_by_row(x):
    total = nl.Variable(nl.zeros(3), trainable=False)
    loop(len(x), lambda row: total.assign(total + x[row]))
    return x + total


ACROSS_ROWS = {
    "mean": lambda x: x - x.mean(0),
    "mean of all": lambda x: x - x.mean(),
    "arange": lambda x: x + nl.arange(len(x))[:, None],
    "pick": lambda x: x[nl.arange(len(x)), x.argmax(1)],
    "argmax": lambda x: x.argmax(0),
    "flat": lambda x: x.reshape(-1)[::-1],
    "pairs": lambda x: (x @ x.T).reshape(-1),
    "join": lambda x: nl.concatenate([x[-1:], x, nl.ones((len(x), 3)) * [1, 2, 3]]),
    "differences": lambda x: x[1:] - x[:-1],
    "nested loops": nested_loops,
    "loop over rows": sum_row_by_row,
}


@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_the_number_of_rows_is_free(opened, name, random):
    run = opened(to_onnx(ACROSS_ROWS[name], np.zeros((1, 3)), free_rows=True))
    for rows in 1, 2, 3, 64:
        x = random.integers(-9, 9, (rows, 3)).astype("float32")
        assert_like_eager(run, lambda x: [ACROSS_ROWS[name](x)], x)


def test_code_that_needs_values_is_refused():
    with pytest.raises(nl.TracingError, match=r"Cannot export to ONNX.*nl\.where"):
        to_onnx(lambda x: x if x.sum() > 0 else -x, np.zeros(3))


REFUSED = {
    "root": lambda x: x / len(x) ** 0.5,
    "half": lambda x: x[: len(x) // 2],
    "head": lambda x: x[:20],
    "parity": lambda x: x * (len(x) % 2),
    "squares": lambda x: x + nl.arange(len(x))[:, None] ** 2,
    "one row": lambda x: x if len(x) == 1 else x - x.mean(0),
    "many rows": lambda x: x if len(x) < 1000 else -x,
    "row by row": lambda x: nl.stack(list(x)),
    "noise": lambda x: x + nl.random.normal(3),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_wrong_for_other_rows_is_refused(name):
    with pytest.raises(nl.InputError, match="Cannot export to ONNX"):
        to_onnx(REFUSED[name], np.zeros((1, 3)), free_rows=True)
