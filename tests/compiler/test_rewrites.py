"""The rewrites for large arrays: that each applies where it should, and changes no result."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netling as nl
from netling.backends.cpu.passes import sharding, simplify, winograd
from netling.backends.cpu.schedule import scheduler
from netling.backends.cpu.schedule.calls import KernelCalls
from netling.core.convolution import convolve


def compiled(function, *arrays):
    """Its results, and the rewrites that made them."""
    counts = Counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduler, "simplify", lambda graph: simplify.simplify(graph, counts))
        patch.setattr(sharding, "_LEAST_WORK", np.inf)  # a shard's arrays would not be large
        results = nl.jit(function)(*map(nl.tensor, arrays))
    return [each.numpy() for each in results], +counts


def errors(function, *arrays):
    """Of each result, beside float64, as a share of its size. Also the rewrites."""
    results, counts = compiled(function, *(each.astype(np.float32) for each in arrays))
    exact = function(*(nl.tensor(each.astype(np.float32), "float64") for each in arrays))
    pairs = zip(results, map(np.asarray, exact), strict=True)
    return [np.abs(a - b).max() / np.abs(b).max() for a, b in pairs], counts


def with_gradients(function):
    def both(*inputs):
        result = function(*inputs)
        return [result, *nl.grad(nl.sin(result).sum(), list(inputs))]

    return both


def convolution(padding):
    return with_gradients(lambda x, kernel: convolve(x, kernel, (1, 1), (1, 1), padding))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_winograd_serves_a_layer_and_both_gradients_at_the_precision_of_float32(size, random):
    x, kernel = random.normal(size=(8, 15, 11, 40)), random.normal(size=(size, size, 40, 48))
    padding = (size - 1) // 2, size // 2
    found, counts = errors(convolution((padding, padding)), x, kernel / (6 * size))
    assert counts["use_winograd"] == 3
    assert max(found) < 3e-6


@pytest.mark.parametrize("rows", [2, 3, 4, 5])
@settings(max_examples=12)
@given(st.integers(0, 19), st.integers(0, 4), st.integers(0, 4), st.integers(1, 3))
def test_winograd_takes_any_height_and_padding(rows, spare_rows, above, below, columns):
    height = rows + spare_rows
    random = np.random.default_rng(0)
    x, kernel = random.normal(size=(2, height, 4, 3)), random.normal(size=(rows, columns, 3, 5)) / 5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_LEAST_SAVING", -np.inf)
        patch.setattr(winograd, "_FEWEST_POSITIONS", 0)
        patch.setattr(winograd, "_MOST_PRODUCTS", 100)
        found, counts = errors(convolution(((above, below), (1, 0))), x, kernel)
    assert counts["use_winograd"] >= 2
    assert max(found) < 3e-6


def test_winograd_hides_no_nan_and_keeps_it_within_its_image(random):
    x, kernel = random.normal(size=(8, 16, 8, 32)), random.normal(size=(3, 3, 32, 32))
    x[3, 5, 5, 0] = np.nan
    function, arrays = convolution(((1, 1), (1, 1))), [x.astype("f"), kernel.astype("f")]
    (result, *_), counts = compiled(function, *arrays)
    assert counts["use_winograd"]
    assert np.isnan(result[3, 4:7, 4:7]).all()
    assert np.isfinite(np.delete(result, 3, 0)).all()


@pytest.mark.parametrize("axes", [(0, 1), (2,)])
def test_a_normalization_written_by_hand_shares_its_sums_and_stores_little(axes, random):
    def normalized(x, scale):
        centred = x - x.mean(axes, keepdims=True)
        return centred * (1 / nl.sqrt((centred * centred).mean(axes, keepdims=True))) * scale

    x, scale = random.normal(3, 1, size=(40, 30, 50)), random.normal(size=50)
    found, counts = errors(with_gradients(normalized), x, scale)
    assert counts["recompute"]
    assert counts["factor_sums"] == (2 if axes == (0, 1) else 0)
    assert max(found) < 1e-5


def test_many_one_hot_labels_are_computed_where_they_are_used(random):
    labels = random.integers(500, size=3000)
    loss = with_gradients(lambda scores: nl.cross_entropy(scores, labels))
    found, counts = errors(loss, random.normal(size=(3000, 500)))
    assert counts["recompute"]
    assert max(found) < 1e-4


@pytest.mark.parametrize("pool", [nl.MaxPooling2D(2), nl.MaxPooling2D((1, 3))])
def test_pooling_after_a_relu_tests_only_the_winners(pool, random):
    x = random.choice(np.float32([-2, -1, 0, 1, 2, 3, np.nan]), (9, 12, 12, 11))
    weights = random.integers(1, 9, pool(x).shape).astype(np.float32)

    def gradient(x):
        return [nl.grad((pool(nl.relu(x)) * weights).sum(), x)]

    found, counts = compiled(gradient, x)
    assert counts["merge_tests"]
    np.testing.assert_array_equal(found[0], gradient(nl.tensor(x))[0])


@pytest.mark.parametrize("shape", [(9, 13, 13, 11), (3, 2, 45, 67), (2, 3, 64, 32), (5, 41, 8, 7)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("activation", [nl.relu, nl.abs])
def test_pooling_gives_no_gradient_to_what_it_leaves_over(shape, order, activation, random):
    x = random.integers(-9, 9, shape).astype(np.float32)

    def gradient(x):
        pooled = nl.MaxPooling2D(2)(activation((x * 2).transpose(order)))
        return [nl.grad((pooled * pooled).sum(), x)]

    found, counts = compiled(gradient, x)
    assert counts["compute_per_piece"] or activation is nl.abs
    np.testing.assert_array_equal(found[0], gradient(nl.tensor(x))[0])


@pytest.mark.parametrize("length", [4, 16, 23, 46, 67, 5001])
def test_even_and_odd_elements_are_stored_together(length, random, monkeypatch):
    x, kernels, add = random.integers(9, size=(3, length)).astype(np.float32), [], KernelCalls.add
    monkeypatch.setattr(KernelCalls, "add", lambda *call: kernels.append(call[1]) or add(*call))

    def gradient(x):
        return [nl.grad(((x[:, : length - 1 : 2] - 3 * x[:, 1::2]) ** 2).sum(), x) * 2]

    found, _ = compiled(lambda x: gradient(x * x), x)
    np.testing.assert_array_equal(found[0], gradient(nl.tensor(x * x))[0])
    assert "interleave" in str(kernels)


def test_a_factor_that_prevents_an_overflow_stays_within_its_sum():
    def sums(x):
        scaled = x * (1 / abs(x).max(1, keepdims=True))
        return [(scaled * scaled).sum(1), (x * 1e-30).sum(1)]

    (squares, total), _ = compiled(sums, np.full((100, 100), 1e37, np.float32))
    np.testing.assert_allclose([squares, total], [[100] * 100, [1e9] * 100], rtol=1e-5)


@pytest.mark.parametrize("shape", [(7,), (5, 7), (3, 1, 7), (3, 5, 7)])
def test_what_follows_a_dense_layer_on_sequences_joins_its_kernel(shape, random):
    def dense(x, kernel, shift):
        return nl.concatenate([nl.tanh(x @ kernel + shift), x], -1) * (x @ kernel[:, :2]).sum()

    arrays = (random.normal(size=each) / 2 for each in [(3, 5, 4), (4, 7), shape])
    found, counts = errors(with_gradients(dense), *arrays)
    assert counts["split_rows"]
    assert max(found) < 1e-4
