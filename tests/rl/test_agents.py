import copy
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import netling as nl
from netling import rl
from netling.rl.loading import ALGORITHMS
from netling.rl.spaces import Observations, actions_of, specs_of
from netling.rl.tabular import Discretizer

CONTINUOUS = rl.SAC, rl.TD3
EVERY = pytest.mark.parametrize("kind", ALGORITHMS.values())
LEARNERS = pytest.mark.parametrize("kind", [rl.PPO, rl.DQN, rl.QLearning])


def ordinary():
    return gymnasium.Wrapper(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("kind", [k for k in ALGORITHMS.values() if k not in CONTINUOUS])
def test_actions_start_where_their_space_does(kind, scripted):
    choices = spaces.Discrete(3, start=-1)
    env = scripted(
        spaces.Discrete(2, start=5), choices, lambda _, action: (5, -action, True, False)
    )
    agent = kind(env, seed=0, eval_freq=0).learn(4000)
    assert set(env.actions) == {-1, 0, 1}
    if kind is not rl.Random:
        assert agent.predict(6, deterministic=True) == (-1, None)


@EVERY
def test_a_saved_agent_is_the_same_and_goes_on(kind, tmp_path, random):
    agent = kind("Pendulum-v1" if kind in CONTINUOUS else "CartPole-v1", seed=1).learn(2000)
    agent.save(tmp_path / "agent.netling")
    loaded = nl.load(tmp_path / "agent.netling")
    assert type(loaded) is kind
    assert (loaded.settings, loaded.history) == (agent.settings, agent.history)
    observations = random.normal(0, 0.2, (200, agent.observations.width))
    np.testing.assert_equal(loaded.predict(observations), agent.predict(observations))
    assert loaded.evaluate(episodes=2) == agent.evaluate(episodes=2)
    assert loaded.learn(2000).num_timesteps >= agent.num_timesteps + 2000


def test_the_moments_of_observations_are_in_the_file(tmp_path):
    def shifted():
        env = gymnasium.make("Pendulum-v1")
        space = spaces.Box(-np.inf, np.inf, (3,))
        return gymnasium.wrappers.TransformObservation(env, lambda x: 1000 + 50 * x, space)

    agent = rl.PPO(shifted, seed=0, eval_freq=0).learn(3000)
    assert agent.model.policy.features.moments.mean.numpy()[0] == pytest.approx(1000, abs=50)
    agent.save(path := tmp_path / "agent.netling")
    program = (
        "import sys; sys.modules['gymnasium'] = None; import netling as nl;"
        f"print(nl.load({str(path)!r}).predict([1020, 990, 1100])[0].item())"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert float(printed.stdout) == agent.predict([1020, 990, 1100])[0].item(), printed.stderr
    loaded = nl.load(path)
    with pytest.raises(nl.InputError, match="set_env"):  # plain Pendulum would be the wrong one
        loaded.evaluate()
    assert loaded.set_env(shifted).evaluate(episodes=1) == agent.evaluate(episodes=1)


def test_a_file_cannot_make_netling_import_a_module(tmp_path, monkeypatch):
    (tmp_path / "named_by_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    agent = rl.QLearning("FrozenLake-v1")
    agent.save(path := tmp_path / "agent.netling")
    agent.model.metadata["agent"]["registered_id"] = "named_by_file:FrozenLake-v1"
    agent.model.save(path)
    with pytest.raises(nl.InputError, match="set_env"):
        nl.load(path).evaluate()
    assert "named_by_file" not in sys.modules
    agent.model.metadata["agent"]["algorithm"] = "ppo"
    agent.model.save(path)
    with pytest.raises(nl.ModelFileError, match="no valid agent"):
        nl.load(path)


@LEARNERS
@pytest.mark.parametrize("env", ["CartPole-v1", ordinary])
def test_the_seed_alone_decides_the_result(kind, env):
    def weights(seed, meddle=False):
        agent = kind(env, seed=seed, n_eval_episodes=2).learn(1500)
        if meddle:
            nl.seed(5)
            agent.predict(np.zeros(4), deterministic=False)
            agent.evaluate(episodes=1, deterministic=False)
        return np.concatenate([each.ravel() for each in agent.learn(500).model.get_weights()])

    assert (weights(1) == weights(1, meddle=True)).all()
    assert (weights(1) != weights(2)).any()


def flipping(scripted, interrupt_at=None):
    """In training, action 1 pays until the rules flip. In evaluations, it always does."""
    made = []

    def make():
        is_training = bool(made)

        def rule(count, action):
            if is_training and count == interrupt_at:
                raise KeyboardInterrupt
            return 0, (1 - action if is_training and count > 1500 else action), True, False

        made.append(scripted(spaces.Discrete(1), spaces.Discrete(2), rule))
        return made[-1]

    return make


FORGETFUL = pytest.mark.parametrize(
    ("kind", "options"),
    [
        (rl.QLearning, {}),
        (rl.DQN, {"n_envs": 1, "buffer_size": 500}),
        (rl.PPO, {"n_envs": 1, "n_steps": 500, "ent_coef": 0.5}),
    ],
)


@FORGETFUL
def test_the_best_policy_outlasts_a_collapse_and_training_goes_on(kind, options, scripted):
    options = options | {"seed": 0, "n_eval_episodes": 1}
    agent = kind(flipping(scripted), **options).learn(6000)
    assert agent.history.evaluations[-1][1] == 0
    assert agent.predict(0)[0] == 1
    assert dict(agent.history.evaluations)[agent.history.best_step] == 1
    before = len(agent.history.evaluations)
    assert agent.learn(500).predict(0)[0] == 1
    assert agent.history.evaluations[before][1] == 0  # training was not set back
    assert kind(flipping(scripted), eval_freq=0, **options).learn(6000).predict(0)[0] == 0


@FORGETFUL
def test_ctrl_c_leaves_the_best_policy(kind, options, scripted):
    with pytest.raises(KeyboardInterrupt) as caught:
        kind(flipping(scripted, 5500), seed=0, n_eval_episodes=1, **options).learn(6000)
    agent = caught.value.model
    assert agent.history.evaluations[-1][1] == 0
    assert agent.predict(0)[0] == 1
    assert agent.learn(500).num_timesteps >= 5500


def test_many_short_calls_learn_too():
    agent = rl.PPO("CartPole-v1", seed=0)
    for _ in range(40):
        agent.learn(total_timesteps=2e3)
    assert agent.evaluate(5).mean >= 475


def test_a_setting_that_changes_between_calls_takes_effect():
    agent = rl.PPO("CartPole-v1", seed=0, n_epochs=4).learn(1)
    before, agent.n_epochs = int(agent.optimizer.iterations), 8
    assert int(agent.learn(1).optimizer.iterations) == 3 * before


@LEARNERS
def test_an_agent_can_be_copied_and_sent_to_another_process(kind):
    agent = kind("CartPole-v1", seed=0).learn(1500)
    score = agent.evaluate(episodes=2)
    for clone in copy.deepcopy(agent), pickle.loads(pickle.dumps(agent)):
        assert clone.evaluate(episodes=2) == score
        clone.learn(3000)
        assert agent.evaluate(episodes=2) == score


def test_stable_baselines3_can_evaluate_an_agent():
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    agent = rl.QLearning("CliffWalking-v1", seed=0).learn(10_000)
    env = gymnasium.make("CliffWalking-v1")
    assert evaluation.evaluate_policy(agent, env, 2, warn=False) == tuple(agent.evaluate(2))


SHAPES = st.sampled_from([(), (1,), (2,), (2, 1), (1, 3)])
SIMPLE_SPACES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.just([2, 3]), start=st.sampled_from([[0, 0], [-1, 4]])),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
    st.builds(spaces.Box, st.just(0), st.just(3), SHAPES, st.sampled_from([np.uint8, np.int64])),
    st.builds(
        spaces.Box,
        st.sampled_from([-np.inf, -0.3, 0]),
        st.sampled_from([0.1, 7, np.inf]),
        SHAPES,
        st.sampled_from([np.float32, np.float64]),
    ),
)
SPACES = st.recursive(
    SIMPLE_SPACES,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=2))
        | st.builds(lambda a, b: spaces.Dict({"속도": a, "goal": b}), inner, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=60)
@given(SPACES, st.integers(1, 3))
def test_one_observation_and_a_batch_give_the_same_rows(space, count):
    from gymnasium.vector.utils import concatenate, create_empty_array

    space.seed(0)
    seen, samples = (
        Observations(specs_of(space, "observation")),
        [space.sample() for _ in range(count)],
    )
    rows = [seen.row(each) for each in samples]
    np.testing.assert_equal(seen.rows(samples[0]), (rows[:1], True))
    np.testing.assert_equal(seen.rows(samples), (rows, False))
    stacked = concatenate(space, samples, create_empty_array(space, count))
    np.testing.assert_equal(seen.rows(stacked), (rows, False))


@settings(max_examples=60)
@given(SIMPLE_SPACES)
def test_every_code_is_an_action_of_the_space(space):
    actions, random = actions_of(*specs_of(space, "action")), np.random.default_rng(0)
    codes = np.array([actions.sample(random) * (3 if actions.continuous else 1) for _ in range(9)])
    batch = actions.decode(codes)
    for code, action in zip(codes, batch, strict=True):
        assert space.contains(actions.decode(code))
        np.testing.assert_equal(actions.decode(code), action)
    np.testing.assert_allclose(actions.decode_tensor(nl.tensor(codes)), batch, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "done"),
    [
        (rl.PPO, spaces.Box(np.float32([[0, -5]]), np.float32([[1, 9]]))),
        (rl.PPO, spaces.MultiDiscrete([2, 3])),
        (rl.DQN, spaces.MultiBinary(2)),
        (rl.DynaQ, spaces.Discrete(1)),
    ],
)
def test_nested_observations_and_other_actions_work(kind, done, scripted, tmp_path):
    seen = spaces.Dict(
        place=spaces.Box(0, 4, (2,), int), more=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)])
    )
    kind(scripted(seen, done), seed=0).learn(1200).save(tmp_path / "agent.netling")
    agent = nl.load(tmp_path / "agent.netling")
    assert done.contains(agent.predict(seen.sample())[0])
    assert agent.predict([seen.sample()] * 5, deterministic=False)[0].shape == (5, *done.shape)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ((np.zeros(4), {}), "pass the first alone"),
        (np.zeros(5), r"shape \(4,\)"),
        (np.zeros((2, 2)), r"shape \(4,\)"),
        ([[0, 0, 0, 0], [0, np.nan, 0, 0]], "finite"),
        (np.zeros((0, 4)), "empty"),
        ("left", "shape"),
    ],
)
def test_a_bad_observation_is_explained(observation, message):
    with pytest.raises(nl.InputError, match=message):
        rl.PPO("CartPole-v1").predict(observation)


def test_bins_are_even_and_the_outer_ones_open():
    agent = rl.QLearning("MountainCar-v0", bins=[4, 2], low=[-1, -1], high=[1, 1])
    assert agent.model.edges == [[-0.5, 0, 0.5], [0]]
    assert agent.q.shape == (4, 2, 3)
    rows = [-9, -9], [-0.4, -1], [0.1, 1], [9, 9]
    assert list(map(Discretizer(agent.model.edges), rows)) == [0, 2, 5, 7]
    assert rl.QLearning("Blackjack-v1").q.shape == (32, 11, 2, 2)


@pytest.mark.parametrize(
    "changes",
    [
        {"algorithm": "ppo"},  # whose settings a random agent's all are
        {"steps": 10**30},
        {"history": {"training": [[10**400, 1.0]]}},
        {"settings": {"env": "CartPole-v1"}},
        {"observations": []},
    ],
)
def test_a_forged_record_is_refused(changes, tmp_path):
    agent = rl.Random("CartPole-v1")
    agent.save(path := tmp_path / "agent.netling")
    agent.model.metadata["agent"] |= changes
    agent.model.save(path)
    with pytest.raises(nl.ModelFileError):
        nl.load(path)


def test_a_subclass_with_numpy_settings_is_saved_as_its_algorithm(tmp_path):
    class Mine(rl.PPO):
        algorithm = "mine"

    agent = Mine("CartPole-v1", n_envs=np.int64(2), n_steps=np.int64(8)).learn(np.int64(32))
    agent.save(tmp_path / "agent.netling")
    loaded = nl.load(tmp_path / "agent.netling")
    assert (type(loaded), loaded.n_envs, loaded.num_timesteps) == (rl.PPO, 2, 32)
