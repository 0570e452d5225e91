"""The baseline that any agent has to beat."""

from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.rl.agent import Agent, Span, Stretch
from netling.rl.game import Policy


class Random(Agent):
    """Acts at random, also when it is asked to be deterministic, and learns nothing."""

    default_steps = 10_000

    def _train(self, steps: int, span: Span, random: np.random.Generator) -> Stretch:
        (game,) = self.source_of().training(1, 1)
        episodes, total = 0, 0.0
        for _ in range(steps):
            if game.row is None:
                game.reset(int(random.integers(2**31)))
            if game.step(self.actions.sample(random))[-1]:
                episodes, total = episodes + 1, total + game.total
        return Stretch(steps, episodes, total)

    def _decide(self, rows: Array, deterministic: bool) -> Any:
        return [self.actions.sample(self._random) for _ in rows]

    def policy(self, deterministic: bool = True, seed: int = 0) -> Policy:
        random = np.random.default_rng([self._seed, 3, seed])
        return lambda _: self.actions.sample(random)
