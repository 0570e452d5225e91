import json
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import netling as nl
from netling import rl
from netling.serialization import state_file
from netling.training import checkpoints


class Killed(BaseException):
    """Nothing catches it, so it leaves the disk as a kill would."""


class Kill(rl.Callback):
    def __init__(self, step):
        self.step, self.seen = step, []

    def on_progress(self, step, logs):
        self.seen.append(step)
        if step >= self.step:
            raise Killed


@pytest.fixture(autouse=True)
def _constant_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "FEWEST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "_PAUSE", 0)


def outcome(agent):
    arrays = {name: each.numpy() for name, each in state_file.variables_of(agent.model).items()}
    return arrays, vars(agent.history) | {"seconds": 0}, agent.num_timesteps


def learn(agent, folder, callback):
    with checkpoints.Checkpoints(lambda: folder, folder, "").kept():
        return agent.learn(2500, callbacks=callback)


def wrapped(name):
    return lambda: gymnasium.Wrapper(gymnasium.make(name))


@pytest.mark.parametrize(
    ("kind", "env", "options"),
    [
        (rl.PPO, "CartPole-v1", {"n_steps": 8}),
        (rl.PPO, wrapped("Pendulum-v1"), {"n_steps": 32, "n_envs": 2}),
        (rl.DQN, wrapped("CartPole-v1"), {}),
        (rl.SAC, "Pendulum-v1", {"buffer_size": 1200}),
        (rl.TD3, wrapped("Pendulum-v1"), {"gradient_steps": 3, "n_envs": 2}),
        (rl.SARSA, "FrozenLake-v1", {}),
        (rl.MonteCarlo, "CartPole-v1", {}),
        (rl.DynaQ, "FrozenLake-v1", {}),
        (rl.QLearning, rl.CartPole(), {}),
        (rl.Random, "Pendulum-v1", {}),
    ],
)
def test_a_killed_agent_goes_on_to_the_same_end(kind, env, options, tmp_path, capsys):
    def make():
        return kind(env, seed=0, eval_freq=600, n_eval_episodes=1, **options)

    for step in 150, 1650:  # within the first episode, and after learning has begun
        with pytest.raises(Killed):
            learn(make(), tmp_path, Kill(step))
    resumed = learn(make(), tmp_path, rest := Kill(np.inf))
    assert rest.seen[0] >= 1650
    assert "differ" not in capsys.readouterr().err
    np.testing.assert_equal(outcome(resumed), outcome(make().learn(2500)))


def test_an_environment_that_does_not_repeat_is_named(scripted, tmp_path, capsys):
    unseeded = np.random.default_rng(0)

    def make():
        def rule(count, action):
            return unseeded.random(1, np.float32), 0, False, False

        env = scripted(spaces.Box(0, 1, (1,)), spaces.Discrete(2), rule)
        return rl.QLearning(env, seed=0, eval_freq=0)

    with pytest.raises(Killed):
        learn(make(), tmp_path, Kill(1000))
    assert learn(make(), tmp_path, []).num_timesteps == 2500
    assert "did not repeat its episode" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_stopped_command_resumes_to_the_same_agent(how, netling):
    line = "rl Pendulum-v1 --algorithm sac --steps 10000 --seeds 2 --episodes 2 --json".split()  # noqa: SIM905
    code = (
        "from signal import *; signal(SIGINT, default_int_handler)\n"
        "from netling.training import checkpoints as c; c.FEWEST_SECONDS = c._PAUSE = 0\n"
        "from netling.cli import main; main()"
    )
    command = [sys.executable, "-c", code, *line, "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as child:
        assert all(child.stderr.readline().startswith(b"step") for _ in range(25))  # the 2nd seed
        child.send_signal(getattr(signal, how))
        child.stderr.read()
    assert child.returncode == (130 if how == "SIGINT" else -signal.SIGKILL)
    assert "Add --resume" in netling(*line, "--out", "run", status=2).err
    other = netling(*line, "--out", "run", "--resume", "--set", "tau=0.1", status=2)
    assert "--set was not given, and is tau=0.1" in other.err
    resumed, whole = netling(*line, "--out", "run", "--resume"), netling(*line, "--out", "whole")
    assert resumed.err.count("Resuming after step") == 2
    assert json.loads(resumed.out)["seeds"] == json.loads(whole.out)["seeds"]
    np.testing.assert_equal(
        *(outcome(nl.load(f"{each}/model.netling")) for each in ("run", "whole"))
    )
    assert not Path("run/netling-checkpoint").exists()
    assert "has finished" in netling(*line, "--out", "run", "--resume").err
    assert (
        "other --steps" in netling(*line, "--out", "run", "--resume", "--steps", "9", status=2).err
    )
