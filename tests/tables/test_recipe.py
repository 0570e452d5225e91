import json
from dataclasses import asdict

import numpy as np
import pytest

import netling as nl
from netling.serialization.records import from_json
from netling.tables.bagging import NO_FOLD, AverageAroundBest, assign_folds
from netling.tables.encoding import Encoder, Features
from netling.tables.recipe import fit_plain, fit_recipe


def table(numbers=(), categories=()):
    """Features from lists of columns."""
    rows = len([*numbers, *categories][0])
    return Features(
        np.array(numbers, float).reshape(-1, rows).T,
        np.array(categories, np.int32).reshape(-1, rows).T,
    )


def predict(fitted, features):
    return fitted.encoder.decode(fitted.network.predict(fitted.encoder.encode(features)))


def shop(rows, seed):
    """Two targets of very different scales, from a step, a gap and two categories."""
    random = np.random.default_rng(seed)
    size, age = random.normal(size=(2, rows))
    age[random.random(rows) < 0.2] = np.nan
    colour, town = random.integers(3, size=rows), random.integers(30, size=rows)
    price = 2.0 * (size > 0.5) + np.isnan(age) + (colour == 1) + town % 2
    features = table([size, age, np.full(rows, 7.0)], [colour, town, np.zeros(rows)])
    return features, np.column_stack([1e9 + 1e6 * price, 1e-6 * size])


@pytest.fixture(scope="module")
def fitted():
    return fit_recipe(*shop(600, 0), None, seed=0, epochs=40)


def test_numbers_are_centred_scaled_clipped_and_flagged():
    encoder = Encoder.fit(table([[0, 1, 2, 3, 4, np.nan]]), np.zeros(6, np.int32), 2)
    encoded = encoder.encode(table([[2, 10, np.nan, 1e308, -np.inf]]))
    assert encoded.dtype == np.float32
    np.testing.assert_allclose(encoded, [[0, 0], [2.4, 0], [0, 1], [3, 0], [-3, 0]], atol=1e-6)


def test_missing_and_unseen_categories_share_a_code():
    encoder = Encoder.fit(table(categories=[[5, 2, 5, -1]]), np.zeros(4, np.int32), 2)
    encoded = encoder.encode(table(categories=[[2, 5, -1, 3, 99]]))
    assert encoded[:, -1].tolist() == [1, 2, 0, 0, 0]


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_targets_of_any_scale_come_back(scale):
    targets = scale * np.array([[1.0, 4.0], [3.0, 4.0]])
    encoder = Encoder.fit(table([[0, 1]]), targets, None)
    np.testing.assert_allclose(encoder.encode_targets(targets), [[-1, 0], [1, 0]], atol=1e-6)
    np.testing.assert_allclose(encoder.decode(np.array([[-1, 9], [1, 9]])), targets)


def test_an_encoder_survives_json(fitted):
    text = json.dumps(asdict(fitted.encoder), allow_nan=False)
    assert from_json(Encoder, json.loads(text), "encoder") == fitted.encoder


def test_regression_learns_steps_gaps_and_categories(fitted):
    features, targets = shop(200, 1)
    errors = np.sqrt(((predict(fitted, features) - targets) ** 2).mean(0))
    assert (errors / targets.std(0) < 0.2).all()
    assert fitted.network.history.epochs == 40
    assert fitted.network.history.history["val_loss"][-1] < 0.1


def test_columns_that_were_constant_are_ignored(fitted):
    features, _ = shop(200, 1)
    before = predict(fitted, features)
    features.numbers[:, 2], features.categories[:, 2] = 1e9, 4
    np.testing.assert_array_equal(predict(fitted, features), before)


def test_an_extreme_row_stays_in_range_and_leaves_the_others_alone(fitted):
    features, _ = shop(200, 1)
    before = predict(fitted, features)
    features.numbers[0], features.categories[0] = 1e300, 10**6
    after = predict(fitted, features)
    assert 1e9 - 5e6 < after[0, 0] < 1e9 + 1e7
    np.testing.assert_array_equal(after[1:], before[1:])


def test_the_seed_decides_and_the_global_stream_is_untouched(fitted):
    nl.seed(5)
    expected = nl.random.numpy_generator().random()
    nl.seed(5)
    same, other = (fit_recipe(*shop(600, 0), None, seed=seed, epochs=40) for seed in (0, 1))
    assert nl.random.numpy_generator().random() == expected
    features, _ = shop(200, 1)
    np.testing.assert_array_equal(predict(same, features), predict(fitted, features))
    assert not np.array_equal(predict(other, features), predict(fitted, features))


def test_validation_rows_are_not_learnt_even_if_they_have_duplicates():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 2)
    features, noise = table(random.normal(size=(5, 100))[:, groups]), random.normal(size=(100, 1))
    history = fit_recipe(
        features, noise[groups], None, groups=groups, seed=0
    ).network.history.history
    assert history["loss"][-1] < 0.1
    assert min(history["val_loss"]) > 0.8


def test_classes_are_learnt_beside_one_of_a_single_row():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 400))
    labels = (x * y > 0).astype(np.int32)
    labels[0] = 2
    fitted = fit_recipe(table([x, y]), labels, 3, seed=0)
    chances = predict(fitted, table([[0.5, 0.5, -0.5, -0.5], [0.5, -0.5, 0.5, -0.5]]))
    np.testing.assert_allclose(chances, np.eye(3)[[1, 0, 0, 1]], atol=0.1)


def test_two_rows_of_categories_are_enough():
    features = table(categories=[[0, 1]])
    fitted = fit_recipe(features, np.array([[10.0], [20.0]]), None, seed=0)
    np.testing.assert_allclose(predict(fitted, features), [[10], [20]], atol=0.5)


def test_folds_are_stratified_and_every_class_is_trained_on():
    labels = np.repeat([0, 1, 2], [81, 41, 1])
    folds = assign_folds(labels, True, None, 4)
    assert folds[[0, 81, 122]].tolist() == [NO_FOLD] * 3
    for fold in range(4):
        np.testing.assert_allclose(np.bincount(labels[folds == fold]), [20, 10], atol=1)


def test_weights_are_averaged_around_the_best_epoch():
    callback = AverageAroundBest(20)
    callback.model = nl.Sequential([nl.Input(1), nl.Dense(1, use_bias=False)])
    for epoch in range(20):
        callback.model.set_weights([[[float(epoch)]]])
        callback.on_epoch_end(epoch, {"val_loss": abs(epoch - 8)})
    callback.on_train_end({})
    assert callback.model.get_weights()[0].item() == pytest.approx(np.mean(range(6, 14)))


def test_the_plain_network_has_the_layers_asked_for_and_learns():
    features, targets = shop(600, 0)
    labels = (targets[:, 0] > 1e9 + 1.5e6).astype(np.int32)
    fitted = fit_plain(
        features, labels, 2, hidden=[32], dropout=0.1, learning_rate=0.01, epochs=40, seed=0
    )
    kinds = [type(layer).__name__ for layer in fitted.network.layers]
    assert kinds == ["Categories", "Dense", "Dropout", "Dense"]
    assert len(fitted.network.history.history["val_accuracy"]) == 40
    features, targets = shop(200, 1)
    assert np.mean(predict(fitted, features).argmax(1) == (targets[:, 0] > 1e9 + 1.5e6)) > 0.9
