"""Weights that a program packs are packed again exactly when they have changed."""

import numpy as np
import pytest

import netling as nl
from netling.backends.cpu.packed_weights import PackedWeights


@pytest.fixture
def packings(monkeypatch):
    noted, original = [], PackedWeights.note_packing
    monkeypatch.setattr(PackedWeights, "note_packing", lambda x: noted.append(original(x)))
    return noted


@pytest.fixture
def model():
    model = nl.Sequential([nl.Input((200,)), nl.Dense(130)])
    model.compile(nl.SGD(1.0), "mse")
    return model


def assert_predicts_from_its_weights(model, x):
    kernel, bias = (np.array(weight.data) for weight in model.weights)  # without a snapshot
    np.testing.assert_allclose(model.predict(x), x @ kernel + bias, atol=1e-4)


def test_every_kind_of_change_reaches_the_next_prediction(model, packings, random):
    x, y = random.random((9, 200), np.float32), random.random((9, 130), np.float32)
    kernel = model.weights[0]
    halve = nl.jit(lambda: kernel.assign(kernel / 2))
    changes = [
        lambda: model.train_on_batch(x, y),
        lambda: model.fit(x, y, verbose=0),
        lambda: kernel.assign(-kernel),
        lambda: model.set_weights([each / 3 for each in model.get_weights()]),
        halve,
    ]
    for _ in range(40):
        changes[random.integers(len(changes))]()
        for _ in range(random.integers(1, 5)):
            assert_predicts_from_its_weights(model, x)
    assert len(packings) >= 40


def test_weights_that_stay_are_packed_once(model, packings):
    x = np.ones((9, 200), np.float32)
    model.predict(x)
    packings.clear()
    for _ in range(5):
        assert_predicts_from_its_weights(model, x)
    assert not packings


def test_training_and_predicting_in_turn_seldom_copies_the_weights(model, packings):
    x, y, buffers = np.zeros((9, 200), np.float32), np.ones((9, 130), np.float32), []
    step = nl.jit(lambda: (nl.mse(model(x), y).backward(), model.optimizer.step(model)))
    for _ in range(64):
        step()
        model.predict(x)
        buffers.append(model.weights[0].buffer)
    assert len(packings) >= 64
    assert len(set(map(id, buffers))) <= 8
