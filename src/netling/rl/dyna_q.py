"""Dyna-Q (Sutton, 1990): Q-learning that also practises on a model of the environment."""

from collections import defaultdict
from dataclasses import KW_ONLY, dataclass

from netling.rl.checks import check_counts
from netling.rl.q_learning import QLearning
from netling.rl.tabular import Step

_OUTCOMES = 100  # that are remembered for each action in each state


@dataclass(eq=False, repr=False)
class DynaQ(QLearning):
    """After each real step, it learns from `planning_steps` imagined ones.

    Its model is the latest outcomes of each action in each state. One of them is drawn at random,
    so the model also fits an environment that is slippery.
    """

    _: KW_ONLY
    planning_steps: int = 10

    default_steps = 30_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._model: dict[tuple[int, int], list[Step]] = defaultdict(list)
        self._tried: list[list[Step]] = []  # the model's entries again, to draw from

    def update(self, step: Step) -> None:
        super().update(step)
        outcomes = self._model[step.state, step.action]
        if not outcomes:
            self._tried.append(outcomes)
        outcomes.append(step)
        del outcomes[:-_OUTCOMES]
        for _ in range(self.planning_steps):
            super().update(self.dice.choice(self.dice.choice(self._tried)))

    def _check(self) -> None:
        super()._check()
        check_counts(self, "planning_steps", least=0)
