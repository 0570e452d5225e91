"""If one of these fails, users' files no longer open. Mend the code, and never the fixture."""

import model_files
import numpy as np
import pytest

import netling as nl
from netling.serialization import state_file


def in_each_version(kinds):
    pairs = [(version, kind) for kind in kinds for version in model_files.versions_of(kind)]
    return pytest.mark.parametrize(("version", "kind"), pairs)


@in_each_version(model_files.KINDS)
def test_it_answers_as_it_did_and_saves_again(version, kind, tmp_path):
    record, model = (
        model_files.record_of(kind, version),
        nl.load(model_files.path_of(kind, version)),
    )
    model.save(tmp_path / "again")
    for each in model, nl.load(tmp_path / "again"):
        answers = model_files.answers(kind, each, record["inputs"], tmp_path)
        np.testing.assert_allclose(answers, record["answers"], rtol=1e-4, atol=1e-5)


@in_each_version(model_files.NETWORKS)
def test_a_network_trains_on_as_it_would_have(version, kind):
    record, model = (
        model_files.record_of(kind, version),
        nl.load(model_files.path_of(kind, version)),
    )
    run = model.fit(np.array(record["inputs"]), record["y"], epochs=3)
    assert run.history["loss"] == pytest.approx(record["next_loss"], rel=1e-3)


@pytest.mark.parametrize("version", model_files.VERSIONS)
def test_the_network_for_arrays_can_learn_more(version):
    model = nl.load(model_files.path_of("arrays", version))
    losses = model.fit(
        model_files.record_of("arrays", version)["inputs"], [90] * 4, epochs=5
    ).history["loss"]
    assert losses[-1] < losses[0]


@in_each_version(sorted(model_files.AGENTS.keys() - {"random"}))
def test_an_agent_learns_on(version, kind):
    pytest.importorskip("gymnasium")
    agent = nl.load(model_files.path_of(kind, version))
    steps, weights = agent.num_timesteps, agent.model.learner.get_weights()
    agent.eval_freq = 0
    assert agent.learn(1500).num_timesteps >= steps + 1500
    assert not all(map(np.array_equal, weights, agent.model.learner.get_weights()))


@in_each_version(model_files.PRETRAINED)
def test_a_pretrained_model_opens_from_its_description_and_drawn_weights(version, kind, tmp_path):
    record = model_files.record_of(kind, version)
    state_file.write(
        tmp_path / "model", record["description"], model_files.drawn(record["shapes"]), version
    )
    answers = model_files.answers(kind, nl.load(tmp_path / "model"), record["inputs"], tmp_path)
    np.testing.assert_allclose(answers, record["answers"], rtol=1e-2)
