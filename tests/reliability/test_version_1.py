"""If one of these fails, users' files no longer open. Mend the code, and never the fixture."""

import numpy as np
import pytest
import version_1

import netling as nl
from netling.serialization import state_file


@pytest.mark.parametrize("kind", version_1.KINDS)
def test_it_answers_as_it_did_and_saves_again(kind, tmp_path):
    record, model = version_1.record_of(kind), nl.load(version_1.path_of(kind))
    model.save(tmp_path / "again")
    for each in model, nl.load(tmp_path / "again"):
        answers = version_1.answers(kind, each, record["inputs"], tmp_path)
        np.testing.assert_allclose(answers, record["answers"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", version_1.NETWORKS)
def test_a_network_trains_on_as_it_would_have(kind):
    record, model = version_1.record_of(kind), nl.load(version_1.path_of(kind))
    run = model.fit(np.array(record["inputs"]), record["y"], epochs=3)
    assert run.history["loss"] == pytest.approx(record["next_loss"], rel=1e-3)


def test_the_network_for_arrays_can_learn_more():
    model = nl.load(version_1.path_of("arrays"))
    losses = model.fit(version_1.record_of("arrays")["inputs"], [90] * 4, epochs=5).history["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("kind", sorted(version_1.AGENTS.keys() - {"random"}))
def test_an_agent_learns_on(kind):
    pytest.importorskip("gymnasium")
    agent = nl.load(version_1.path_of(kind))
    steps, weights = agent.num_timesteps, agent.model.learner.get_weights()
    agent.eval_freq = 0
    assert agent.learn(1500).num_timesteps >= steps + 1500
    assert not all(map(np.array_equal, weights, agent.model.learner.get_weights()))


def test_a_pretrained_model_opens_from_its_description_and_drawn_weights(tmp_path):
    record = version_1.record_of("pretrained")
    state_file.write(
        tmp_path / "model", record["description"], version_1.drawn(record["shapes"]), 1
    )
    answers = version_1.answers(
        "pretrained", nl.load(tmp_path / "model"), record["inputs"], tmp_path
    )
    np.testing.assert_allclose(answers, record["answers"], rtol=1e-2)
