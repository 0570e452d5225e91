"""Time netling's agents beside Stable-Baselines3's and rejax's: python benchmarks/rl.py [JOB ...]

Each side runs in a process of its own with empty caches. Its first run is timed from before its
import, and the processes then take turns at warm runs; the median is reported. A run makes a new
agent and learns. netling's time includes the evaluations by which it keeps its best policy.
rejax compiles its whole run with JAX, reuses that for warm runs, and evaluates nothing.

With --seeds, the default settings are scored on Gymnasium's environments instead.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple


class Job(NamedTuple):
    """`theirs` are SB3's settings, on `n_envs` environments. `ours` are netling's."""

    algorithm: str
    steps: int
    theirs: dict
    ours: dict
    n_envs: int = 1
    wrapped: bool = False  # which makes netling step Gymnasium's environment

    @property
    def env(self):
        return "Pendulum-v1" if self.algorithm in ("SAC", "TD3") else "CartPole-v1"


def identical(algorithm, steps, settings, n_envs=1, wrapped=False):
    """The same networks, batches, and numbers of steps and updates, without netling's additions."""
    ours = settings | {"n_envs": n_envs, "normalize": False, "anneal_lr": False}
    theirs = dict(settings)
    theirs["policy_kwargs"] = {"net_arch": theirs.pop("net_arch")}
    if algorithm == "DQN":
        ours |= {"activation": "relu", "double": False, "loss": "huber", "n_steps": 1}
    if algorithm in ("SAC", "TD3"):
        ours |= {"n_steps": 1}
    return Job(algorithm, steps, theirs, ours, n_envs, wrapped)


# fmt: off
PPO_DEFAULTS = {
    "net_arch": [64, 64], "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4,
    "gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.0,
}
PPO_ZOO = PPO_DEFAULTS | {
    "n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3, "gamma": 0.98,
    "gae_lambda": 0.8,
}
DQN_DEFAULTS = {
    "net_arch": [64, 64], "learning_rate": 1e-4, "batch_size": 32, "buffer_size": 1_000_000,
    "learning_starts": 100, "train_freq": 4, "gradient_steps": 1, "target_update_interval": 10_000,
    "exploration_fraction": 0.1, "exploration_final_eps": 0.05,
}
DQN_ZOO = {
    "net_arch": [256, 256], "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000,
    "learning_starts": 1000, "train_freq": 256, "gradient_steps": 128, "target_update_interval": 10,
    "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
}
SAC_DEFAULTS = {
    "net_arch": [256, 256], "learning_rate": 3e-4, "batch_size": 256, "buffer_size": 1_000_000,
    "learning_starts": 100, "train_freq": 1, "gradient_steps": 1, "tau": 0.005,
}
SAC_SMALL = SAC_DEFAULTS | {"net_arch": [64, 64]}
# fmt: on
JOBS = {
    "ppo": identical("PPO", 100_000, PPO_DEFAULTS),
    "ppo-zoo": identical("PPO", 100_000, PPO_ZOO, n_envs=8),
    # For its own, SB3 has the settings of its zoo, which take less time than its defaults.
    "ppo-own": identical("PPO", 100_000, PPO_ZOO, n_envs=8)._replace(ours={}),
    "ppo-gymnasium": identical("PPO", 100_000, PPO_DEFAULTS, wrapped=True),
    "ppo-gymnasium-zoo": identical("PPO", 100_000, PPO_ZOO, n_envs=8, wrapped=True),
    "dqn": identical("DQN", 50_000, DQN_DEFAULTS),
    "dqn-zoo": identical("DQN", 50_000, DQN_ZOO),
    "sac": identical("SAC", 10_000, SAC_SMALL),
    "sac-100": identical("SAC", 10_000, SAC_SMALL | {"batch_size": 100, "learning_rate": 1e-3}),
    "sac-gymnasium": identical("SAC", 10_000, SAC_SMALL, wrapped=True),
    "sac-wide": identical("SAC", 10_000, SAC_DEFAULTS),
    "td3": identical("TD3", 10_000, SAC_SMALL | {"learning_rate": 1e-3}),
}
# The algorithm, the environment, the steps, and the mean reward to reach.
TARGETS = [
    ("PPO", "CartPole-v1", 100_000, 475),
    ("DQN", "CartPole-v1", 50_000, 475),
    ("PPO", "Pendulum-v1", 100_000, -200),
    ("SAC", "Pendulum-v1", 20_000, -200),
    ("TD3", "Pendulum-v1", 20_000, -200),
    ("PPO", "Acrobot-v1", 100_000, -100),
    ("QLearning", "CliffWalking-v1", 20_000, -13),
]


def environment(job):
    import gymnasium

    env = gymnasium.make(job.env)
    return gymnasium.Wrapper(env) if job.wrapped else env


def with_netling(job, seed):
    from netling import rl

    kind = getattr(rl, job.algorithm)
    agent = kind(lambda: environment(job), seed=seed, **job.ours).learn(job.steps)
    last = getattr(agent.model, "critics", agent.model.learner).weights[-1]
    return agent, lambda: int(agent.optimizer.slots[last]["step"])


def with_sb3(job, seed):
    import numpy as np
    import stable_baselines3
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = DummyVecEnv([lambda: environment(job)] * job.n_envs)
    kind = getattr(stable_baselines3, job.algorithm)
    settings = dict(job.theirs)
    if job.algorithm == "TD3":  # it explores only if it is told how
        settings["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.2))
    agent = kind("MlpPolicy", envs, seed=seed, device="cpu", **settings).learn(job.steps)
    optimizer = getattr(agent, "critic", agent.policy).optimizer
    return agent, lambda: int(next(iter(optimizer.state.values()))["step"])


_REJAX_RUNS = {}


def with_rejax(job, seed):
    import jax
    import rejax

    given = job.theirs
    rollout = job.n_envs * given["n_steps"]
    if not _REJAX_RUNS:
        steps = -(-job.steps // rollout) * rollout
        ppo = rejax.PPO.create(
            env=job.env,
            agent_kwargs={"activation": "tanh"},  # and 64, 64
            total_timesteps=steps,
            eval_freq=steps,
            num_envs=job.n_envs,
            num_steps=given["n_steps"],
            num_epochs=given["n_epochs"],
            num_minibatches=rollout // given["batch_size"],
            max_grad_norm=0.5,
            **{name: given[name] for name in ("learning_rate", "gamma", "gae_lambda", "ent_coef")},
        ).replace(eval_callback=lambda *_: ())
        _REJAX_RUNS.update(ppo=ppo, train=jax.jit(ppo.train))
    state, _ = jax.block_until_ready(_REJAX_RUNS["train"](jax.random.PRNGKey(seed)))
    act, keys = jax.jit(_REJAX_RUNS["ppo"].make_act(state)), map(jax.random.PRNGKey, count())
    agent = SimpleNamespace(
        num_timesteps=int(state.global_step),
        predict=lambda observation, deterministic: (int(act(observation, next(keys))), None),
    )
    return agent, lambda: int(state.actor_ts.step)


def mean_reward(agent, job):
    env, total = environment(job), 0.0
    for seed in range(20):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            action, _ = agent.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + reward, terminated or truncated
    return total / 20


def serve(side, job, folder, connection):
    """Learn once for each seed that arrives."""
    os.environ["NETLING_CACHE"] = folder
    while (seed := connection.recv()) is not None:
        started = time.perf_counter()
        agent, updates = side(job, seed)
        seconds = time.perf_counter() - started
        connection.send((seconds, agent.num_timesteps, updates(), mean_reward(agent, job)))


PEERS = {"sb3": with_sb3, "rejax": with_rejax}


def compare(title, job, rounds, peers):
    context, connections = multiprocessing.get_context("spawn"), {}
    has_rejax = job.algorithm == "PPO" and not job.wrapped
    sides = {"netling": with_netling} | {n: PEERS[n] for n in peers if n != "rejax" or has_rejax}
    results = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as folder:
        for name, side in sides.items():
            connections[name], theirs = context.Pipe()
            context.Process(target=serve, args=(side, job, folder, theirs), daemon=True).start()
            theirs.close()
        for seed in range(1 + rounds):
            for name, connection in connections.items():
                time.sleep(0.5)  # the idle threads of a library that has just run spin for a while
                connection.send(seed)
                results[name].append(connection.recv())
        for connection in connections.values():
            connection.send(None)
    print(f"\n{title:18}  warm s  first s    steps  updates  rewards")
    times = []
    for name, runs in results.items():
        seconds, steps, updates, rewards = zip(*runs, strict=True)
        times.append((statistics.median(seconds[1:]), seconds[0]))
        print(f"{name:18}{times[-1][0]:8.3f}{seconds[0]:9.2f}{steps[0]:9,}{updates[0]:9,} ", end="")
        print(*(f" {each:.0f}" for each in rewards), sep="")
    for name, peer in zip(list(results)[1:], times[1:], strict=True):
        warm, first = (theirs / ours for ours, theirs in zip(times[0], peer, strict=True))
        print(
            f"netling is {warm:.1f}x as fast as {name} warm, and {first:.1f}x at first.", flush=True
        )


def score_seeds(seeds):
    from netling import rl

    for algorithm, env, steps, target in TARGETS:
        kind = getattr(rl, algorithm)
        means = [kind(env, seed=seed).learn(steps).evaluate().mean for seed in seeds]
        reached = sum(mean >= target for mean in means)
        print(
            f"{algorithm} on {env}, {steps:,} steps: {reached} of {len(means)} seeds reach {target}"
            f"; median {statistics.median(means):.0f}, worst {min(means):.0f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=2, help="warm runs of each side")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--seeds", type=int, help="score so many seeds instead of timing")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if options.seeds:
        score_seeds(range(options.first_seed, options.first_seed + options.seeds))
    else:
        for title in options.jobs:
            compare(title, JOBS[title], options.rounds, options.peers)


if __name__ == "__main__":
    main()
