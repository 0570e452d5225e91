"""Sweeps of models with several inputs and outputs, or without targets."""

import sys
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import netling as nl

sweep = partial(nl.sweep, grid={"rate": [0.001, 0.1]}, epochs=8, workers=1, verbose=0)

RANDOM = np.random.default_rng(0)
IDS, SIZE = 10**9 + RANDOM.integers(20, size=160), RANDOM.standard_normal((160, 3))
X = {"id": IDS, "size": SIZE}
Y = {"price": SIZE.sum(1), "sold": IDS % 2}  # float32 would make every id even


class Shop(nl.Model):
    def __init__(self):
        super().__init__()
        self.embedding, self.price = nl.Embedding(20, 2), nl.Dense(1)

    def forward(self, x):
        return {"price": self.price(x["size"]), "sold": self.embedding(x["id"] % 20)}


def shop(rate):
    model = Shop()
    losses = {"price": "mse", "sold": "cross_entropy"}
    model.compile(nl.Adam(rate), losses, {"price": "mae", "sold": "accuracy"})
    return model


def rows(tree, part):
    return {name: array[part] for name, array in tree.items()}


def test_dictionaries_give_what_fit_gives_and_ids_stay_exact():
    x, y = rows(X, slice(128)), rows(Y, slice(128))
    held = rows(X, slice(128, None)), rows(Y, slice(128, None))
    result = sweep(shop, x, y, validation_data=held, monitor="val_price_mae")
    with nl.random.seeded(0):
        model = shop(0.1)
        model.fit(x, y, epochs=8, verbose=0)
    error = np.abs(model.predict(held[0])["price"][:, 0] - held[1]["price"]).mean()
    assert result.best_settings == {"rate": 0.1}
    assert result.best_score == pytest.approx(error, rel=1e-4)
    assert result.table.ranked[0]["val_sold_accuracy"] == 1


def test_a_split_tree_gives_one_table_in_workers_and_when_resumed(tmp_path, visits):
    run = partial(sweep, x=X, y=Y, monitor="sold_accuracy", repeats=2)
    here = run(shop, out=tmp_path)
    assert here.best_score == max(here.table["val_sold_accuracy"]) == 1
    assert run(shop, out=tmp_path).table == here.table
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import tests
    assert run(lambda rate: visits.meet(rate) or shop(rate), workers=2).table == here.table
    with pytest.raises(nl.InputError, match="data or split"):
        run(shop, x=X | {"id": IDS + 1}, out=tmp_path)


def test_a_frame_within_a_tree_is_matched_by_its_names():
    frame = pd.DataFrame(SIZE, columns=["a", "b", "c"])
    best = sweep(shop, X | {"size": frame}, Y).best
    found = best.predict(X | {"size": frame[["c", "a", "b"]]})
    np.testing.assert_array_equal(found["price"], best.predict(X)["price"])


@pytest.mark.parametrize("several", [tuple, list])
def test_tuples_are_inputs_and_outputs_and_long_lists_are_rows(build, several):
    class Twice(nl.Model):
        def __init__(self):
            super().__init__()
            self.dense = nl.Dense(1)

        def forward(self, x):
            return self.dense(x[0]), self.dense(x[1])

    def twice(rate):
        model = Twice()
        model.compile(nl.SGD(rate), ["mse", "mse"])
        return model

    y = SIZE.sum(1, keepdims=True)
    assert sweep(twice, several([SIZE, -SIZE]), several([y, -y])).best_score < 0.01
    assert sweep(build, several(SIZE), several(y)).table == sweep(build, SIZE, y).table


@pytest.mark.parametrize("validation", [None, SIZE[:32], (SIZE[:32], None)])
def test_no_targets(validation):
    class Autoencoder(nl.Model):
        def __init__(self):
            super().__init__()
            self.dense = nl.Dense(3)

        def forward(self, x):
            return self.dense(x)

        def train_step(self, x, y=None, sample_weight=None):
            return super().train_step(x, x)

        def test_step(self, x, y=None, sample_weight=None):
            return super().test_step(x, x)

    def build(rate):
        model = Autoencoder()
        model.compile(nl.Adam(rate), "mse")
        return model

    result = sweep(build, SIZE, validation_data=validation, callbacks=[nl.EarlyStopping()])
    assert result.best_score < 0.1
    assert np.square(result.best.predict(SIZE) - SIZE).mean() < 0.1


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X | {"id": IDS[:9]}, Y, {}, r"x\['id'\] has 9 rows"),
        (X, rows(Y, slice(9)), {}, "x has 160 rows, but y has 9"),
        (X, Y | {"price": SIZE[:, 0] * np.nan}, {}, r"y\['price'\] has NaN"),
        (X, Y, {"validation_data": ({"id": IDS}, Y)}, "Rows of validation_data"),
    ],
)
def test_bad_trees_are_refused_before_any_trial(x, y, options, message):
    with pytest.raises(nl.InputError, match=message):
        sweep(lambda rate: pytest.fail("a trial began"), x, y, **options)
