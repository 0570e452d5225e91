"""Batches that are cut into shards: where that happens, and that it changes no result."""

import numpy as np
import pytest
from random_graphs import always_shard, assert_compiled_equals_eager

import netling as nl
from netling.backends.cpu import program, threads
from netling.backends.cpu.kernels import ShardMap
from netling.backends.cpu.passes import shard_map, sharding
from netling.core.indexing import check_range, gather
from netling.core.loop import scan, stacked_loop


@pytest.fixture
def cuts(monkeypatch):
    """The rows, the number of shards and the number of scans inside, for each graph that is cut."""
    found, original = [], sharding.with_shard_map

    def watched(propagation, shards):
        found.append((shards.rows, shards.count, len(propagation.scans)))
        return original(propagation, shards)

    monkeypatch.setattr(sharding, "with_shard_map", watched)
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    return found


def test_random_graphs(monkeypatch, cuts):
    for seed in *range(30), 616, 979:
        always_shard(monkeypatch, 2 + seed % 3)
        assert_compiled_equals_eager(seed, batched=True)
    assert len(cuts) > 10


def test_random_graphs_with_stacked_weights(monkeypatch, cuts):
    always_shard(monkeypatch, 1000)  # so no batch is cut
    for seed in range(16):
        assert_compiled_equals_eager(seed, batched=True, stacked=True)
    assert len(cuts) > 5


class Attention(nl.Layer):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = nl.MultiHeadAttention(2, 4), nl.LayerNormalization()

    def forward(self, x):
        return self.norm(x + self.attention(x, x, use_causal_mask=True))


# Each network's layers, the shape of a row, and its number of scans.
NETWORKS = {
    "dense": (lambda: [nl.Dense(9, "gelu"), nl.Dropout(0.3)], (5,), 0),
    "convolution": (
        lambda: [
            nl.Conv2D(4, 3, activation="relu"),
            nl.MaxPooling2D(2),
            nl.Conv2D(6, 2, groups=2),
            nl.Flatten(),
        ],
        (8, 7, 2),
        0,
    ),
    "masked": (
        lambda: [nl.Embedding(9, 4, mask_zero=True), nl.Bidirectional(nl.LSTM(5))],
        (6,),
        4,
    ),
    "stacked": (
        lambda: [nl.GRU(5, return_sequences=True, dropout=0.2), nl.SimpleRNN(3)],
        (6, 3),
        4,
    ),
    "attention": (lambda: [nl.Embedding(9, 8), Attention(), nl.GlobalAveragePooling1D()], (6,), 0),
}


def trained(name, rows):
    """The history, the weights and the predictions after a few steps."""
    layers, shape, _ = NETWORKS[name]
    random = np.random.default_rng(0)
    x = random.integers(9, size=(2 * rows, *shape))
    x = x if name in ("masked", "attention") else x / 9
    y, weights = random.integers(3, size=len(x)), random.random(len(x))
    nl.seed(0)
    model = nl.Sequential([*layers(), nl.Dense(3)])
    model.compile(nl.SGD(0.1), "cross_entropy", ["accuracy"])
    run = model.fit(x, y, sample_weight=weights, epochs=2, batch_size=rows, verbose=0)
    return [*run.history.values(), *model.get_weights(), model.predict(x, batch_size=rows)]


@pytest.mark.parametrize(("rows", "count"), [(12, 2), (13, 4)])
@pytest.mark.parametrize("name", NETWORKS)
def test_shards_train_as_the_whole_batch_does(name, rows, count, monkeypatch, cuts):
    whole = trained(name, rows)
    assert not cuts
    always_shard(monkeypatch, count)
    for actual, expected in zip(trained(name, rows), whole, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    assert (rows, count, NETWORKS[name][2]) in cuts


@pytest.mark.parametrize("count", [2, 4, 7])
def test_thread_counts_change_no_bit_even_with_several_for_each_shard(count, monkeypatch):
    always_shard(monkeypatch, count)
    for module in program, threads:
        monkeypatch.setattr(module, "GRAINS", (0,))
    results = []
    for number in 1, 2, 3, 9:
        nl.set_threads(number)
        results.append([np.asarray(each).tobytes() for each in trained("masked", 13)])
    assert results == results[:1] * 4


def test_a_repeated_row_counts_once_whatever_it_holds(monkeypatch, cuts):
    always_shard(monkeypatch, 4)
    x, weights = np.ones((5, 2), np.float32), np.ones((2, 3), np.float32)
    x[0, 0] = np.inf
    totals = nl.jit(lambda x, w: ((x @ w).sum(0), (x @ w).min(0), (x @ w < 3).sum(0)))(x, weights)
    np.testing.assert_array_equal(totals, [[np.inf] * 3, [2] * 3, [4] * 3])
    assert cuts == [(5, 4, 0)]


@pytest.mark.parametrize("name", NETWORKS)
def test_padding_is_zeroed_once_for_all_gradients(name, monkeypatch, cuts):
    always_shard(monkeypatch, 4)
    plans, original = [], shard_map.plan_zeroing
    monkeypatch.setattr(
        shard_map, "plan_zeroing", lambda found: plans.append(original(found)) or plans[-1]
    )
    trained(name, 13)
    assert len(plans[0].in_place) == 1
    assert all(node.size == 1 for node in plans[0].copied)  # the loss and the metric


def _scanned(step, start, gradient):
    return scan(lambda state, rows: ([step(*state, *rows)], []), [start], [gradient.T])[0][0]


# What may follow a gradient `g` whose padding was zeroed, and the hidden values `h` before it.
AFTER_A_GRADIENT = {
    "linear": lambda g, h: (g * h - g.sum(1, keepdims=True) / h).sum(0),
    "shifted": lambda g, h: (g + h).sum(0),
    "normalized": lambda g, h: (g / (g * g).sum(1, keepdims=True)).sum(0),
    "reciprocal": lambda g, h: (h / g).sum(0),
    "entropy": lambda g, h: (g * nl.log(g)).sum(0),
    "chosen": lambda g, h: nl.where(h > 0, h, g).sum(0),
    "smallest": lambda g, h: (2 * g).min(0),
    "left operand": lambda g, h: nl.log(g).T @ h,
    "right operand": lambda g, h: h.T @ nl.log(g),
    "scan from zero": lambda g, h: _scanned(lambda a, b: a + b, np.zeros(5, "float32"), g).sum(),
    "scan from other": lambda g, h: _scanned(lambda a, b: a + b, h[:, 0], g).sum(),
    "scan leaving zero": lambda g, h: _scanned(lambda a, b: a + b + 1, g[:, 0], g).sum(),
    "scan that divides": lambda g, h: _scanned(lambda a, b: b / a, h[:, 0], g).sum(),
}


@pytest.mark.parametrize("name", AFTER_A_GRADIENT)
def test_zeroed_padding_changes_no_later_result(name, random, monkeypatch, cuts):
    always_shard(monkeypatch, 4)

    def results(x, weights):
        hidden = x @ weights
        gradient = nl.exp(hidden)
        return x.T @ gradient, AFTER_A_GRADIENT[name](gradient, hidden)

    inputs = [nl.Tensor(random.random(shape, np.float32)) for shape in ((5, 2), (2, 3))]
    for compiled, eager in zip(nl.jit(results)(*inputs), results(*inputs), strict=True):
        np.testing.assert_allclose(compiled, eager, rtol=1e-4, equal_nan=False)
    assert [cut[:2] for cut in cuts] == [(5, 4)]


def test_a_bad_label_leaves_the_weights_as_they_were(monkeypatch, cuts):
    always_shard(monkeypatch, 2)
    layer, optimizer, x = nl.Dense(3), nl.SGD(), np.ones((4, 2), np.float32)
    layer(x)
    before = layer.kernel.numpy()

    @nl.jit
    def step(x, y):
        nl.cross_entropy(layer(x), y).backward()
        optimizer.step(layer.weights)

    with pytest.raises(nl.InputError, match="Label 3"):
        step(x, np.array([0, 1, 2, 3]))
    np.testing.assert_array_equal(layer.kernel, before)
    assert cuts


def _convolutions():
    return [nl.Conv2D(8, 3), nl.Conv2D(8, 3), nl.GlobalAveragePooling2D()]


@pytest.mark.parametrize(
    ("layers", "shape", "expected"),
    [
        (lambda: [nl.LSTM(32)], (32, 20, 4), [(32, 4, 2)]),
        (lambda: [nl.LSTM(32)], (21, 20, 4), [(21, 2, 2)]),
        (lambda: [nl.LSTM(32)], (60, 200, 4), [(60, 6, 2)]),  # a count that needs no padding
        (lambda: [nl.LSTM(32)], (3, 200, 4), []),  # too few rows
        (_convolutions, (8, 16, 16, 1), [(8, 2, 0)]),
        (_convolutions, (8, 150, 150, 1), [(8, 8, 0)]),  # one large image fills a cache
        (lambda: [nl.Dense(300)], (32, 300), []),  # more weights than activations
        (lambda: [nl.Dense(8)], (32, 4), []),  # too little work
        (
            lambda: [nl.Dense(32), nl.BatchNormalization(), nl.Dense(32)],
            (512, 32),
            [],
        ),  # mixes rows
    ],
)
def test_only_batches_that_gain_are_cut(layers, shape, expected, cuts):
    model = nl.Sequential([*layers(), nl.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(np.ones(shape), np.ones(shape[0]), batch_size=shape[0], verbose=0)
    assert cuts == expected


@pytest.mark.parametrize("obstacle", [None, "check", "update"])
def test_a_stacked_loop_runs_on_any_threads_unless_iterations_meet(obstacle, random, monkeypatch):
    kernels, schedule = [], program.schedule_graph

    def watched(*arguments):
        calls, buffers = schedule(*arguments)
        kernels.extend(call.kernel for call in calls)
        return calls, buffers

    monkeypatch.setattr(program, "schedule_graph", watched)
    x, weights = random.standard_normal((2, 9, 70, 70), np.float32)
    iterations = nl.Variable(0, dtype="int32")

    @nl.jit
    def products(x, weights, count):
        def body(index):
            if obstacle == "check":
                check_range(index, 9, "")
            if obstacle == "update":
                iterations.assign(iterations + 1)
            product = gather(x, index) @ weights
            return [product, product.max(), index]

        return stacked_loop(count, 9, body)

    for threads_used, count in (1, 9), (2, 1), (3, 0), (9, 2), (2, 7), (3, 50), (2, -1):
        nl.set_threads(threads_used)
        results, count = products(x, weights[0], np.array(count)), np.clip(count, 0, 9)
        expected = x @ weights[0]
        for ours, theirs in zip(results, (expected, expected.max((1, 2)), range(9)), strict=True):
            np.testing.assert_allclose(ours.numpy()[:count], theirs[:count], atol=1e-4)
    assert any(isinstance(each, ShardMap) for each in kernels) == (obstacle is None)
    assert iterations.item() == (28 if obstacle == "update" else 0)


class Ensemble:
    """Networks that are trained as one stack. A step returns the loss and what `extra` gives."""

    def __init__(self, members, width=32, extra=lambda weights: (), **options):
        random = np.random.default_rng(0)
        shapes = (8, width), (1, width), (width, 3)
        self.weights = [nl.Variable(random.normal(0, 0.3, (members, *each))) for each in shapes]
        self.x, self.y = random.standard_normal((96, 8), np.float32), random.integers(3, size=96)
        self.optimizer, self.extra = nl.Adam(0.01, epsilon=1e-4, **options), extra

    def step(self, x, y):
        first, bias, last = before = [weight.read() for weight in self.weights]
        logits = nl.tanh(x @ first + bias) @ last
        loss = nl.cross_entropy(logits, nl.broadcast_to(y, logits.shape[:2]))
        loss.backward()
        self.optimizer.step(self.weights)
        return loss.detach(), *self.extra([each.detach() for each in before])

    def results(self, wrap):
        step = wrap(self.step)
        outputs = [each for _ in range(3) for each in step(self.x, self.y)]
        return [each.numpy() for each in (*outputs, *self.weights)]


@pytest.mark.parametrize(
    ("members", "options", "count"),
    [
        (8, {}, 8),
        (9, {}, 9),
        (64, {"width": 4}, 16),  # small members share a shard
        (8, {"extra": lambda before: before}, 8),  # the old weights must outlast the update
        (8, {"extra": lambda before: [before[0][::-1] * 2]}, 8),
        (8, {"global_clipnorm": 0.01}, 0),  # no member's update can begin before all have ended
        (5, {"width": 64}, 0),
    ],
)
def test_members_of_an_ensemble_train_as_the_stack_does(members, options, count, cuts):
    compiled = Ensemble(members, **options).results(nl.jit)
    for ours, eager in zip(
        compiled, Ensemble(members, **options).results(lambda f: f), strict=True
    ):
        np.testing.assert_allclose(ours, eager, rtol=1e-4, atol=1e-5)
    assert {(members, count, 0)} & set(cuts) if count else members not in [x[0] for x in cuts]


def test_members_update_their_weights_in_place_on_any_threads(monkeypatch):
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    scheduled, schedule, results = [], program.schedule_graph, []
    monkeypatch.setattr(
        program, "schedule_graph", lambda *a: scheduled.append(schedule(*a)) or scheduled[-1]
    )
    for number in 1, 2, 3, 20:
        nl.set_threads(number)
        results.append([each.tobytes() for each in Ensemble(8).results(nl.jit)])
    assert results == results[:1] * 4
    calls, _ = scheduled[-1]
    (end,) = [call.then for call in calls if call.shards]
    assert max(view.buffer.size for call in calls[end:] for view in call.views) < 8 * 32


def test_a_bad_label_leaves_all_members_as_they_were(cuts):
    ensemble = Ensemble(8)
    before, ensemble.y[-1] = [weight.numpy() for weight in ensemble.weights], 3
    with pytest.raises(nl.InputError, match="Label 3"):
        ensemble.results(nl.jit)
    for weight, old in zip(ensemble.weights, before, strict=True):
        np.testing.assert_array_equal(weight, old)
    assert (8, 8, 0) in cuts
