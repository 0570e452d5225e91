"""Tensors against NumPy."""

import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import netling as nl

OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv]
OPERATORS += [operator.mod, operator.pow, operator.lt, operator.le, operator.gt, operator.ge]
OPERATORS += [operator.eq, operator.ne]


def counting(shape):
    return (np.arange(np.prod(shape, dtype=int), dtype=np.float32) % 7 + 1).reshape(shape)


def assert_same(tensor, array):
    assert tensor.shape == np.shape(array)
    np.testing.assert_allclose(tensor.numpy(), array, rtol=1e-6)


@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0), st.sampled_from(OPERATORS))
def test_operators_broadcast_like_numpy(shapes, operation):
    a, b = map(counting, shapes.input_shapes)
    for left, right in [(nl.tensor(a), nl.tensor(b)), (a, nl.tensor(b)), (nl.tensor(a), b)]:
        assert_same(operation(left, right), operation(a, b))


@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0))
def test_matmul_follows_numpy(shapes):
    a, b = map(counting, shapes.input_shapes)
    assert_same(nl.tensor(a) @ b, a @ b)
    assert_same(nl.tensor(a, "int32") @ b.astype(int), a @ b)


@given(st.data(), arrays.array_shapes(min_dims=0, min_side=0, max_side=5))
def test_basic_indexing_follows_numpy(data, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_same(nl.tensor(counting(shape))[key], counting(shape)[key])


@settings(max_examples=300)
@given(st.data(), arrays.array_shapes(max_dims=4, max_side=4))
def test_indexing_by_arrays_follows_numpy(data, shape):
    indices = data.draw(arrays.integer_array_indices(shape))
    key = [data.draw(st.sampled_from([each, each, slice(None, None, -1), -1])) for each in indices]
    key.insert(data.draw(st.integers(0, len(key))), data.draw(st.sampled_from([None, ...])))
    x = np.arange(np.prod(shape)).reshape(shape)
    assert_same(nl.tensor(x)[tuple(key)], x[tuple(key)])


def test_masks_follow_numpy():
    x = counting((3, 4))
    for key in [x > 3, x[:, 0] > 2, (slice(None), x[0] > 2), [True, False, True], []]:
        assert_same(nl.tensor(x)[key], x[key])


@pytest.mark.parametrize("key", [3, -4, [0, 3], [-4], (0, 0, 0), [True, False]])
def test_an_index_out_of_range_is_an_error(key):
    with pytest.raises(IndexError):
        nl.zeros((3, 2))[key]


@given(st.data(), arrays.array_shapes(), st.booleans())
def test_reductions_follow_numpy(data, shape, keepdims):
    x, axes = counting(shape), data.draw(st.none() | arrays.valid_tuple_axes(len(shape)))
    for name in ["sum", "mean", "max", "min", "any", "all"]:
        expected = getattr(x - 1, name)(axes, keepdims=keepdims)
        assert_same(getattr(nl.tensor(x - 1), name)(axes, keepdims), expected)
    np.testing.assert_allclose(nl.std(x, axes), x.std(axes), atol=1e-5)
    for axis in [None, *range(len(shape))]:
        assert_same(nl.argmax(x, axis), x.argmax(axis))
        assert_same(nl.argmin(x, axis), x.argmin(axis))


def test_types():
    precise = nl.tensor(np.ones(2))
    assert [precise.dtype, (precise * 0.1).dtype] == [np.float64] * 2
    assert (precise * 0.1).numpy()[0] == 0.1
    single = nl.tensor([1.0, 2.0])
    for result in [single, single * np.ones(2), single * np.arange(2), nl.arange(2) / 2]:
        assert result.dtype == np.float32
    assert ((single > 0) + (single > 1)).numpy().tolist() == [1, 2]
    assert nl.tensor([2**40]).item() == 2**40


def test_tensors_never_share_memory_with_arrays():
    array = np.ones(3, np.float32)
    tensor, variable = nl.tensor(array), nl.Variable(np.zeros(3))
    variable.assign(array)
    array[0] = tensor.numpy()[1] = np.asarray(variable)[2] = 5
    assert tensor.numpy().tolist() == variable.numpy().tolist() == [1, 1, 1]


def test_updating_a_variable_in_place():
    w = same = nl.Variable([1.0, 2.0])
    before = w + 0
    w -= 0.5 * w
    assert w is same
    assert (w.numpy().tolist(), before.numpy().tolist()) == ([0.5, 1], [1, 2])
    w.trainable = False
    copy = pickle.loads(pickle.dumps(w))
    assert (copy.numpy().tolist(), copy.trainable) == ([0.5, 1], False)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: nl.zeros((2, 3)) + nl.zeros(2), r"\(2, 3\) and \(2,\)"),
        (lambda: nl.zeros((2, 3)) @ nl.zeros((2, 3)), "transposed"),
        (lambda: nl.zeros(6).reshape(4, -1), "Cannot reshape 6"),
        (lambda: nl.zeros(6).sum(1), "Axis 1"),
        (lambda: nl.zeros(0).max(), "empty"),
        (lambda: nl.concatenate([nl.zeros((2, 3)), nl.zeros((2, 4))]), "axis 0 only"),
        (lambda: nl.tensor(["a"]), "Expected numbers"),
        (lambda: nl.tensor([[1], [1, 2]]), "equal length"),
        (lambda: nl.Variable([1.0, 2.0]).assign([1, 2, 3]), r"shape \(3,\)"),
        (lambda: bool(nl.zeros(2)), "single number"),
    ],
)
def test_errors_name_the_cause(action, message):
    with pytest.raises(nl.InputError, match=message):
        action()


def test_numpys_functions_keep_the_gradient_or_say_that_they_cannot():
    x = nl.tensor([0.0, 1.0], requires_grad=True)
    np.sum(np.exp(x) * (np.ones(2) > x)).backward()
    assert x.grad.tolist() == [1, 0]
    assert np.arctan(x.detach()) == pytest.approx([0, np.pi / 4])
    assert np.mean(nl.Tensor([1, 2])) == pytest.approx(1.5)
    with pytest.raises(nl.InputError, match="cannot pass a gradient"):
        np.arctan(x)
    with pytest.raises(TypeError, match="ddof"):
        np.std(x, ddof=1)


def test_setting_requires_grad_by_hand_is_no_silent_failure():
    x = nl.ones(2)
    x.requires_grad = True
    with pytest.raises(nl.InputError, match="requires_grad=True"):
        x.sum().backward()


@pytest.mark.parametrize("other", [2, 0.0, -0.0, 2**40, nl.Variable(0.0), nl.tensor([0.0, 3.0])])
def test_float_operands_give_what_numpy_gives_and_leave_its_warnings_on(other):
    x, plain = np.array([-1.5, 2.0], np.float32), np.asarray(other, np.float32)
    with np.errstate(all="ignore"):
        expected = x / plain, plain - x, x < plain
    with np.errstate(all="raise"):
        tensor = nl.tensor(x)
        results = tensor / other, other - tensor, tensor < other
        assert set(np.geterr().values()) == {"raise"}
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.numpy(), wanted, strict=True)


@pytest.mark.parametrize("shape", [(2000, 2), (3, 400, 7), (400, 8)])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_a_row_reduces_to_the_same_bits_among_many_as_alone(name, shape, random):
    x = random.standard_normal(shape, np.float32)
    x[..., 5, 1] = np.nan
    reduced = getattr(nl, name)(x, -1).numpy()
    np.testing.assert_array_equal(reduced, getattr(np, name)(x, -1), strict=True)
    np.testing.assert_array_equal(reduced[..., :9], getattr(nl, name)(x[..., :9, :], -1))
