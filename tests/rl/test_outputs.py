import json
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence

import netling as nl
from netling import rl
from netling.rl.reporting import Assessment


def frames_of(path):
    with Image.open(path) as gif:
        return [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]


def test_a_recording_shows_what_gymnasium_draws(tmp_path):
    agent, env = rl.Random("CartPole-v1", seed=0), gymnasium.make("CartPole-v1")
    recording = rl.record(env, agent, tmp_path / "new" / "pole.gif", seed=3)
    assert env.render_mode is None
    assert recording.reward == agent.evaluate(episodes=1, seed=3).mean
    frames = frames_of(recording)
    with Image.open(recording) as gif:  # it plays in real time, and rests on the last frame
        milliseconds = sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))
    assert milliseconds == 40 * ((recording.steps + 1) // 2) + 1000
    env.unwrapped.render_mode = "rgb_array"
    assert np.abs(frames[-1] - env.render()).max() < 40
    assert np.abs(frames[0] - env.render()).max() > 100
    assert recording._repr_html_().startswith('<img src="data:image/gif;base64,R0lGOD')


def test_an_environment_without_pictures_is_explained(scripted, tmp_path):
    env = scripted(spaces.Discrete(2), spaces.Discrete(2))
    with pytest.raises(nl.InputError, match="draws no pictures"):
        rl.record(env, rl.Random(env), tmp_path / "none.gif")
    with pytest.raises(nl.InputError, match=r"needs `render\(self, state\)`"):
        rl.record(rl.CartPole(), rl.Random("CartPole-v1"), tmp_path / "none.gif")
    assert not list(tmp_path.iterdir())


def test_the_value_picture_has_the_lake_and_its_arrows(tmp_path):
    agent = rl.QLearning(gymnasium.make("FrozenLake-v1", is_slippery=False), seed=0).learn(8000)
    panels = agent.plot_values(tmp_path / "values.png").axes
    shown = panels[0].images[0].get_array()
    assert np.flatnonzero(shown.mask).tolist() == [5, 7, 11, 12, 15]  # the holes and the goal
    np.testing.assert_allclose(shown.filled(0).ravel(), agent.v)
    np.testing.assert_allclose(panels[2].images[0].get_array().filled(0).ravel(), agent.q[:, 1])
    assert panels[0].texts[-1].get_text() == "→\n1"
    curve = agent.plot(tmp_path / "curve.png").axes[0].lines[0]
    assert list(map(tuple, curve.get_xydata())) == agent.history.training


def test_the_advice_names_a_reward_that_never_varies(scripted):
    env = scripted(spaces.Discrete(2), spaces.Discrete(2), lambda *_: (0, -200, True, False))
    assessment = Assessment(rl.SARSA(env, seed=0).learn(500))
    assert assessment.tone == "bad"
    assert "Every episode in training had a reward of -200" in assessment.advice()[0]


def test_the_baseline_of_a_report_is_the_random_agent():
    assessment = Assessment(agent := rl.SARSA("CartPole-v1", seed=4).learn(300), episodes=5)
    assert assessment.baseline == rl.Random("CartPole-v1", seed=0).evaluate(episodes=5)
    assert assessment.score == agent.evaluate(episodes=5)


def test_a_report_keeps_a_name_as_text(scripted):
    kind = type("<b>미로</b>", (scripted,), {})
    page = rl.SARSA(kind(spaces.Box(0, 1, (3,)), spaces.Discrete(2))).learn(200).report()
    assert "SARSA on &lt;b&gt;미로" in page.html()
    assert "data:image/png" in page.html()


def test_the_command_writes_the_agent_its_report_and_a_gif(netling, tmp_path):
    line = "CliffWalking-v1 --algorithm q_learning --steps 8000 --set gamma=0.9 --out run --json"
    done = netling("rl", *line.split())
    assert json.loads(done.out)["mean_reward"] == -13
    assert "step 8,000/8,000" in done.err
    agent = nl.load(tmp_path / "run" / "model.netling")
    assert (agent.gamma, agent.evaluate(episodes=1).mean) == (0.9, -13)
    assert len(frames_of(tmp_path / "run" / "episode.gif")) == 14
    report = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert "QLearning scores -13 on CliffWalking-v1" in report
    assert "data:image/gif" in report
    netling("rl", *line.split(), status=2)  # nothing is overwritten unasked


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("CartPol-v1", "Try CartPole-v1"),
        ("CartPole-v1 --algorithm a2c", "Unknown algorithm 'a2c'"),
        ("CartPole-v1 --algorithm sac", "SAC needs continuous actions"),
        ("Pendulum-v1 --algorithm sac --set ent_coef=high", "unless it is 'auto'"),
        ("CartPole-v1 --seeds 0", "--seeds must be"),
        ("Pendulum-v1 --algorithm dqn", "Use PPO"),
        ("CartPole-v1 --set gama=0.9", "Did you mean 'gamma'"),
        ("CartPole-v1 --set gamma", "NAME=VALUE"),
        ("CartPole-v1 --set gamma=high", "gamma must be a number"),
        ("CartPole-v1 --set normalize=no", "normalize must be True or False"),
        ("CartPole-v1 --episodes 0", "--episodes must be"),
    ],
)
def test_the_command_refuses_bad_input(line, message, netling, tmp_path):
    done = netling("rl", *line.split(), status=2)
    assert done.out == ""
    assert message in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_saves_the_best_agent_of_a_compiled_run(tmp_path):
    # A job in the background inherits that Ctrl-C is ignored.
    start = "from signal import *; signal(SIGINT, default_int_handler); import netling.__main__"
    line = "rl CartPole-v1 --steps 1000000000 --set eval_freq=20000 --out run"
    with subprocess.Popen(
        [sys.executable, "-c", start, *line.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert all("evaluation" in process.stderr.readline() for _ in range(3))
        process.send_signal(signal.SIGINT)
        assert "Interrupted" in process.stderr.read()
    assert process.returncode == 130
    assert nl.load(tmp_path / "run" / "model.netling").evaluate(episodes=3).mean > 100
