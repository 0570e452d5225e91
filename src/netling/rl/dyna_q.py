"""Dyna-Q (Sutton, 1990): Q-learning that also plans, with a learned model of the environment."""

from collections import defaultdict
from dataclasses import KW_ONLY, dataclass

from netling.rl.q_learning import QLearning
from netling.rl.tabular import Transition

_OUTCOMES = 100  # that are remembered for each action in each state


@dataclass(eq=False, repr=False)
class DynaQ(QLearning):
    """After each real step, it learns from `planning_steps` simulated ones.

    Its model is the latest outcomes of each action in each state. One of them is drawn at random,
    so the model also fits a stochastic environment.
    """

    _: KW_ONLY
    planning_steps: int = 10

    algorithm = "dyna-q"
    default_steps = 30_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._model: dict[tuple[int, int], list[Transition]] = defaultdict(list)
        self._tried: list[list[Transition]] = []  # the model's entries again, to draw from

    def update(self, step: Transition) -> None:
        super().update(step)
        outcomes = self._model[step.state, step.action]
        if not outcomes:
            self._tried.append(outcomes)
        outcomes.append(step)
        del outcomes[:-_OUTCOMES]
        for _ in range(self.planning_steps):
            super().update(self.rng.choice(self.rng.choice(self._tried)))

    def _check(self) -> None:
        super()._check()
        self._check_counts("planning_steps", least=0)
