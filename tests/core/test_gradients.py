"""Every gradient rule against finite differences, in float64."""

import numpy as np
import pytest

import netling as nl
from netling.core import indexing, shapes
from netling.core.convolution import convolve
from netling.core.graph import PRIMITIVES
from netling.core.tensor import apply


def assert_gradients_match(function, *arrays):
    random = np.random.default_rng(1)
    variables = [nl.tensor(array, requires_grad=True) for array in arrays]
    result = function(*variables)
    mixing = random.standard_normal(result.shape)
    (result * mixing).sum().backward()
    for place, variable in enumerate(variables):
        expected = np.zeros(variable.shape)
        for index in np.ndindex(variable.shape):
            for step in (1e-6, -1e-6):
                moved = [array.copy() for array in arrays]
                moved[place][index] += step
                value = function(*map(nl.tensor, moved)).numpy()
                expected[index] += (value * mixing).sum() / (2 * step)
        actual = 0 * expected if variable.grad is None else variable.grad.numpy()
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


LABELS = np.array([2, 0, 3])
ROWS = nl.tensor([1, 1, 0])
CASES = {
    "negative": (lambda x: -x, (3,)),
    "absolute": (abs, (5,)),
    "floor": (lambda x: x * nl.floor(x), (5,)),
    "sqrt": (lambda x: nl.sqrt(x * x + 1), (3,)),
    "exp": (nl.exp, (3,)),
    "expm1": (nl.expm1, (3,)),
    "log": (lambda x: nl.log(x * x), (3,)),
    "log1p": (lambda x: nl.log1p(x * x), (3,)),
    "sin": (nl.sin, (3,)),
    "cos": (nl.cos, (3,)),
    "tanh": (nl.tanh, (3,)),
    "erf": (nl.erf, (3,)),
    "add": (lambda a, b: a + b, (3, 1), (4,)),
    "subtract": (lambda a, b: a - b, (), (2, 3)),
    "multiply": (lambda a, b: a * b, (2, 1, 3), (4, 1)),
    "divide": (lambda a, b: a / b, (2, 3), (3,)),
    "floor_divide": (lambda a, b: a * (a // b), (4,), (4,)),
    "remainder": (lambda a, b: a % b, (4,), (4,)),
    "maximum": (nl.maximum, (3, 4), (4,)),
    "minimum": (nl.minimum, (3, 4), (3, 1)),
    "power": (lambda a, b: abs(a) ** b + a**3 + a**-2 + abs(a) ** 0.5 + a**0, (3,), (3,)),
    "where": (lambda a, b: nl.where(a > 0, a, b), (3, 4), (4,)),
    "cast": (lambda x: apply(PRIMITIVES["cast"], x, dtype=np.dtype(float)), (3,)),
    "reshape": (lambda x: x.reshape(3, -1), (2, 6)),
    "transpose": (lambda x: x.transpose(1, 2, 0), (2, 3, 4)),
    "broadcast": (lambda x: nl.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "slice": (lambda x: x[::-2, 1, None], (5, 3)),
    "unslice": (lambda x: apply(shapes._UNSLICE, x, ranges=(range(4, 0, -2),), shape=(6,)), (2,)),
    "concatenate": (lambda a, b: nl.concatenate([a, b, a], 1), (2, 3), (2, 1)),
    "sum": (lambda x: x.sum((0, 2)), (2, 3, 4)),
    "cumsum": (lambda x: x.cumsum(0), (4, 2)),
    "max": (lambda x: x.max(1), (3, 4)),
    "min": (lambda x: x.min(0, keepdims=True), (3, 4)),
    "matmul": (lambda a, b: a @ b, (3, 4), (4, 2)),
    "convolve": (
        lambda x, w: convolve(x, w, (2, 3), (2, 1), ((1, 2), (0, 0))),
        (2, 5, 6, 2),
        (2, 2, 2, 3),
    ),
    "gather": (lambda x: x[[2, 0, 2], [1, 1, 1]], (3, 2, 2)),
    "put": (lambda x, row: indexing.put(x, 1, row), (3, 2), (2,)),
    "scatter_add": (lambda x: apply(indexing._SCATTER_ADD, x, ROWS, length=3), (3, 2)),
    "stacked matmul": (lambda a, b: a @ b, (2, 1, 3, 4), (3, 4, 2)),
    "vector matmul": (lambda a, b, c: a @ b @ c, (3,), (3, 4), (4,)),
    "mask": (lambda x: x[x > 0], (3, 4)),
    "statistics": (lambda x: x.mean(0) + x.var(0) + x.std(), (3, 4)),
    "clip": (lambda x: nl.clip(x, -0.5, 0.5), (9,)),
    "relu": (nl.relu, (9,)),
    "leaky_relu": (nl.leaky_relu, (9,)),
    "elu": (lambda x: nl.elu(x) + nl.elu(x, alpha=2.0), (9,)),
    "silu": (nl.silu, (9,)),
    "gelu": (nl.gelu, (9,)),
    "sigmoid": (nl.sigmoid, (9,)),
    "softplus": (nl.softplus, (9,)),
    "softmax": (lambda x: nl.softmax(x) + nl.softmax(x, 0), (3, 4)),
    "log_softmax": (lambda x: nl.log_softmax(x) + nl.log_softmax(x, axis=0), (3, 4)),
    "mse": (nl.mse, (4, 1), (4,)),
    "mae": (nl.mae, (4, 2), (4, 2)),
    "huber": (nl.huber, (9,), (9,)),
    "cross_entropy": (lambda x, w: nl.cross_entropy(x, LABELS, w), (3, 4), (3,)),
    "soft cross_entropy": (lambda x, t: nl.CrossEntropy(0.1)(x, t), (3, 4), (3, 4)),
    "binary_cross_entropy": (lambda x, t: nl.binary_cross_entropy(nl.sigmoid(x), t), (5,), (5,)),
    "Dense": (nl.Dense(3, "tanh"), (2, 4)),
    "some of the rows": (lambda x: sum(a * b for a, b in zip(x, x[2:], strict=False)), (5, 2)),
    "scan that skips a sequence's rows": (
        lambda a, b: nl.scan(lambda s, r: ((r[0] * 2,), s), [a], [b, b], reverse=True)[1][0],
        (2,),
        (3, 2),
    ),
    "scan": (lambda a, b: nl.scan(lambda s, r: ((s[0] * r[0],), s), [a], [b])[1][0], (2,), (3, 2)),
    "LayerNormalization": (nl.LayerNormalization(), (3, 4)),
    "BatchNormalization": (nl.BatchNormalization(), (5, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_rule_matches_finite_differences(name, random):
    function, *operand_shapes = CASES[name]
    assert_gradients_match(function, *(random.standard_normal(shape) for shape in operand_shapes))


@pytest.mark.parametrize("name", CASES)
def test_second_derivative_matches_finite_differences(name, random):
    function, *operand_shapes = CASES[name]

    def slopes(*operands):
        variables = [x if x.requires_grad else nl.tensor(x, requires_grad=True) for x in operands]
        result = function(*variables)
        nl.sin(result + nl.arange(result.size).reshape(result.shape)).sum().backward()
        found = [x.grad.flatten() for x in variables if x.grad is not None]
        for variable in variables:
            variable.grad = None
        return nl.concatenate(found)

    assert_gradients_match(slopes, *(random.standard_normal(shape) for shape in operand_shapes))


@pytest.mark.parametrize("name", CASES)
def test_grad_of_plain_tensors_equals_backward(name, random):
    function, *operand_shapes = CASES[name]
    plain = [nl.tensor(random.standard_normal(shape)) for shape in operand_shapes]
    variables = [nl.tensor(each, requires_grad=True) for each in plain]
    nl.sin(function(*variables)).sum().backward()
    for found, variable in zip(nl.grad(nl.sin(function(*plain)), plain), variables, strict=True):
        np.testing.assert_allclose(found, 0 if variable.grad is None else variable.grad, atol=1e-12)


def test_every_rule_has_a_case():
    assert {name for name, each in PRIMITIVES.items() if each.gradients} <= set(CASES)


def test_the_checker_notices_a_wrong_rule(random):
    wrong = nl.with_gradient(lambda g, y, x: g * 2.001 * x)(lambda x: x * x)
    with pytest.raises(AssertionError):
        assert_gradients_match(wrong, random.standard_normal(3))


def test_gradients_add_up_until_cleared():
    x = nl.tensor([1.0, 2.0], requires_grad=True)
    for _ in range(2):
        (x * x + x).sum().backward()
    assert x.grad.numpy().tolist() == [6, 10]
    x.grad = None
    x.sum().backward()
    assert x.grad.numpy().tolist() == [1, 1]


def test_ties_share_the_gradient():
    x = nl.tensor([1.0, 3.0, 3.0], requires_grad=True)
    (x.max() + nl.maximum(x, 1).sum()).backward()
    assert x.grad.numpy().tolist() == [0.5, 1.5, 1.5]


def test_backward_uses_the_value_from_the_forward_pass():
    w = nl.Variable(3.0)
    loss = w * w
    w.assign(100.0)
    loss.backward()
    assert w.grad.item() == 6


def test_a_long_chain_needs_no_recursion():
    x = y = nl.tensor(1.0, requires_grad=True)
    for _ in range(20_000):
        y = y + 1
    y.backward()
    assert x.grad.item() == 1


def test_no_grad_and_detach_stop_gradients():
    w = nl.Variable(2.0)
    with nl.no_grad():
        hidden = w * 3
    (w * hidden + w.detach() * 10).backward()
    assert w.grad.item() == 6
    with pytest.raises(nl.InputError, match="nothing to differentiate"):
        hidden.backward()


def test_backward_needs_one_number():
    with pytest.raises(nl.InputError, match=r"shape \(2,\).*mean"):
        (nl.Variable([1.0, 2.0]) * 2).backward()
