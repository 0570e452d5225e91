"""The agent that every other is compared with."""

import numpy as np

from netling.rl.agent import Agent
from netling.rl.history import EpisodeStats
from netling.rl.learning import StepRange
from netling.rl.models import AgentModel
from netling.rl.runner import Policy


class Random(Agent):
    """The baseline: it acts at random, even if asked to be deterministic, and learns nothing."""

    algorithm, model_class = "random", AgentModel
    default_steps = 10_000

    def _train(self, steps: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        (runner,) = self.source_of().training(1, 1)
        episodes, total = 0, 0.0
        for _ in range(steps):
            runner.resume(random)
            if runner.step(self.actions.sample(random))[-1]:
                episodes, total = episodes + 1, total + runner.total
        return EpisodeStats(steps, episodes, total)

    def _policy(self, deterministic: bool, random: np.random.Generator) -> Policy:
        return lambda _: self.actions.sample(random)
