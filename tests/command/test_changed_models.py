"""`nl.load` gives a model of arrays as a plain one, which its user may change and save again."""

import generated_data
import numpy as np
import pytest

import netling as nl
from netling.tasks.loading import load_predictor


@pytest.fixture
def path(tmp_path):
    nl.train(generated_data.bars(40), hidden=[4], epochs=3).model.save(tmp_path / "model")
    return tmp_path / "model"


def test_an_added_softmax_is_not_applied_twice(path):
    x, model = generated_data.bars(6)[0], nl.load(path)
    before = load_predictor(path).predict_proba(x)
    model.add(nl.softmax)
    model.save(path)
    np.testing.assert_allclose(load_predictor(path).predict_proba(x), before, rtol=1e-5)


def test_with_other_outputs_it_opens_but_has_lost_its_labels(path):
    model = nl.load(path)
    model.add(nl.Dense(7))
    model.save(path)
    assert nl.load(path).predict(generated_data.bars(6)[0]).shape == (6, 7)
    with pytest.raises(nl.ModelFileError, match="outputs"):
        load_predictor(path)
