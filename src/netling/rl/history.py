"""The record of an agent's training: its reward curves, and the best policy on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from netling.core.dtypes import Array
from netling.rl.models import AgentModel


class EpisodeStats(NamedTuple):
    """Of some training: the steps taken, the episodes that ended, and their total reward."""

    steps: int
    episodes: int
    reward: float


@dataclass
class RewardHistory:
    """Rewards by the number of steps taken, over all calls of `learn`.

    `training` has pairs of that number and the mean reward of the episodes that ended since the
    pair before, which include exploration. `evaluations` has that of the policy without it.
    `best_step` is when the policy that the agent holds was evaluated.
    """

    training: list[tuple[int, float]] = field(default_factory=list)
    evaluations: list[tuple[int, float]] = field(default_factory=list)
    best_step: int | None = None
    episodes: int = 0
    seconds: float = 0.0

    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """The curves that are not empty, by name."""
        both = {"training": self.training, "evaluation": self.evaluations}
        return {name: curve for name, curve in both.items() if curve}


class BestPolicy:
    """Keeps the best policy, so that a late collapse loses nothing, as SB3's `EvalCallback` does.

    `evaluate` gives the mean reward of `model.policy`, and the steps that this took in Gymnasium.
    Without it, the latest policy is kept.
    """

    def __init__(
        self,
        model: AgentModel,
        history: RewardHistory,
        evaluate: Callable[[], tuple[float, int]] | None,
        is_trained: bool,
    ) -> None:
        self._model, self._history, self._evaluate = model, history, evaluate
        self._best: list[Array] | None = None
        self._best_mean = -math.inf
        if evaluate and is_trained:  # its old score is stale if the environment has changed
            self._best, self._best_mean = model.policy_weights(), evaluate()[0]

    def update(self, step: int) -> int:
        """Evaluate the learner, and keep it if it is the best. Returns the steps that took."""
        if self._evaluate is None:
            return 0
        self._model.sync_policy()
        mean, steps = self._evaluate()
        self._history.evaluations.append((step, mean))
        if mean >= self._best_mean:  # of equals, the later one has trained for longer
            self._best, self._best_mean = self._model.policy_weights(), mean
            self._history.best_step = step
        return steps

    def restore(self) -> None:
        if self._best is not None:
            self._model.restore_policy(self._best)
        elif self._model.is_finite():
            self._model.sync_policy()
            self._history.best_step = None
