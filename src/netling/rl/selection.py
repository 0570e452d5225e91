"""Keeping the best policy of one call of `learn`, so that a late collapse loses nothing."""

import math
from collections.abc import Callable
from typing import NamedTuple

from netling.core.dtypes import Array
from netling.rl.history import History
from netling.rl.models import AgentModel


class Trial(NamedTuple):
    """An evaluation during training: the mean reward, and the steps that it took in Gymnasium."""

    mean: float
    cost: int


class Selection:
    """`judge` evaluates the model's published policy. Without it, the latest one is kept."""

    def __init__(
        self, model: AgentModel, history: History, judge: Callable[[], Trial] | None, trained: bool
    ) -> None:
        self._model, self._history, self._judge = model, history, judge
        self._best: list[Array] | None = None
        self._best_mean = -math.inf
        if judge and trained:  # judged anew, as the environment may have changed
            self._best, self._best_mean = model.policy_now(), judge().mean

    def consider(self, step: int) -> int:
        """Let the learner as it is now compete. Returns what that cost."""
        if self._judge is None:
            return 0
        self._model.publish()
        mean, cost = self._judge()
        self._history.evaluations.append((step, mean))
        if mean >= self._best_mean:  # of equals, the later one has had more practice
            self._best, self._best_mean = self._model.policy_now(), mean
            self._history.best_step = step
        return cost

    def finish(self) -> None:
        if self._best is not None:
            self._model.restore_policy(self._best)
        elif self._model.is_finite():
            self._model.publish()
            self._history.best_step = None
