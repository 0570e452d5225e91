"""Models with several inputs and outputs, or without targets."""

import numpy as np
import pandas as pd
import pytest

import netling as nl
from netling.training import checkpoints

RANDOM = np.random.default_rng(0)
IDS, SIZE = 10**9 + RANDOM.integers(20, size=200), RANDOM.standard_normal((200, 3))
X = {"id": IDS, "size": SIZE}
Y = {"price": SIZE.sum(1) + IDS % 2, "sold": (IDS % 3 == 0).astype(int)}
LOSSES = {"price": "mse", "sold": "cross_entropy"}


class WideAndDeep(nl.Model):
    def __init__(self):
        super().__init__()
        self.embedding, self.deep = nl.Embedding(20, 4), nl.Dense(8, "tanh")
        self.price, self.sold = nl.Dense(1), nl.Dense(2)

    def forward(self, x):
        deep = self.deep(nl.concatenate([self.embedding(x["id"] % 20), x["size"]], 1))
        both = nl.concatenate([deep, x["size"]], 1)
        return {"price": self.price(both), "sold": self.sold(both)}


class Pair(nl.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = nl.Dense(1), nl.Dense(1)

    def forward(self, x):
        a, b = x
        return self.first(a), self.second(b)


def wide_and_deep(optimizer="adam", **options):
    nl.seed(0)
    model = WideAndDeep()
    metrics = {"price": ["mae", "r2"], "sold": "accuracy"}
    model.compile(optimizer, LOSSES, metrics, loss_weights={"sold": 2}, **options)
    return model


def pair():
    nl.seed(0)
    model = Pair()
    model.compile(nl.SGD(0.1), ["mse", "mae"], [["mae"], []], loss_weights=[1, 0.5])
    return model


def run_in_onnx(model, path, inputs):
    runtime = pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
    model.export_onnx(path)
    session = runtime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_losses_and_gradients_are_pytorchs(run_eagerly):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    model = wide_and_deep(nl.SGD(1.0), run_eagerly=run_eagerly)
    model.predict(X)
    weights = [torch.tensor(each, requires_grad=True) for each in model.get_weights()]
    table, deep, deep_bias, price, price_bias, sold, sold_bias = weights
    size, row_weights = torch.tensor(SIZE).float(), RANDOM.random(200)
    hidden = torch.tanh(torch.cat([table[IDS % 20], size], 1) @ deep + deep_bias)
    both = torch.cat([hidden, size], 1)
    errors = (both @ price + price_bias)[:, 0] - torch.tensor(Y["price"])
    price_loss, logits = (errors**2 * torch.tensor(row_weights)).mean(), both @ sold + sold_bias
    labels = torch.tensor(Y["sold"])
    sold_terms = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    sold_loss = (sold_terms * (1 + 2 * labels)).mean()
    (price_loss + 2 * sold_loss).backward()

    weighting = {"sample_weight": {"price": row_weights}, "class_weight": {"sold": {1: 3}}}
    history = model.fit(X, Y, batch_size=200, verbose=0, **weighting).history
    expected = {
        "loss": price_loss + 2 * sold_loss,
        "price_loss": price_loss,
        "sold_loss": sold_loss,
        "price_mae": errors.abs().mean(),
        "price_r2": 1 - (errors**2).mean() / Y["price"].var(),
        "sold_accuracy": (logits.argmax(1) == labels).float().mean(),
    }
    assert list(history) == list(expected)
    for name, value in expected.items():
        assert history[name] == pytest.approx([value.item()], rel=1e-4), name
    for ours, theirs in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(ours, (theirs - theirs.grad).detach(), atol=1e-5)


def test_wide_and_deep_trains_saves_loads_and_exports(tmp_path, capsys):
    model = wide_and_deep(nl.Adam(0.03))
    history = model.fit(X, Y, epochs=30, validation_split=0.2, verbose=0).history
    assert history["val_sold_accuracy"][-1] == 1
    assert history["val_price_r2"][-1] > 0.98
    expected = model.predict(X)
    model.save(tmp_path / "model")
    loaded = nl.load(tmp_path / "model", into=WideAndDeep())
    np.testing.assert_equal(loaded.predict({"size": SIZE, "id": IDS}), expected)
    assert loaded.fit(X, Y, verbose=0).history == model.clone().fit(X, Y, verbose=0).history
    np.testing.assert_equal(model.predict(X), expected)
    loaded = nl.load(tmp_path / "model", into=WideAndDeep())
    exported = run_in_onnx(loaded, tmp_path / "onnx", {"id": IDS, "size": SIZE.astype("f4")})
    assert list(exported) == ["price", "sold"]
    for name in expected:
        np.testing.assert_allclose(exported[name], expected[name], atol=1e-5)
    loaded.summary()
    assert "embedding (Embedding)  (None, 4)" in capsys.readouterr().out


def test_batches_of_trees_train_like_arrays():
    def part(tree, rows):
        return {name: array[rows] for name, array in tree.items()}

    batches = [(part(X, rows), part(Y, rows)) for rows in np.arange(200).reshape(4, 50)]
    ours = wide_and_deep()
    ours.predict(X)
    theirs = ours.clone()
    history = ours.fit(iter(batches), epochs=2, validation_data=batches, verbose=0).history
    options = {"batch_size": 50, "shuffle": False, "validation_data": (X, Y), "verbose": 0}
    for name, values in theirs.fit(X, Y, epochs=2, **options).history.items():
        assert history[name] == pytest.approx(values, rel=1e-4)
    for stream in batches, [x for x, _ in batches]:
        np.testing.assert_equal(ours.predict(stream), ours.predict(X))


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize("rows", [2, 3, 40])
def test_a_list_of_arrays_is_several_inputs_if_the_model_takes_several(kind, rows):
    a, b = RANDOM.standard_normal((2, rows, 3))
    x, y = kind([a, b]), kind([a[:, 0], b[:, 1]])
    model = pair()
    assert [each.shape for each in pair().predict(x)] == [(rows, 1)] * 2
    history = model.fit(x, y, validation_data=(x, y), verbose=0).history
    first, second = (a @ model.get_weights()[0], b @ model.get_weights()[2])
    errors = (
        first + model.get_weights()[1] - a[:, :1],
        second + model.get_weights()[3] - b[:, 1:2],
    )
    assert history["val_output_0_mae"] == pytest.approx([abs(errors[0]).mean()], rel=1e-4)
    expected = (errors[0] ** 2).mean() + abs(errors[1]).mean() / 2
    assert history["val_loss"] == pytest.approx([expected], rel=1e-4)
    assert model.evaluate([(x, y)] * 2)["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_of_arrays_is_rows_for_any_other_model(kind):
    x, histories = RANDOM.standard_normal((3, 3)), []
    for given in x, kind(x):
        nl.seed(0)
        model = nl.Sequential([nl.Dense(3)])
        model.compile("sgd", "mse")
        histories.append(model.fit(given, given, validation_data=(given, given), verbose=0).history)
        assert nl.Sequential([nl.Dense(2)]).predict(given).shape == (3, 2)
    assert histories[0] == histories[1]


def test_nested_inputs_frames_and_an_output_without_a_loss(tmp_path):
    class Nested(nl.Model):
        def forward(self, x):
            a, b = x["pair"]
            return {"sum": a + b, "first": x["frame"][:, 0]}

    frame = pd.DataFrame(SIZE, columns=list("abc"))
    model = Nested()
    model.compile("sgd", {"first": "mse"})
    x = {"pair": (SIZE, SIZE), "frame": frame}
    assert model.evaluate(x, SIZE[:, 0]) == {"loss": 0, "first_loss": 0}
    model.save(tmp_path / "model")
    loaded = nl.load(tmp_path / "model", into=Nested())
    result = loaded.predict({"frame": frame[["c", "b", "a"]], "pair": [SIZE, SIZE]})
    np.testing.assert_allclose(result["first"], SIZE[:, 0], rtol=1e-6)
    inputs = dict.fromkeys(["pair_0", "pair_1", "frame"], SIZE.astype("f4"))
    np.testing.assert_equal(run_in_onnx(loaded, tmp_path / "onnx", inputs), result)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ({"id": IDS}, Y, {}, r"x\['size'\] is missing"),
        (X | {"age": IDS}, Y, {}, r"x\['age'\] is unknown"),
        (X | {"size": SIZE[:9]}, Y, {}, r"x\['id'\] has 200 rows, but x\['size'\] has 9"),
        (X | {"size": SIZE * np.nan}, Y, {}, r"x\['size'\] has NaN in row 0"),
        (SIZE, Y, {}, r"dictionary with the keys \['id', 'size'\]"),
        (X, None, {}, "targets are missing"),
        (X, Y["price"], {}, r"\['price'\] has a loss or metric, but no array"),
        (X, {"price": Y["price"]}, {}, r"\['sold'\] has a loss or metric, but no array"),
        (X, Y | {"cost": IDS}, {}, r"y\['cost'\] belongs to no output"),
        (X, Y | {"sold": Y["sold"] + 1}, {}, r"In y\['sold'\].*label 2"),
        (X, Y, {"class_weight": {0: 1, 1: 2}}, "name the one that it is for"),
        (X, Y, {"class_weight": {"sold": {2: 1}}}, "labels run from 0 to 1"),
        (X, Y, {"sample_weight": {"cost": IDS}}, r"sample_weight\['cost'\] belongs to none"),
    ],
)
def test_bad_trees_are_refused_by_name(x, y, options, message):
    model = wide_and_deep()
    model.predict(X)
    with pytest.raises(nl.InputError, match=message):
        model.fit(x, y, **options)


def test_a_first_fit_with_wrong_inputs_says_so_and_leaves_no_trace():
    model = wide_and_deep()
    with pytest.raises(nl.InputError, match=r"inputs are x\['id'\], but.*KeyError\('size'\)"):
        model.fit({"id": IDS}, Y)
    with pytest.raises(nl.InputError, match="label 2"):
        model.fit(X | {"unused": IDS}, Y | {"sold": Y["sold"] + 1})
    assert model.fit(X, Y, verbose=0).epochs == 1
    plain = nl.Sequential([nl.Dense(1)])
    plain.compile("sgd", "mse")
    with pytest.raises(nl.InputError, match="pass single tensors"):
        plain.fit(X, IDS)
    with pytest.raises(nl.InputError, match="x has 200 rows, but y has 3"):
        plain.fit(list(SIZE), [1, 2, 3])


@pytest.mark.parametrize("capacity", [np.inf, 1])
def test_jax_gives_the_same_also_in_chunks(capacity, monkeypatch):
    pytest.importorskip("jax", reason="JAX is not installed")
    monkeypatch.setattr("netling.backends.jax.backend.JaxBackend.capacity", lambda _: capacity)
    results = []
    for device in "jax", "cpu":
        model = wide_and_deep(device=device)
        weights = {"sold": IDS % 3}
        run = model.fit(X, Y, epochs=2, validation_split=0.2, sample_weight=weights, verbose=0)
        results.append(run.history | model.predict(X))
    for name, values in results[1].items():
        np.testing.assert_allclose(results[0][name], values, rtol=1e-4, atol=1e-5)


def test_a_checkpoint_resumes_a_fit_on_trees(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoints, "FEWEST_SECONDS", 0)

    def fit(x, epochs):
        model = wide_and_deep()
        with checkpoints.Checkpoints(lambda: tmp_path, tmp_path, "").kept():
            return model.fit(x, Y, epochs=epochs, callbacks=[nl.EarlyStopping()], verbose=0).history

    expected = wide_and_deep().fit(X, Y, epochs=4, verbose=0).history
    fit(X, 2)
    assert fit(X, 4) == expected
    assert "Resuming after epoch 2" in capsys.readouterr().err
    with pytest.raises(nl.InputError, match=r"other data.*overwrite=True"):
        fit(X | {"id": IDS + 20}, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": {"cost": "mse"}}, r"loss\['cost'\] belongs to no output"),
        ({"loss": ["mse", "mse"]}, r"loss\[0\] belongs to no output"),
        ({"loss": LOSSES, "loss_weights": {"cost": 2}}, r"loss_weights\['cost'\]"),
        ({"loss": LOSSES, "metrics": {"cost": "mae"}}, r"metrics\['cost'\]"),
        ({}, "no loss"),
    ],
)
def test_settings_for_unknown_outputs_are_refused(options, message):
    model = WideAndDeep()
    model.compile("adam", **options)
    with pytest.raises(nl.InputError, match=message):
        model.fit(X, Y)


def test_a_step_of_ones_own_gets_targets_of_any_structure():
    class Folds(nl.Sequential):
        def train_step(self, x, y):
            assert (y["targets"].dtype, y["fold"].dtype) == (np.float32, np.int32)
            return {"loss": y["targets"].mean(), "odd": (y["fold"] % 2).mean()}

    model = Folds([nl.Dense(1)])
    model.compile("adam")
    history = model.fit(SIZE, {"targets": Y["price"], "fold": IDS}, verbose=0).history
    assert history["loss"] == pytest.approx([Y["price"].mean()], rel=1e-5)
    assert history["odd"] == pytest.approx([(IDS % 2).mean()])


class VAE(nl.Model):
    """`forward` never reaches `log_variance`, which a file has to bring back all the same."""

    def __init__(self):
        super().__init__()
        self.mean, self.log_variance, self.decoder = nl.Dense(2), nl.Dense(2), nl.Dense(6)

    def forward(self, x):
        return {"code": self.mean(x), "reconstruction": self.decoder(self.mean(x))}

    def test_step(self, x):
        mean, log_variance = self.mean(x), self.log_variance(x)
        code = mean + nl.exp(log_variance / 2) * nl.random.normal(mean.shape)
        divergence = (mean**2 + nl.exp(log_variance) - 1 - log_variance).mean() / 2
        return {"loss": nl.mse(self.decoder(code), x) + 0.01 * divergence, "kl": divergence}

    def train_step(self, x, y=None, sample_weight=None):
        logs = self.test_step(x)
        logs["loss"].backward()
        self.optimizer.step(self)
        return logs


FLAT = (SIZE[:, :2] @ RANDOM.standard_normal((2, 6))).astype(np.float32)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (FLAT, {"validation_split": 0.2}),
        (FLAT, {"validation_data": FLAT}),
        (FLAT, {"validation_data": (FLAT,)}),
        ([(part,) for part in np.split(FLAT, 8)], {"validation_data": iter([FLAT])}),
    ],
)
def test_a_vae_trains_without_targets_saves_loads_and_exports(x, options, tmp_path):
    nl.seed(0)
    model = VAE()
    model.compile(nl.Adam(0.03))
    history = model.fit(x, epochs=40, verbose=0, **options).history
    assert history["val_loss"][-1] < 0.1 * FLAT.var()
    model.save(tmp_path / "model")
    loaded = nl.load(tmp_path / "model", into=VAE())
    assert loaded.evaluate(FLAT) == model.evaluate(FLAT)
    exported = run_in_onnx(loaded, tmp_path / "onnx", {"input": FLAT})
    for name, values in model.predict(FLAT).items():
        np.testing.assert_allclose(exported[name], values, atol=1e-5)


def test_random_numbers_in_forward_are_new_in_each_run_of_predict_and_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
    model = nl.Sequential([nl.Input(2), lambda x: x + 2 * nl.random.normal(x.shape)])
    model.export_onnx(tmp_path / "onnx")
    session, x = runtime.InferenceSession(tmp_path / "onnx"), np.ones((5000, 2), np.float32)
    for run in model.predict, lambda x: session.run(None, {"input": x})[0]:
        first, second = run(x), run(x)
        assert (first.mean(), first.std()) == pytest.approx((1, 2), abs=0.12)
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.06


def test_a_loss_of_ones_own_may_need_no_targets():
    class Small(nl.Sequential):
        def compute_loss(self, predictions, y, sample_weight=None):
            return (predictions**2).mean()

    model = Small([nl.Dense(2)])
    model.compile("sgd")
    assert model.evaluate(FLAT)["loss"] == pytest.approx((model.predict(FLAT) ** 2).mean())
    assert model.fit(FLAT, epochs=2, validation_split=0.1, verbose=0).epochs == 2


def test_steps_say_what_they_lack():
    class Supervised(nl.Sequential):
        def train_step(self, x, y):
            return ((self(x) - y) ** 2).mean()

    with pytest.raises(nl.InputError, match="targets are missing"):
        Supervised([nl.Dense(1)]).fit(FLAT)
    with pytest.raises(nl.InputError, match="needs a parameter sample_weight"):
        Supervised([nl.Dense(6)]).fit(FLAT, FLAT, sample_weight=np.ones(200))
    with pytest.raises(nl.InputError, match="test_step has no parameter for y"):
        VAE().evaluate(FLAT, FLAT)


def test_a_step_never_gets_the_targets_as_its_weights():
    class Weighted(nl.Sequential):
        def train_step(self, x, sample_weight=None):
            return self(x).mean()

    with pytest.raises(nl.InputError, match=r"x, y=None, sample_weight=None\), in this order"):
        Weighted([nl.Dense(1)]).fit(FLAT, FLAT)


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("x", [FLAT, [(part,) for part in np.split(FLAT, 8)]])
def test_a_run_keeps_the_first_weights_of_layers_that_only_its_step_calls(x, run_eagerly):
    nl.seed(0)
    expected = VAE()
    expected(FLAT)
    expected.log_variance(FLAT)
    nl.seed(0)
    model = VAE()
    model.compile(nl.Adam(0.03), run_eagerly=run_eagerly)
    start = model.fit(x, verbose=0).record.clone(at_start=True)
    np.testing.assert_equal(start.get_weights(), expected.get_weights())
    assert not np.array_equal(start.log_variance.kernel.numpy(), model.log_variance.kernel.numpy())


def test_an_eager_step_counts_only_real_batches():
    class Counting(VAE):
        steps = 0

        def train_step(self, x):
            self.steps += 1
            logs = super().train_step(x)
            assert float(logs["loss"]) > 0  # which cannot be traced
            return logs

    model = Counting()
    model.compile("adam", run_eagerly=True)
    model.fit(FLAT, batch_size=50, verbose=0)
    assert model.steps == 4
