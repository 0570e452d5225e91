import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import netling as nl
from netling import rl
from netling.rl.off_policy import Transitions
from netling.rl.rollouts import Clock, Rollout

TABULAR = rl.QLearning, rl.SARSA, rl.MonteCarlo, rl.DynaQ


def test_ppo_solves_cartpole():
    assert rl.PPO("CartPole-v1", seed=0).learn(100_000).evaluate().mean >= 475


def test_ppo_swings_the_pendulum_up():
    assert rl.PPO("Pendulum-v1", seed=0).learn(100_000).evaluate().mean >= -200


def test_dqn_solves_cartpole():
    assert rl.DQN("CartPole-v1", seed=0).learn(50_000).evaluate().mean >= 475


@pytest.mark.parametrize("kind", [rl.SAC, rl.TD3])
@pytest.mark.parametrize("scale", [1, 1e-3, 1e4])
def test_sac_and_td3_swing_the_pendulum_up_in_any_units(kind, scale):
    class Scaled(rl.Pendulum):
        def step(self, state, action):
            state, reward, terminated = super().step(state, action)
            return state, scale * reward, terminated

        def observe(self, state):
            return scale * (super().observe(state) + 5)

    env = "Pendulum-v1" if scale == 1 else Scaled()
    assert kind(env, seed=0).learn(20_000).evaluate().mean >= -200 * scale


@pytest.mark.parametrize("kind", [rl.SAC, rl.TD3])
def test_sac_and_td3_find_the_best_action_within_uneven_bounds(kind, scripted):
    space, best = spaces.Box(np.float32([0, -30]), np.float32([1, 10])), np.array([0.8, -20])

    def rule(_, action):
        return 0, -np.square((action - best) / [1, 40]).sum(), True, False

    agent = kind(scripted(spaces.Discrete(1), space, rule), seed=0, eval_freq=0).learn(5000)
    np.testing.assert_allclose((agent.predict(0)[0] - best) / [1, 40], 0, atol=0.03)
    with pytest.raises(nl.InputError, match="needs actions with bounds"):
        kind(scripted(spaces.Discrete(1), spaces.Box(0, np.inf, (1,))))


@pytest.mark.parametrize("kind", [rl.PPO, rl.DQN])
@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_the_units_of_rewards_and_observations_do_not_matter(kind, scale):
    class Scaled(rl.CartPole):
        def step(self, state, action):
            state, reward, terminated = super().step(state, action)
            return state, scale * reward, terminated

        def observe(self, state):
            return scale * (super().observe(state) + 5)

    assert kind(Scaled(), seed=0).learn(30_000).evaluate(episodes=2).mean >= 400 * scale


def test_ppo_learns_acrobot_through_gymnasium():
    assert rl.PPO("Acrobot-v1", seed=0).learn(50_000).evaluate().mean >= -100


@pytest.mark.parametrize(("kind", "steps"), [(rl.QLearning, 10_000), (rl.DynaQ, 3_000)])
def test_the_shortest_path_is_found(kind, steps):
    assert kind("CliffWalking-v1", seed=0).learn(steps).evaluate(episodes=1).rewards == [-13]
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    score = kind(lake, seed=0).learn(steps).evaluate(episodes=1)
    assert (score.rewards, score.lengths) == ([1], [6])


def test_q_learning_reaches_the_values_of_dynamic_programming():
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    q = np.zeros((16, 4))
    for _ in range(20):
        for state, action in np.ndindex(q.shape):
            ((_, after, reward, ended),) = lake.unwrapped.P[state][action]
            q[state, action] = reward + 0.9 * q[after].max() * (not ended)
    agent = rl.QLearning(lake, seed=0, gamma=0.9, learning_rate=1, exploration_final_eps=1)
    np.testing.assert_allclose(agent.learn(20_000).q, q, atol=1e-6)
    np.testing.assert_allclose(agent.v, q.max(1), atol=1e-6)


def test_sarsa_keeps_away_from_the_cliff():
    agent = rl.SARSA("CliffWalking-v1", seed=0, exploration_final_eps=0.1).learn(20_000)
    assert agent.evaluate(episodes=1).mean in (-15, -17)


def test_monte_carlo_balances_cartpole_through_the_discretizer():
    assert rl.MonteCarlo("CartPole-v1", seed=0).learn(30_000).evaluate(episodes=5).mean > 100


class Steady(rl.TensorEnv):
    """Pays 1 a step for two steps, in states 0 and 1, and ends in state 1."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    max_episode_steps = 2

    def __init__(self, terminates):
        self.terminates = terminates

    def start(self, count):
        return (nl.zeros(count),)

    def step(self, state, action):
        return (state[0] * 0 + 1,), 1, (state[0] == 1) & self.terminates


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(
    ("kind", "compiled"),
    [*((kind, False) for kind in (*TABULAR, rl.PPO, rl.DQN)), (rl.PPO, True), (rl.DQN, True)],
)
def test_an_episode_that_is_cut_off_is_bootstrapped_from_its_last_observation(
    kind, compiled, terminates, scripted
):
    env = Steady(terminates)
    if not compiled:
        env = scripted(
            spaces.Discrete(2),
            spaces.Discrete(2),
            lambda count, _: (1, 1, terminates and count % 2 == 0, count % 2 == 0),
        )
        env.reset = lambda seed=None: (0, {})
    steps = 1000 if kind in TABULAR else 10_000
    agent = kind(env, seed=0, gamma=0.5, eval_freq=0).learn(steps)
    states = nl.tensor([[0.0], [1.0]])
    if kind is rl.PPO:
        values = agent.model.value(states).numpy()
    else:
        values = agent.model.policy(states).numpy().max(1) if kind is rl.DQN else agent.v
    np.testing.assert_allclose(values, [1.5, 1] if terminates else [2, 2], atol=0.05)


def test_a_cut_off_episode_is_not_bootstrapped_from_the_next_ones_start():
    class Lucky(Steady):  # only the first step pays, so only state 0 is worth anything
        def step(self, state, action):
            return (state[0] * 0 + 1,), 1 - state[0], False

    agent = rl.PPO(Lucky(False), seed=0, gamma=0.5).learn(10_000)
    np.testing.assert_allclose(agent.model.value(nl.tensor([[0.0], [1.0]])), [1, 0], atol=0.05)


def copy_weights(torch, stack, modules):
    linear = [each for each in modules if isinstance(each, torch.nn.Linear)]
    for ours, theirs in zip(stack.layers, linear, strict=True):
        ours.set_weights([theirs.weight.detach().numpy().T, theirs.bias.detach().numpy()])
    return lambda: [
        np.testing.assert_allclose(ours.kernel, theirs.weight.detach().numpy().T, atol=2e-5)
        for ours, theirs in zip(stack.layers, linear, strict=True)
    ]


def update(agent, *fields):
    agent._begin(np.random.default_rng(0))
    nl.jit(lambda *each: agent.update(Rollout(*each), Clock(*nl.tensor([0, 0, 1]))))(*fields)


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCarContinuous-v0"])
def test_ppo_updates_as_stable_baselines3_does(name, torch):
    sb3 = pytest.importorskip("stable_baselines3")
    settings = {"n_steps": 64, "batch_size": 64, "n_epochs": 8, "learning_rate": 3e-3}
    settings |= {"gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.01, "seed": 0, "clip_range": 0.05}
    steps = []

    class Logged(gymnasium.Wrapper):
        def step(self, action):
            steps.append(self.env.step(action))
            return steps[-1]

    theirs = sb3.PPO("MlpPolicy", Logged(gymnasium.make(name, max_episode_steps=18)), **settings)
    ours = rl.PPO(
        name,
        n_envs=1,
        normalize=False,
        anneal_lr=False,
        net_arch=[64, 64],
        activation="tanh",
        **settings,
    )
    policy, model = theirs.policy, ours.model
    checks = [
        copy_weights(
            torch, model.learner.stack, [*policy.mlp_extractor.policy_net, policy.action_net]
        ),
        copy_weights(torch, model.critic, [*policy.mlp_extractor.value_net, policy.value_net]),
    ]
    theirs.learn(64)
    after, rewards, terminated, truncated = (
        np.array(each)[:, None] for each in [*zip(*steps, strict=True)][:4]
    )
    seen, actions = theirs.rollout_buffer.observations[:, None], theirs.rollout_buffer.actions
    actions = actions[:, None] if ours.continuous else actions.astype(int)
    assert truncated.any()
    update(ours, seen, actions, rewards, after, terminated, terminated | truncated)
    for check in checks:
        check()


@pytest.mark.parametrize("double", [False, True])
def test_dqn_updates_as_pytorch_does(double, torch):
    def network():
        return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))

    torch.manual_seed(3)
    learner, target = network(), network()
    settings = {"n_envs": 1, "train_freq": 1, "gradient_steps": 20, "learning_starts": 0}
    settings |= {"net_arch": [8], "normalize": False, "anneal_lr": False, "learning_rate": 0.05}
    agent = rl.DQN("CartPole-v1", double=double, loss="huber", gamma=0.9, **settings)
    check = copy_weights(torch, agent.model.learner.stack, learner)
    copy_weights(torch, agent.model.target.stack, target)
    seen, after = torch.randn(2, 1, 1, 4)
    no = np.zeros((1, 1), bool)
    update(agent, seen.numpy(), no + 0, no - 3.0, after.numpy(), no, no)
    optimizer, picks = torch.optim.Adam(learner.parameters(), 0.05), set()
    for _ in range(20):
        with torch.no_grad():
            picks.add(pick := int((learner if double else target)(after).argmax()))
            goal = -3 + 0.9 * target(after)[..., pick]
        optimizer.zero_grad()
        torch.nn.functional.smooth_l1_loss(learner(seen)[..., 0], goal).backward()
        optimizer.step()
    assert (picks != {int(target(after).argmax())}) == double
    check()


@pytest.mark.parametrize(
    ("name", "options"),
    [("SAC", {}), ("SAC", {"ent_coef": 0.3}), ("SAC", {"target_entropy": 5.0}), ("TD3", {})],
)
def test_sac_and_td3_update_as_stable_baselines3_does(name, options, torch, scripted, monkeypatch):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    env = scripted(spaces.Box(-9, 9, (5,)), spaces.Box(-1, 1, (2,)))
    settings = {"learning_rate": 0.01, "tau": 0.3, "gamma": 0.9, "seed": 0} | options
    theirs = getattr(sb3, name)("MlpPolicy", env, policy_kwargs={"net_arch": [8, 8]}, **settings)
    ours = getattr(rl, name)(env, net_arch=[8, 8], **settings)
    model, actor = ours.model, theirs.actor
    if name == "SAC":  # its two heads are one layer here
        head = torch.nn.Linear(8, 4)
        for part in "weight", "bias":
            joined = torch.cat([getattr(actor.mu, part), getattr(actor.log_std, part)]).detach()
            for layer, rows in (head, joined), (actor.mu, joined[:2]), (actor.log_std, joined[2:]):
                getattr(layer, part).data = rows
        pairs = [(model.learner.stack, [*actor.latent_pi, head])]
    else:
        pairs = [(model.learner.stack, actor.mu), (model.target_actor, theirs.actor_target.mu)]
    checks = [copy_weights(torch, *pair) for pair in pairs]
    critics = [(model.critics, theirs.critic), (model.target_critics, theirs.critic_target)]

    def stacked(peer):
        both = zip(*(each.parameters() for each in peer.q_networks), strict=True)
        arrays = [torch.stack(pair).detach().numpy() for pair in both]
        return [a.swapaxes(1, 2) for a in arrays[::2]] + [a[:, None] for a in arrays[1::2]]

    for twins, peer in critics:
        twins.set_weights(stacked(peer))
    seen, reached, noise = torch.randn(32, 5), torch.randn(32, 5), 2 * torch.randn(32, 2)
    actions, rewards, done = (
        torch.rand(32, 2) * 2 - 1,
        torch.randn(32),
        (torch.rand(32) < 0.3) * 1.0,
    )
    batch = ReplayBufferSamples(seen, actions, reached, done[:, None], rewards[:, None])
    monkeypatch.setattr(theirs.replay_buffer, "sample", lambda *_, **__: batch)
    noise *= 0.25 if name == "SAC" else 1  # where tanh rounds to 1, its log is mostly rounding
    monkeypatch.setattr(torch.Tensor, "normal_", lambda _, mean=0, std=1: std * noise)
    monkeypatch.setattr(nl.core.random, "normal", lambda _, std=1: nl.tensor(std * noise.numpy()))
    theirs.set_logger(Logger(None, []))
    theirs.train(gradient_steps=6, batch_size=32)
    step = nl.jit(lambda *fields: ours.train_step(Transitions(*fields)))
    for _ in range(6):
        step(*(each.numpy() for each in (seen, actions, rewards, reached, 0.9 * (1 - done))))
    for check in checks:
        check()
    for twins, peer in critics:
        for found, expected in zip(twins.get_weights(), stacked(peer), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-5)
    if name == "SAC" and "ent_coef" not in options:
        assert model.log_ent_coef.item() == pytest.approx(theirs.log_ent_coef.item(), abs=1e-5)
        assert (model.log_ent_coef.item() > 0) == ("target_entropy" in options)


def test_dqn_sums_rewards_only_within_an_episode_and_a_rollout():
    agent = rl.DQN("CartPole-v1", n_steps=3, gamma=0.5)
    column = np.arange(8.0)[:, None]
    terminated, ended = column == 1, (column == 1) | (column == 5)
    rollout = Rollout(
        *map(nl.tensor, (column, column, column * 0 + 8, column[..., None], terminated, ended))
    )
    rewards, reached, weights = (
        each.numpy().ravel().tolist() for each in agent._n_step_returns(rollout)
    )
    assert rewards == [12, 8, 14, 14, 12, 8, 12, 8]
    assert reached == [1, 1, 4, 5, 5, 5, 7, 7]
    assert weights == [0, 0, 0.125, 0.125, 0.25, 0.5, 0.25, 0.5]


@pytest.mark.parametrize("compiled", [True, False])
def test_every_stated_update_is_made(compiled):
    env = "CartPole-v1" if compiled else lambda: gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
    ppo = rl.PPO(env, n_envs=2, n_steps=50, batch_size=30, n_epochs=3).learn(950)
    assert (ppo.num_timesteps, int(ppo.optimizer.iterations)) == (1000, 10 * 3 * 4)
    dqn = rl.DQN(env, n_envs=1, train_freq=4, gradient_steps=1, learning_starts=100).learn(1000)
    assert (dqn.num_timesteps, int(dqn.optimizer.iterations)) == (1000, 225)


def test_ppo_samples_actions_by_their_probabilities():
    agent = rl.PPO("Acrobot-v1", seed=0)
    agent.model.policy.stack.layers[-1].bias.assign(np.log([0.1, 0.3, 0.6]))
    actions, _ = agent.predict(np.zeros((5000, 6)), deterministic=False)
    np.testing.assert_allclose(np.bincount(actions) / 5000, [0.1, 0.3, 0.6], atol=0.02)


def test_divergence_is_reported_and_leaves_a_finite_policy():
    agent = rl.PPO("Pendulum-v1", seed=0).learn(2000)
    weights, agent.learning_rate = agent.model.policy.get_weights(), 1e30
    with pytest.raises(nl.Diverged, match="lower learning_rate"):
        agent.learn(50_000)
    np.testing.assert_equal(agent.model.policy.get_weights(), weights)
