import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netling as nl
from netling.backends.cpu import program
from netling.training import epochs, prediction


@pytest.fixture
def model():
    return nl.Sequential([nl.Input(300), nl.Dense(200, "tanh"), nl.Dense(3)])


@pytest.fixture
def x(random):
    return random.standard_normal((700, 300), np.float32)


def eagerly(model, x):
    return model(x, training=False).numpy()


@pytest.mark.parametrize("first", [1, 700])
def test_a_new_number_of_rows_compiles_nothing(model, x, first, monkeypatch):
    model.predict(x[:first])
    monkeypatch.delattr(program, "program_for")
    for rows in 1, 2, 5, 37, 64, 67, 257, 700:
        for given in x[:rows], x[:rows].astype(float), (x[:rows] > 0).astype(np.uint8):
            np.testing.assert_allclose(model.predict(given), eagerly(model, given), atol=1e-5)


@pytest.fixture
def language_model(random):
    model = nl.Sequential([nl.Embedding(50, 8), nl.GRU(8), nl.Dense(50)])
    model(random.integers(50, size=(2, 30)))
    return model


def test_a_growing_text_compiles_nothing(language_model, monkeypatch):
    monkeypatch.delattr(program, "program_for")
    tokens = [1, 2]
    for _ in range(5):
        scores = language_model.predict(np.array([tokens]))
        np.testing.assert_allclose(scores, eagerly(language_model, np.array([tokens])), atol=1e-6)
        tokens.append(int(scores.argmax()))
    with pytest.raises(nl.InputError, match="50"):
        language_model.predict(np.array([[1, 50]]))


def test_rows_repeat_exactly_after_their_shape_is_compiled(language_model, random, monkeypatch):
    monkeypatch.setattr(prediction, "_EAGER_CALLS", 3)
    texts = random.integers(50, size=(6, 1, 9))
    first = [language_model.predict(text) for text in texts]
    assert language_model._cache.prediction._ready is not None
    together = language_model.predict(texts[:, 0])
    np.testing.assert_array_equal([language_model.predict(text) for text in texts], first)
    np.testing.assert_allclose(np.concatenate(first), together, atol=1e-6)


@pytest.mark.parametrize("rows", [2, 4, 5, 60, 100, 700])
def test_a_few_rows_are_checked_and_repeat_exactly(model, x, rows):
    np.testing.assert_array_equal(model.predict(x[:rows]), model.predict(x[:rows]))
    x[rows - 1, 7] = np.inf
    with pytest.raises(nl.InputError, match=f"row {rows - 1}, column 7"):
        model.predict(x[:rows])
    assert np.isfinite(model.predict(x[: rows - 1])).all()  # nothing is left of the bad row


def test_one_row_follows_every_change(model, x):
    changes = [
        lambda: model.set_weights([each / 2 for each in model.get_weights()]),
        lambda: model.layers[1].bias.assign(1),
        lambda: setattr(model.layers[0], "activation", nl.relu),
        lambda: model.layers.append(nl.Rescaling(np.ones(3))),
        lambda: model.layers[-1].scale.fill(5),
        lambda: (model.compile("sgd", "mse"), model.predict(x[:1])),
        lambda: model.fit(x, x[:, :3], verbose=0),
    ]
    for change in changes:
        earlier = model.predict(x[:1])
        kept = earlier.copy()
        change()
        np.testing.assert_allclose(model.predict(x[:1]), eagerly(model, x[:1]), atol=1e-4)
        np.testing.assert_array_equal(earlier, kept)


def test_one_row_is_checked_and_may_have_any_strides(model, x):
    model.predict(x[:1])
    np.testing.assert_allclose(model.predict(x[:1, ::-1]), eagerly(model, x[:1, ::-1]), atol=1e-5)
    x[0, 7] = np.nan
    with pytest.raises(nl.InputError, match="NaN in row 0, column 7"):
        model.predict(x[:1])


def test_many_threads_get_their_own_answers(model, x):
    parts = [x[start : start + 1 + start % 3 * 40] for start in range(300)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.predict, parts))
    for part, result in zip(parts, results, strict=True):
        np.testing.assert_array_equal(result, model.predict(part))


@pytest.mark.parametrize("device", ["cpu", "jax"])
def test_a_result_is_the_callers_to_change(model, x, device):
    model.device = device
    for rows in 1, 1, 9:
        model.predict(x[:rows])[:] = 0
        assert model.predict(x[:rows]).all()


def test_a_shallow_copy_predicts_with_its_own_layers(model, x):
    model.predict(x[:1])
    twin = copy.copy(model)
    twin.layers = model.layers[:1]
    assert (twin.predict(x[:1]).shape, model.predict(x[:1]).shape) == ((1, 200), (1, 3))


def test_the_shape_of_an_output_follows_a_changed_setting():
    model = nl.Sequential([nl.Input((9, 2)), nl.Conv1D(4, 3)])
    model.layers[0].padding = "same"
    assert model.output_shape_for((9, 2)) == (9, 4)


class Parity(nl.Model):
    def forward(self, x):
        return x % 2 + 0.0


@pytest.mark.parametrize("make", [Parity, lambda: nl.Sequential([nl.Rescaling(0.5)])])
def test_a_result_does_not_depend_on_which_types_came_before(make, random):
    model = make()
    small = [np.array([[3, 120]], each) for each in ("i8", "i4", "u1", "i2", "f4", "f8")]
    inputs = [*small, [[3, 120]], np.arange(600).reshape(-1, 2), np.array([[True, False]])]
    for place in random.integers(len(inputs), size=60):
        x = inputs[place]
        values = np.asarray(x, float)
        assert np.array_equal(model.predict(x), values % 2 if make is Parity else values / 2)
    model.predict(small[0])
    large = np.array([[2**24 + 1, 2**30 + 1]])
    assert np.allclose(model.predict(large), large % 2 if make is Parity else large / 2)
    if make is Parity:
        with pytest.raises(nl.InputError, match="32 bits"):
            model.predict(large << 8)


@pytest.mark.parametrize("kind", ["dense", "tokens", "large images"])
def test_every_number_of_rows_gives_the_same_rows_at_first_and_later(kind, random):
    layers, x = {
        "dense": ([nl.Dense(9, "tanh")], random.normal(size=(300, 5))),
        "tokens": (
            [nl.Embedding(7, 3, mask_zero=True), nl.GRU(4)],
            random.integers(0, 7, (300, 6)),
        ),
        "large images": (
            [nl.Conv2D(32, 1), nl.GlobalMaxPool2D()],
            random.random((40, 128, 128, 1)),
        ),
    }[kind]
    model = nl.Sequential([*layers, nl.Dense(2)])
    first = model.predict(x[:11])
    np.testing.assert_array_equal(model.predict(x[:11]), first)
    bad = x[:11] * 1.0
    bad[10] = np.nan
    with pytest.raises(nl.InputError):
        model.predict(bad)
    model.set_weights([1.5 * each for each in model.get_weights()])
    expected = model(x).numpy()
    counts = [*range(1, 20), 33, 40, 192, 193, 256, 258, 300]
    results = [model.predict(x[-count:]) for count in counts]  # none may overwrite an earlier one
    for count, result in zip(counts, results, strict=True):
        np.testing.assert_allclose(result, expected[-count:], atol=1e-5)


def test_evaluate_remembers_how_much_fits_in_a_call_for_inputs_of_one_shape(monkeypatch):
    calls, advance = [], epochs.ArrayRunner.advance
    monkeypatch.setattr(epochs.ArrayRunner, "advance", lambda *a: calls.append(1) or advance(*a))
    monkeypatch.setattr(epochs, "CALL_SECONDS", 1000)
    model = nl.Sequential([nl.Input((None, 2)), nl.GlobalAveragePooling1D(), nl.Dense(1)])
    model.compile("sgd", "mse")
    counts = []
    for steps in 3, 3, 50:
        calls.clear()
        model.evaluate(np.ones((1000, steps, 2)), np.ones(1000))
        counts.append(len(calls))
    assert counts == [2, 1, 2]
