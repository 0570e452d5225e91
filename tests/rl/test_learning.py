"""Callbacks, several seeds, and the rewards that are reported."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward, NormalizeReward

import netling as nl
from netling import rl


def test_a_callback_hears_of_every_stage_and_changes_nothing():
    heard = []

    class Listener(rl.Callback):
        def on_train_begin(self, step, logs):
            heard.append(("begin", step))

        def on_progress(self, step, logs):
            self.agent.predict(np.zeros(4), deterministic=False)
            heard.append((step, logs["training_reward"]))

        def on_train_end(self, step, logs):
            heard.append(("end", step))

    evaluations = []
    callbacks = [
        Listener(),
        lambda step, logs: evaluations.append((step, logs["evaluation_reward"])),
    ]
    agent = rl.PPO("CartPole-v1", seed=0).learn(5000, callbacks=callbacks)
    assert heard == [("begin", 0), *agent.history.training, ("end", 5120)]
    assert evaluations == agent.history.evaluations
    alone = rl.PPO("CartPole-v1", seed=0).learn(5000)
    np.testing.assert_equal(agent.model.get_weights(), alone.model.get_weights())


def test_training_stops_at_a_reward_and_the_best_is_saved(tmp_path):
    callbacks = [rl.StopOnReward(475), rl.SaveBest(tmp_path / "best")]
    agent = rl.PPO("CartPole-v1", seed=0).learn(100_000, callbacks=callbacks)
    *earlier, (step, last) = agent.history.evaluations
    assert max(reward for _, reward in earlier) < 475 <= last
    assert agent.num_timesteps == step < 100_000
    saved = nl.load(tmp_path / "best").model.policy
    np.testing.assert_equal(saved.get_weights(), agent.model.policy.get_weights())
    assert agent.learn(1000).num_timesteps > step


def test_a_stop_between_evaluations_keeps_what_was_learnt_since():
    class Stop(rl.Callback):
        def on_progress(self, step, logs):
            self.agent.stop_training = step > 20_000

    agent = rl.PPO("CartPole-v1", seed=0, eval_freq=10**6).learn(100_000, callbacks=Stop())
    assert agent.history.best_step == agent.num_timesteps < 22_000


def test_a_setting_that_a_callback_changes_takes_effect():
    class Freeze(rl.Callback):
        def on_progress(self, step, logs):
            if self.agent.learning_rate:
                self.agent.learning_rate = 0.0
                self.weights = self.agent.model.critic.get_weights()

    agent = rl.PPO("CartPole-v1", seed=0).learn(5000, callbacks=(freeze := Freeze()))
    np.testing.assert_equal(agent.model.critic.get_weights(), freeze.weights)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rl.Random("CartPole-v1").learn(9, callbacks=[nl.EarlyStopping()]), "rl.Callback"),
        (lambda: rl.Random("CartPole-v1", eval_freq=0).learn(9, callbacks=print), "there are none"),
        (lambda: rl.SeedRuns(rl.Random("CartPole-v1"), "CartPole-v1"), "an agent's class"),
        (lambda: rl.SeedRuns(rl.PPO, "CartPole-v1", seed=3), "in place of seed"),
        (lambda: rl.SeedRuns(rl.PPO, "CartPole-v1", []), "The number of seeds"),
        (lambda: rl.SeedRuns(rl.Random, "CartPole-v1").plot(), "no rewards to plot"),
    ],
)
def test_a_mistake_is_explained(call, message):
    with pytest.raises(nl.InputError, match=message):
        call()


def test_each_seed_is_the_agent_that_it_would_be_alone(tmp_path):
    runs = rl.SeedRuns(rl.PPO, "CartPole-v1", [4, 9, 2], gamma=0.9).learn(4000)
    alone = rl.PPO("CartPole-v1", seed=9, gamma=0.9).learn(4000)
    assert runs.evaluate(episodes=3)[9] == alone.evaluate(episodes=3)
    rewards = [[reward for _, reward in each.history.evaluations] for each in runs.agents]
    lines = runs.plot(tmp_path / "seeds.png").axes[0].lines
    np.testing.assert_equal([each.get_ydata() for each in lines], [*rewards, np.median(rewards, 0)])
    runs.agents[1].learn(40_000)
    assert runs.best() is runs.agents[1]


def test_the_command_reports_every_seed(netling, tmp_path):
    line = "FrozenLake-v1 --algorithm q-learning --steps 3000 --seed 7 --seeds 3 --out run --json"
    facts = json.loads(netling("rl", *line.split()).out)
    assert list(facts["seeds"]) == ["7", "8", "9"]
    assert nl.load(facts["model"]).seed == facts["seed"]
    assert facts["seeds"][str(facts["seed"])] == facts["mean_reward"]
    assert "The 3 seeds score from" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_rewards_are_reported_as_they_were_before_normalization():
    env = ClipReward(normalizer := NormalizeReward(inner := gymnasium.make("CartPole-v1")), 0, 0.05)
    agent = rl.QLearning(env, seed=0, gamma=0.5).learn(2000)
    score = agent.evaluate(episodes=5)
    assert score.rewards == score.lengths
    assert min(reward for _, reward in agent.history.training + agent.history.evaluations) >= 8
    assert agent.q.max() <= 0.1  # it has learnt from the wrappers' rewards
    assert normalizer.env is inner
