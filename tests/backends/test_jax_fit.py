"""Training on a device, against the same on the CPU engine."""

import copy
import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

import netling as nl
from netling.backends import jit
from netling.cli.commands import app

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 6), np.float32)
Y = (X[:, :3] + RANDOM.standard_normal((300, 3))).argmax(1)
OPTIONS = {"batch_size": 32, "validation_split": 0.2, "verbose": 0}


def classifier(device):
    nl.seed(0)
    # Without the tanh, the first bias would have a gradient of rounding errors alone.
    layers = [nl.Dense(16, "tanh"), nl.BatchNormalization(), nl.Dropout(0.3), nl.Dense(3)]
    model = nl.Sequential([nl.Input(6), *layers])
    model.compile(nl.Adam(0.01), "cross_entropy", ["accuracy"], device=device)
    return model


def assert_alike(actual, expected):
    """Two models have had the same latest run, within rounding."""
    assert actual.history.history.keys() == expected.history.history.keys()
    for name, values in expected.history.history.items():
        np.testing.assert_allclose(actual.history.history[name], values, rtol=1e-4)
    for ours, theirs in zip(actual.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.fixture
def placed(device, monkeypatch):
    """The shapes of the arrays that are sent to the device to stay."""
    from netling.backends.jax.backend import JaxBackend

    shapes, place = [], JaxBackend.place
    monkeypatch.setattr(JaxBackend, "place", lambda b, a: shapes.append(a.shape) or place(b, a))
    return shapes


def test_dropout_batch_norm_and_validation_give_the_same_curve(device):
    ours, theirs = classifier(device), classifier("cpu")
    for model in ours, theirs:
        model.fit(X, Y, epochs=8, **OPTIONS)
    assert_alike(ours, theirs)
    assert not isinstance(ours.weights[0].data, np.ndarray)
    assert ours.evaluate(X, Y) == pytest.approx(theirs.evaluate(X, Y), rel=1e-4)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


IMAGES = RANDOM.standard_normal((96, 12, 12, 3), np.float32)
SEQUENCES = RANDOM.standard_normal((96, 9, 5), np.float32)
TOKENS = RANDOM.integers(20, size=(96, 9), dtype=np.int32)
FAMILIES = {
    "convolutions": lambda: [
        nl.Conv2D(8, 3, activation="tanh"),
        nl.BatchNormalization(),
        nl.MaxPool2D(),
        nl.DepthwiseConv2D(3, strides=2, padding="same"),
        nl.Flatten(),
    ],
    "recurrent": lambda: [nl.LSTM(8, return_sequences=True), nl.Bidirectional(nl.GRU(8))],
    "transformer": lambda: [
        nl.Embedding(20, 16),
        nl.PositionEmbedding(9),
        nl.TransformerBlock(2, causal=True),
        nl.GlobalAveragePooling1D(),
    ],
}


def trained(family, device):
    nl.seed(0)
    x = {"convolutions": IMAGES, "recurrent": SEQUENCES, "transformer": TOKENS}[family]
    model = nl.Sequential([*FAMILIES[family](), nl.Dense(3)])
    model.compile(nl.SGD(0.05), "cross_entropy", device=device)
    model.fit(x, Y[: len(x)], epochs=3, verbose=0)
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_of_layers_trains_alike_and_repeats_its_bits(family, device):
    ours = trained(family, device)
    assert_alike(ours, trained(family, "cpu"))
    np.testing.assert_equal(trained(family, device).get_weights(), ours.get_weights())


def test_streams_of_batches(device):
    ours, theirs = classifier(device), classifier("cpu")
    batches = list(zip(np.split(X, 6), np.split(Y, 6), strict=True))
    for model in ours, theirs:
        model.fit(batches, epochs=2, validation_data=batches[:2], verbose=0)
    assert_alike(ours, theirs)


def test_a_second_model_compiles_nothing(device, compilations):
    def fit():
        classifier(device).fit(X, Y, epochs=3, callbacks=[lambda *_: None], **OPTIONS)

    fit()
    compilations.clear()
    fit()
    assert not compilations


@pytest.fixture
def loop_counts(device, monkeypatch):
    """For each program that runs: its loops' counts as XLA knows them, with None for unknown."""
    from netling.backends.jax import backend

    found, make = {}, backend._program

    def noting(*key):
        def call(*arguments):
            if key not in found:
                text = make(*key).lower(*arguments).compile().as_text()
                loops = [line for line in text.splitlines() if " while(" in line]
                counts = [re.search(r'known_trip_count":{"n":"(\d+)', line) for line in loops]
                found[key] = [count and int(count[1]) for count in counts]
            return make(*key)(*arguments)

        return call

    monkeypatch.setattr(backend, "_program", noting)
    return found


def test_only_the_loop_over_epochs_lacks_a_static_count(device, loop_counts):
    classifier(device).fit(X, Y, epochs=5, **OPTIONS)
    (counts,) = [each for each in loop_counts.values() if None in each]
    assert counts.count(None) == 1
    assert 240 // 32 in counts


@pytest.mark.parametrize("limit", ["_SHORT_EPOCH_BATCHES", "_SHORT_EPOCH_WORK"])
def test_a_long_epoch_comes_in_parts_and_gives_the_same(limit, device, monkeypatch):
    class Watching(nl.Callback):
        looks = 0

        def on_progress(self):
            self.looks += 1

    ours, theirs, watching = classifier(device), classifier("cpu"), Watching()
    monkeypatch.setattr(f"netling.training.epochs.{limit}", 5)
    ours.fit(X, Y, callbacks=[watching], **OPTIONS)
    theirs.fit(X, Y, **OPTIONS)
    assert watching.looks > 1
    assert_alike(ours, theirs)


def test_the_data_goes_to_the_device_once_in_each_fit(device, placed):
    model, x = classifier(device), X.copy()
    model.fit(x, Y, epochs=4, callbacks=[lambda *_: None], **OPTIONS)
    assert placed.count(X.shape) == 1
    before = model.evaluate(x, Y)
    x[:] = 0
    assert model.evaluate(x, Y)["loss"] > before["loss"]


@pytest.mark.parametrize(("shuffle", "capacity"), [(True, 7000), (False, 1)])
def test_data_too_large_for_the_device_gives_the_same_in_chunks(
    shuffle, capacity, device, placed, monkeypatch
):
    ours, theirs = classifier(device), classifier("cpu")
    monkeypatch.setattr("netling.backends.jax.backend.JaxBackend.capacity", lambda _: capacity)
    for model in ours, theirs:
        model.fit(X, Y, epochs=3, shuffle=shuffle, sample_weight=1 + X[:, 0] ** 2, **OPTIONS)
    assert_alike(ours, theirs)
    assert X.shape not in placed
    assert placed.count((64 if shuffle else 32, 6)) >= 3 * 4
    assert ours.evaluate(X, Y) == pytest.approx(theirs.evaluate(X, Y), rel=1e-4)


def test_early_stopping_restores_the_best_weights(device):
    ours, theirs = classifier(device), classifier("cpu")
    for model in ours, theirs:
        stopping = nl.EarlyStopping(patience=2)
        run = model.fit(X, Y, epochs=200, callbacks=[stopping], **OPTIONS)
        assert run.epochs == stopping.best_epoch + 3
    assert_alike(ours, theirs)


@pytest.mark.parametrize("rate", [1.5, 3e38], ids=["loss", "only a weight"])
def test_divergence_is_found_in_the_same_epoch_and_undone(rate, device):
    models = []
    for each in device, "cpu":
        nl.seed(0)
        models.append(model := nl.Sequential([nl.Input(6), nl.Dense(1)]))
        model.compile(nl.SGD(rate), "mse", device=each)
        with pytest.raises(nl.Diverged):
            model.fit(X, 9 * X[:, 0], epochs=500 if rate < 2 else 1, batch_size=300, verbose=0)
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert_alike(*models)


def test_a_model_and_its_file_move_between_devices(device, tmp_path):
    path, model, steady = tmp_path / "model.netling", classifier(device), classifier("cpu")
    for destination in "cpu", device:
        model.fit(X, Y, **OPTIONS)
        model.save(path)
        assert nl.load(path).device == "cpu"
        model = nl.load(path, device=destination)
        assert model.device == destination
    model.fit(X, Y, **OPTIONS)
    model = copy.deepcopy(model)
    model.device = "cpu"
    model.fit(X, Y, **OPTIONS)
    assert isinstance(model.weights[0].data, np.ndarray)
    for _ in range(4):
        steady.fit(X, Y, **OPTIONS)
    assert_alike(model, steady)


def test_a_model_stays_on_its_device_until_told(device, tmp_path):
    model = classifier(device)
    model.compile("sgd", "mse")
    model.save(tmp_path / "model.netling")
    assert nl.load(tmp_path / "model.netling", into=model).device == device
    with pytest.raises(nl.InputError, match="run_eagerly"):
        model.compile(run_eagerly=True)


@pytest.fixture
def backends_used(monkeypatch):
    used, find = set(), jit.backend_for
    monkeypatch.setattr(jit, "backend_for", lambda name: used.add(name) or find(name))
    return used


@pytest.mark.parametrize("data", ["penguins", "digits"])
def test_the_commands_use_only_the_device(data, device, backends_used, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--device", device])
        assert result.exit_code == 0, result.exception
        return result.stdout

    run("train", data, "--epochs", 3, "--out", tmp_path)
    assert run("predict", tmp_path, data).startswith("prediction")
    assert json.loads(run("evaluate", tmp_path, data, "--json"))["task"] == "classification"
    assert backends_used == {device}


def test_an_estimator_uses_only_the_device(device, backends_used):
    pytest.importorskip("sklearn", reason="scikit-learn is not installed")
    from netling.sklearn import NetlingClassifier

    assert NetlingClassifier([8], epochs=20, device=device).fit(X, Y).score(X, Y) > 0.4
    assert backends_used == {device}
