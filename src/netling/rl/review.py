"""How an agent has turned out, in words, and what might make it better."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from netling.rl.agent import Agent
from netling.rl.random_agent import Random
from netling.rl.score import Score
from netling.rl.tabular import TabularAgent
from netling.text import figure


@dataclass
class Review:
    """`threshold` is the mean reward from which Gymnasium calls the environment solved."""

    agent: Agent
    score: Score
    baseline: Score
    threshold: float | None

    @classmethod
    def of(cls, agent: Agent, episodes: int = 20) -> "Review":
        env = agent.source_of().evaluation.env
        baseline = Random(env, seed=0).evaluate(episodes=episodes)
        threshold = env.spec.reward_threshold if env.spec else None
        return cls(agent, agent.evaluate(episodes=episodes), baseline, threshold)

    @property
    def solved(self) -> bool:
        return self.threshold is not None and self.score.mean >= self.threshold

    @property
    def beats_chance(self) -> bool:
        """By more than twice the standard error of the difference."""
        noise = np.hypot(self.score.std, self.baseline.std) / np.sqrt(len(self.score.rewards))
        return bool(self.score.mean - self.baseline.mean > 2 * noise)

    @property
    def tone(self) -> Literal["good", "warning", "bad"]:
        if self.solved or (self.beats_chance and self.threshold is None):
            return "good"
        return "warning" if self.beats_chance or isinstance(self.agent, Random) else "bad"

    @property
    def verdict(self) -> str:
        goal = ""
        if self.threshold is not None:
            goal = f" It is {'' if self.solved else 'not '}solved: that takes {self.threshold:g}."
        return (
            f"{type(self.agent).__name__} scores {figure(self.score.mean)} on {self.agent.env_name}"
            f", where a random policy scores {figure(self.baseline.mean)}.{goal}"
        )

    @property
    def method(self) -> str:
        agent = self.agent
        return (
            f"The mean reward of {len(self.score.rewards)} new episodes without exploration, after "
            f"{agent.num_timesteps:,} steps of learning in {figure(agent.history.seconds)} s."
        )

    def advice(self) -> list[str]:
        agent, notes = self.agent, []
        if self.score.cut_off:
            notes.append(
                f"{self.score.cut_off} episodes did not end and were stopped after "
                f"{max(self.score.lengths):,} steps. Either the agent goes round in circles, or "
                "the environment needs a gymnasium.wrappers.TimeLimit."
            )
        if self.solved or isinstance(agent, Random):
            return notes
        training, trials = (
            [r for _, r in c] for c in (agent.history.training, agent.history.evaluations)
        )
        more = (
            f"Learn for longer, such as {max(3 * agent.num_timesteps, agent.default_steps):,} steps"
        )
        third = len(training) // 3
        if len(training) > 1 and min(training) == max(training) and not self.beats_chance:
            notes.append(
                f"Every episode in training paid {figure(training[0])}, so nothing told good "
                f"actions from bad ones. {more}, try a tabular agent or DQN, which explore more "
                "widely, or reward progress towards the goal."
            )
        elif trials and max(trials) - trials[-1] > (max(trials) - min(trials)) / 2:
            notes.append(
                f"The evaluations fell from {figure(max(trials))} to {figure(trials[-1])}. The "
                "agent holds the best policy, but a lower learning_rate may go further."
            )
        elif third > 2 and _has_risen(training[-third:], np.ptp(training)):
            notes.append(f"The reward was still rising at the end. {more}.")
        elif self.tone != "good":
            notes.append(f"{more}, or try another algorithm.")
        if isinstance(agent, TabularAgent) and not all(agent.observations.whole):
            notes.append(
                "A table sees continuous numbers only in coarse bins. PPO sees them whole."
            )
        return notes

    def to_json(self) -> dict[str, Any]:
        return {
            "environment": self.agent.env_name,
            "steps": self.agent.num_timesteps,
            "seconds": self.agent.history.seconds,
            "episodes": len(self.score.rewards),
            "mean_reward": self.score.mean,
            "std_reward": self.score.std,
            "random_reward": self.baseline.mean,
            "reward_threshold": self.threshold,
            "solved": None if self.threshold is None else self.solved,
            "advice": self.advice(),
        }

    def __str__(self) -> str:
        return "\n".join([self.verdict, self.method, *self.advice()])


def _has_risen(rewards: list[float], span: float) -> bool:
    half = len(rewards) // 2
    return bool(np.mean(rewards[half:]) - np.mean(rewards[:half]) > span / 20)
