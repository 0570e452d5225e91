import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.utils.env_checker import check_env

import netling as nl
from netling import rl
from netling.rl.wrappers import native_env_of

DEEP = rl.PPO, rl.DQN


@pytest.mark.parametrize(
    ("name", "native", "reach"),
    [
        ("CartPole-v1", rl.CartPole(), [2.5, 3, 0.22, 3]),
        ("Pendulum-v1", rl.Pendulum(), [30, 8]),
    ],
)
def test_a_built_in_environment_steps_like_gymnasiums(name, native, reach, random):
    env = gymnasium.make(name).unwrapped
    states = random.uniform(-1, 1, (2000, len(reach))).astype(np.float32) * np.float32(reach)
    is_discrete = name == "CartPole-v1"
    actions = random.integers(2, size=2000) if is_discrete else random.uniform(-3, 3, (2000, 1))
    expected = []
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = state.astype(float)
        expected.append(env.step(action)[:3])
    observations, rewards, endings = map(np.array, zip(*expected, strict=True))

    @nl.jit
    def step(states, actions):
        state, reward, terminated = native.step(tuple(states.T), actions)
        return native.observe(state), nl.tensor(reward), nl.tensor(terminated)

    seen, reward, terminated = (each.numpy() for each in step(states, actions))
    np.testing.assert_allclose(seen, observations, atol=1e-5)
    np.testing.assert_allclose(reward, rewards, atol=1e-4)
    assert (terminated == endings).all()
    assert endings.any() == is_discrete
    assert (native.observation_space, native.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert native.max_episode_steps == gymnasium.spec(name).max_episode_steps


@pytest.mark.parametrize(
    ("native", "reach"), [(rl.CartPole(), [0.05] * 4), (rl.Pendulum(), [math.pi, 1])]
)
def test_a_built_in_environment_starts_like_gymnasiums(native, reach):
    states = np.array([each.numpy() for each in native.start(5000)])
    np.testing.assert_allclose(states.max(1), reach, rtol=0.01)
    np.testing.assert_allclose(-states.min(1), reach, rtol=0.01)
    assert np.abs(np.corrcoef(states) - np.eye(len(reach))).max() < 0.06


def test_cartpole_is_cut_off_at_500_and_chance_lasts_about_22():
    env = rl.CartPole().to_gymnasium()
    observation, _ = env.reset(seed=0)
    results = []
    for _ in range(500):
        observation, *result, _ = env.step(int(observation @ [0.1, 0.5, 10, 2] > 0))
        results.append(result)
    assert results == [[1, False, False]] * 499 + [[1, False, True]]
    assert 20 < rl.Random("CartPole-v1", seed=0).evaluate(episodes=400).mean < 24


def changed(change):
    env = gymnasium.make("CartPole-v1")
    change(env)
    return env


class Heavy(CartPoleEnv):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1", max_episode_steps=100),
        lambda: gymnasium.make("CartPole-v1", sutton_barto_reward=True),
        lambda: gymnasium.make("CartPole-v1", render_mode="human"),
        lambda: gymnasium.make("CartPole-v1").unwrapped,
        lambda: gymnasium.make("Pendulum-v1", g=9.81),
        lambda: gymnasium.Wrapper(gymnasium.make("CartPole-v1")),
        lambda: wrappers.TimeLimit(gymnasium.make("CartPole-v1"), 50),
        lambda: wrappers.TimeLimit(Heavy(), 500),
        lambda: changed(lambda env: setattr(env.unwrapped, "gravity", 20)),
        lambda: changed(lambda env: setattr(env.unwrapped, "step", lambda action: None)),
        lambda: changed(lambda env: setattr(env, "reset", lambda **options: None)),
        lambda: changed(lambda env: setattr(env, "_max_episode_steps", 200)),
        lambda: changed(lambda env: setattr(env, "action_space", spaces.Discrete(3))),
    ],
)
def test_a_modified_environment_has_no_native_version(make):
    assert native_env_of(make()) is None


def test_a_patched_class_has_no_native_version(monkeypatch):
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: None)
    assert native_env_of(gymnasium.make("CartPole-v1")) is None


def test_a_standard_environment_is_compiled_until_it_is_changed():
    env = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    agent = rl.PPO(env, seed=0).learn(1000)
    assert env.unwrapped.state is None
    agent.evaluate(episodes=1)  # which is Gymnasium's
    assert env.unwrapped.state is not None
    assert isinstance(native_env_of(env), rl.CartPole)
    env.unwrapped.x_threshold = -1
    assert agent.learn(1000).history.training[-1][1] == 1


class Corridor(rl.TensorEnv):
    observation_space = spaces.Discrete(6)
    action_space = spaces.Discrete(3, start=-1)
    max_episode_steps = 20
    prize = 1.0

    def start(self, count):
        return (nl.zeros(count, "int32"),)

    def step(self, state, action):
        place = nl.maximum(state[0] + action, 0)
        return (place,), nl.where(place == 5, self.prize, -0.1), place == 5


@pytest.mark.parametrize("kind", [*DEEP, rl.QLearning])
def test_a_users_tensor_environment_serves_every_kind_of_agent(kind):
    env = Corridor()
    agent = kind(env, seed=0).learn(6000)
    assert agent.evaluate(episodes=1).rewards == [pytest.approx(0.6)]
    env.prize, env.max_episode_steps = 11.0, 30
    assert agent.learn(1000).history.evaluations[-1][1] == pytest.approx(10.6)
    env.max_episode_steps = 3
    assert agent.learn(1000).history.evaluations[-1][1] == pytest.approx(-0.3)
    assert agent.evaluate(episodes=1).lengths == [3]


def test_a_tensor_environment_passes_gymnasiums_check():
    check_env(Corridor().to_gymnasium().unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"start": lambda self, count: nl.zeros(count)}, "tuple of tensors"),
        ({"start": lambda self, count: (nl.zeros(3),)}, "one row for each"),
        ({"step": lambda self, state, action: (state, 0)}, r"\(state, reward, terminated\)"),
        ({"step": lambda self, state, action: ((state[0] * 0.5,), 0, False)}, "keep the shapes"),
        ({"step": lambda self, state, action: (state, nl.zeros(3), False)}, "one reward for each"),
        ({"observe": lambda self, state: nl.zeros((len(state[0]), 2))}, "observe must return"),
        ({"action_space": None}, "needs the attribute action_space"),
        ({"step": lambda self, state, action: (state, math.nan, False)}, "reward must be finite"),
        ({"observe": lambda self, state: 1 / (state[0] - 1)}, "observation must be finite"),
    ],
)
def test_a_faulty_tensor_environment_is_explained(methods, message):
    with pytest.raises(nl.InputError, match=message):
        rl.PPO(type("Faulty", (Corridor,), methods)(), seed=0).learn(1000)


@pytest.mark.parametrize("kind", [*DEEP, rl.SARSA, rl.Random])
@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0, math.nan, False, False), "reward must be finite"),
        ((math.inf, 0, False, False), "observation must be finite"),
        ((7, 0, False, False), "from 0 to 1, but the observation is 7"),
        (([0, 1], 0, False, False), r"has shape \(\)"),
        ((0, None, False, False), "one number as the reward"),
        ((0, 0, False), "terminated, truncated, info"),
    ],
)
def test_a_faulty_step_is_explained_and_spoils_nothing(kind, result, message, scripted):
    env = scripted(
        *[spaces.Discrete(2)] * 2, lambda n, _: result if n == 3 else (0, 0, n > 3, False)
    )
    agent = kind(env, seed=0, eval_freq=0)
    with pytest.raises(nl.InputError, match=f"in step 3 of an episode.*{message}"):
        agent.learn(100)
    assert agent.learn(100).model.is_finite()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rl.PPO("cartpole"), "Try CartPole-v"),
        (lambda: rl.PPO("Nothing-v9"), "Cannot make the environment 'Nothing-v9'"),
        (lambda: rl.PPO("no_such_module:Env-v0"), "Cannot make"),
        (lambda: rl.PPO(""), "Cannot make"),
        (lambda: rl.PPO(None), "An environment is an id"),
        (lambda: rl.PPO("MlpPolicy", "CartPole-v1"), "needs no 'MlpPolicy'"),
        (lambda: rl.PPO(gymnasium.make_vec("CartPole-v1", 2)), "n_envs"),
        (lambda: rl.DQN("Pendulum-v1"), "Use PPO"),
        (lambda: rl.QLearning("Pendulum-v1"), "discrete actions"),
        (lambda: rl.QLearning("Acrobot-v1", bins=50), "10.10 states.*rl.PPO or rl.DQN"),
        (lambda: rl.QLearning("CartPole-v1", bins=[3, 3]), "one for each of the 4"),
        (lambda: rl.PPO("CartPole-v1", gamma=1.5), "gamma must be"),
        (lambda: rl.PPO("CartPole-v1", policy_kwargs={}), "Unknown setting.*net_arch"),
        (lambda: rl.PPO("CartPole-v1", net_arch=64), "net_arch must be"),
        (lambda: rl.DQN("CartPole-v1", buffer_size=10**10), "Lower buffer_size"),
        (lambda: rl.PPO("CartPole-v1").learn(-1), "steps must be"),
        (lambda: rl.PPO("CartPole-v1").evaluate("Acrobot-v1"), r"shape \(4,\).*shape \(6,\)"),
    ],
)
def test_bad_input_is_explained(make, message):
    with pytest.raises(nl.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("seen", "done", "message"),
    [
        (spaces.Text(5), spaces.Discrete(2), "observation space Text.* not supported"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "action space Tuple"),
        (spaces.Box(0, 255, (210, 160, 3), np.uint8), spaces.Discrete(2), "Shrink images"),
        (spaces.Discrete(10**9), spaces.Discrete(2), "inputs, one for each"),
        (spaces.Discrete(2), spaces.MultiBinary(40), "different actions"),
    ],
)
def test_an_unsupported_space_is_refused(seen, done, message, scripted):
    with pytest.raises(nl.InputError, match=message):
        rl.PPO(scripted(seen, done))


def test_an_instance_is_used_itself_and_a_factory_for_copies(scripted):
    made = []

    def make():
        made.append(scripted(spaces.Discrete(2), spaces.Discrete(2)))
        return made[-1]

    for given in make(), lambda: made[0]:
        made[0].actions.clear()
        agent = rl.PPO(given, seed=0, eval_freq=0).learn(1000)
        assert len(made[0].actions) == agent.num_timesteps
    made.clear()
    rl.PPO(make, seed=0, n_envs=4, n_steps=25, eval_freq=0).learn(200)
    assert [len(each.actions) for each in made] == [0, 50, 50, 50, 50]


def test_an_environment_that_reuses_its_array_is_copied_from(scripted):
    array = np.zeros(1, np.float32)

    def count_up(count, action):
        array[0] = count
        return array, 0, False, False

    env = scripted(spaces.Box(0, 1), spaces.Discrete(2), count_up)
    agent = rl.PPO(env, seed=0, n_steps=100, eval_freq=0).learn(100)
    assert agent.model.policy.features.moments.mean.item() == pytest.approx(49.5, abs=0.02)


def test_an_instance_that_the_user_has_played_is_reset():
    env = gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
    agent = rl.QLearning(env, seed=0, eval_freq=0).learn(5)
    while not env.step(0)[2]:
        pass
    assert agent.learn(5).history.episodes == 0


def test_an_endless_episode_is_stopped():
    score = rl.QLearning("CliffWalking-v1").evaluate(episodes=1)
    assert (score.lengths, score.cut_off) == ([10_000], 1)
    assert "did not end" in str(score)


def test_gymnasiums_wrappers_can_film_a_tensor_environment():
    class Drawn(rl.CartPole):
        def render(self, state):
            return np.zeros((4, 6, 3), np.uint8)

    env = gymnasium.wrappers.RenderCollection(Drawn().to_gymnasium())
    env.reset(seed=0)
    env.step(0)
    assert [frame.shape for frame in env.render()] == [(4, 6, 3)] * 2
    assert rl.CartPole().to_gymnasium().render_mode is None
