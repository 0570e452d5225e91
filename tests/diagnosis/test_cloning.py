import numpy as np

import netling as nl
from netling.training.cloning import clone


def test_a_clone_trains_on_as_the_model_would_and_leaves_it_alone():
    x = np.random.default_rng(0).normal(size=(64, 3))
    model = nl.Sequential([nl.Dense(8, activation="relu"), nl.Dropout(0.3), nl.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, x[:, 0], epochs=2, verbose=0)
    model.layers[0].trainable = False
    other, before = clone(model), model.get_weights()
    assert other.history is None
    curve = other.fit(x, x[:, 0], epochs=2, verbose=0).history
    np.testing.assert_equal(model.get_weights(), before)
    assert model.fit(x, x[:, 0], epochs=2, verbose=0).history == curve
    np.testing.assert_equal(other.get_weights(), model.get_weights())
    assert not np.array_equal(model.get_weights()[-1], before[-1])
