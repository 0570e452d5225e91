"""Ids stay exact, quantities do not overflow, and float64 is standardized before it is rounded."""

import numpy as np
import pytest

import netling as nl

RANDOM = np.random.default_rng(0)
IDS = 10**9 + RANDOM.integers(1000, size=(300, 2))
TIMES = 1.7e9 + RANDOM.uniform(0, 60, (300, 1))


def model_of(function, **options):
    model = nl.Sequential([function])
    model.compile("sgd", "mse", **options)
    return model


def in_onnx(model, path, x):
    runtime = pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
    model.export_onnx(path)
    return runtime.InferenceSession(path).run(None, x if isinstance(x, dict) else {"input": x})[0]


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: x % 1000,
        lambda x: x // 7 % 10,
        lambda x: (x - 10**9) / 2,
        lambda x: x & 15,
        lambda x: (x[:, :1] == x[:, 1:] + 1) * 1.0,
        lambda x: (x % 1000) ** 2,
        lambda x: x[:, :1] % 10 + x[:, 1:].astype("float32") ** 2 * 0,
    ],
)
def test_ids_stay_exact(function, run_eagerly, tmp_path):
    model, ids = model_of(function, run_eagerly=run_eagerly), IDS.copy()
    ids[::2, 0] = ids[::2, 1] + 1
    np.testing.assert_array_equal(model.predict(ids), function(ids))
    for given in ids[:1], ids[:1].astype(np.uint32), ids[:1].astype(float):
        np.testing.assert_array_equal(model.predict(given), function(ids[:1]))
    np.testing.assert_array_equal(in_onnx(model, tmp_path / "onnx", ids), function(ids))


@pytest.mark.parametrize("in_tree", [False, True])
@pytest.mark.parametrize(
    ("dtype", "largest"),
    [("?", 1), ("u1", 255), ("i1", 127), ("i2", 2**15 - 1), ("i4", 2**31 - 1), ("i8", 10**12)],
)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**2,
        lambda x: x * x > 100,
        lambda x: x * 1000,
        lambda x: x[:, :1] + x[:, 1:],
        lambda x: x.sum(1),
        lambda x: x.mean(1),
        lambda x: x @ np.full((2, 1), 1000),
    ],
)
def test_quantities_do_not_overflow(function, dtype, largest, in_tree):
    x = np.array([[largest, largest], [0, largest // 2]], dtype)
    model = model_of((lambda x: function(x["a"])) if in_tree else function)
    for given in x, x + 0.5:
        result = model.predict({"a": given} if in_tree else given)
        np.testing.assert_allclose(result, function(given.astype(float)), rtol=1e-6)


LAYERS = [
    lambda: nl.Dense(2),
    lambda: nl.Conv1D(2, 3, padding="same"),
    lambda: nl.Conv1DTranspose(2, 3),
    lambda: nl.MaxPool1D(3, padding="same"),
    lambda: nl.AveragePooling1D(2),
    lambda: nl.GlobalAveragePooling1D(),
    lambda: nl.LSTM(2),
    lambda: nl.Sequential([nl.Masking(), nl.GRU(2)]),
    nl.BatchNormalization,
    nl.LayerNormalization,
    nl.Normalization,
    lambda: nl.Dropout(0.5),
    lambda: nl.Rescaling(0.1),
    *(lambda name=name: nl.Activation(name) for name in ("softmax", "gelu", "leaky_relu", "elu")),
]


@pytest.mark.parametrize("make", LAYERS)
def test_layers_take_integers_as_the_same_floats(make):
    x, results = RANDOM.integers(-60_000, 60_000, (8, 4, 3)), []
    for given in x, x.astype(np.float32):
        nl.seed(0)
        model = nl.Sequential([lambda x: x["a"], make(), nl.Flatten(), nl.Dense(1)])
        model.compile(nl.SGD(1e-12), "mse", run_eagerly=True)
        results.append(model.fit({"a": given}, np.ones(8), verbose=0).history["loss"])
    assert results[0] == pytest.approx(results[1], rel=1e-5)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: x % 1000, IDS * 1000, "must fit in 32 bits.*np.unique"),
        (nl.Embedding(9, 2), IDS * 1000, "must fit in 32 bits"),
        (lambda x: x[:, 0] % 10 + x[:, 1] ** 2, IDS, "both as ids and in products"),
    ],
)
def test_ids_that_cannot_stay_exact_are_refused(function, x, message):
    with pytest.raises(nl.InputError, match=message):
        model_of(function).predict(x)


def test_one_array_may_pack_tokens_beside_large_quantities():
    embedding, x = nl.Embedding(3, 1), np.array([[0, 10**10], [2, 10**8]])
    model = model_of(lambda x: embedding(x[:, 0]) * x[:, 1:] ** 2)
    result = model.predict(x)
    np.testing.assert_allclose(result, embedding.get_weights()[0][::2] * x[:, 1:] ** 2.0, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["i8", "u1"])
def test_a_model_of_small_integers_exports_a_float32_input(dtype, tmp_path):
    x = RANDOM.integers(50, size=(20, 3)).astype(dtype)
    model = nl.Sequential([lambda x: x % 24, nl.Embedding(24, 2), nl.Flatten(), nl.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(x, x[:, 0], verbose=0)
    exported = in_onnx(model, tmp_path / "onnx", x.astype(np.float32))
    np.testing.assert_allclose(exported, model.predict(x), atol=1e-5)


class Recommender(nl.Model):
    def __init__(self):
        super().__init__()
        self.users, self.items = nl.Embedding(10, 4), nl.Embedding(10, 4)

    def forward(self, x):
        return (self.users(x[:, 0] % 10) * self.items(x[:, 1] % 10)).sum(1)


def test_a_recommender_on_large_ids_trains_saves_loads_and_exports(tmp_path):
    ratings = (IDS[:, 0] % 2 - 0.5) * (IDS[:, 1] % 5)
    nl.seed(0)
    model = Recommender()
    model.compile(nl.Adam(0.05), "mse")
    model.fit(IDS, ratings, epochs=30, verbose=0)
    model.save(tmp_path / "model")
    loaded = nl.load(tmp_path / "model", into=Recommender())
    np.testing.assert_allclose(in_onnx(loaded, tmp_path / "onnx", IDS), ratings, atol=0.1)
    np.testing.assert_allclose(loaded.predict(IDS), ratings, atol=0.1)
    assert loaded.evaluate(IDS, ratings)["loss"] < 1e-3


@pytest.mark.parametrize("times", [TIMES, TIMES.astype("i4"), (TIMES * 1000).astype("i8")])
@pytest.mark.parametrize("run_eagerly", [False, True])
def test_timestamps_are_standardized_before_they_are_rounded(times, run_eagerly, tmp_path):
    x = np.stack([times, times[::-1]], 1)
    layers = [nl.Flatten(), nl.Sequential([nl.Normalization()])]
    model = nl.Sequential([nl.Input((2, 1)), *layers])
    model.compile("sgd", "mse", run_eagerly=run_eagerly)
    expected = ((x - x.mean(0)) / x.std(0))[..., 0]
    model.train_step = model.test_step  # there is nothing to learn
    assert model.fit(x, expected, verbose=0).history["loss"][0] < 1e-10
    nl.Sequential([nl.Input((2, 1)), *layers]).save(tmp_path / "model")
    loaded = nl.load(tmp_path / "model")
    exported = in_onnx(loaded, tmp_path / "onnx", x.astype(float))
    for result in model.predict(x), loaded.predict(x), exported, model(x.astype(float)).numpy():
        np.testing.assert_allclose(result, expected, atol=1e-5)
    np.testing.assert_allclose(loaded.predict(x[:1]), expected[:1], atol=1e-5)


@pytest.mark.parametrize("times", [TIMES[:, 0], TIMES[:, 0].astype(int)])
@pytest.mark.parametrize("device", ["cpu", "jax"])
def test_timestamps_in_a_tree_are_learnt(times, device, tmp_path):
    class Timed(nl.Model):
        def __init__(self):
            super().__init__()
            self.scale, self.out = nl.Normalization(), nl.Dense(1)

        def forward(self, x):
            return self.out(nl.stack([self.scale(x["time"]), x["id"] % 2], 1))

    x, y = {"time": times, "id": IDS[:, 0]}, (times - 1.7e9) / 60 + IDS[:, 0] % 2
    model = Timed()
    model.compile(nl.SGD(0.2), "mse", device=device)
    model.fit([(x, y)], epochs=100, verbose=0)
    model.save(tmp_path / "model")
    loaded = nl.load(tmp_path / "model", into=Timed())
    for result in model.predict(x), loaded.predict(x), in_onnx(loaded, tmp_path / "onnx", x):
        np.testing.assert_allclose(result[:, 0], y, atol=1e-3)


def test_ordinary_float64_trains_as_float32_does():
    x = np.column_stack([RANDOM.normal(2000, 5, 99), np.tile([0.3, 0.1 + 0.2, 0.3], 33)])
    weights = []
    for given in x, x.astype(np.float32):
        nl.seed(0)
        model = nl.Sequential([nl.Normalization(), nl.Dense(1)])
        model.compile("adam", "mse")
        model.fit(given, x[:, 0], validation_split=0.2, verbose=0)
        weights.append(model.get_weights())
    np.testing.assert_equal(*weights)


class OwnStep(nl.Model):
    def __init__(self, feature):
        super().__init__()
        self.feature, self.dense = feature, nl.Dense(1)

    def train_step(self, x, y):
        loss = nl.mse(self.dense(self.feature(x["a"], x["b"])[:, None] / 1e10), y)
        loss.backward()
        self.optimizer.step(self)
        return loss


@pytest.mark.parametrize(
    ("feature", "largest", "overflows"),
    [
        (lambda a, b: a * b, 100_000, True),
        (lambda a, b: a * a * b, 2000, True),
        (lambda a, b: a - b.sum(), 10**9, True),
        (lambda a, b: a * b, 30_000, False),
        (lambda a, b: a.astype("float32") * b, 100_000, False),
        (lambda a, b: (a + b) % 7 * (b * 31 % 5), 10**9, False),
    ],
)
def test_a_step_of_ones_own_is_refused_only_if_it_would_overflow(feature, largest, overflows):
    x = {"a": largest - np.arange(40), "b": largest - 2 * np.arange(40)}
    model = OwnStep(feature)
    model.compile("sgd")
    if overflows:
        with pytest.raises(nl.InputError, match=r"train_step.*astype\('float32'\)"):
            model.fit(x, np.ones(40), verbose=0)
    else:
        assert np.isfinite(model.fit(x, np.ones(40), verbose=0).history["loss"][-1])
