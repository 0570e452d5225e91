"""Code that runs while an agent learns."""

import math
from collections.abc import Callable
from os import PathLike
from typing import Any

from netling.errors import InputError, number

Logs = dict[str, float]


class Callback:
    """Define any of these methods. `step` counts the steps of all calls of `learn`.

    `self.agent` acts by its latest policy meanwhile. Set `self.agent.stop_training = True` to stop.
    """

    agent: Any  # an `rl.Agent`

    def on_train_begin(self, step: int, logs: Logs) -> None: ...

    def on_progress(self, step: int, logs: Logs) -> None:
        """Runs about 100 times, and at least every 5,000 steps or after each rollout.

        `logs` has the number of "episodes", and the latest "training_reward" once one has ended.
        """

    def on_evaluation(self, step: int, logs: Logs) -> None:
        """`logs` also has the "evaluation_reward", and the "best_reward" so far."""

    def on_train_end(self, step: int, logs: Logs) -> None:
        """Runs however training ends, when the agent holds its best policy."""


class _AfterEvaluation(Callback):
    def __init__(self, function: Callable[[int, Logs], object]) -> None:
        self.function = function

    def on_evaluation(self, step: int, logs: Logs) -> None:
        self.function(step, logs)


class StopOnReward(Callback):
    """Stops once an evaluation's mean reward reaches `threshold`."""

    def __init__(self, threshold: float) -> None:
        self.threshold = number("threshold", threshold, -math.inf)

    def on_evaluation(self, step: int, logs: Logs) -> None:
        if logs["evaluation_reward"] >= self.threshold:
            self.agent.stop_training = True


class SaveBest(Callback):
    """Saves the agent to `path` whenever an evaluation is the best so far."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = path

    def on_evaluation(self, step: int, logs: Logs) -> None:
        if logs["evaluation_reward"] >= logs["best_reward"]:
            self.agent.save(self.path)


def callbacks_of(given: Any, agent: Any) -> list[Callback]:
    """One callback or a list. A function of `(step, logs)` is called after each evaluation."""
    callbacks = list(map(_as_callback, given if isinstance(given, list | tuple) else [given]))
    for each in callbacks:
        each.agent = agent
        if agent.eval_freq == 0 and type(each).on_evaluation is not Callback.on_evaluation:
            raise InputError(
                "A callback waits for evaluations, but with eval_freq=0 there are none. Leave "
                "eval_freq out, or define on_progress in a subclass of rl.Callback."
            )
    return callbacks


def _as_callback(given: Any) -> Callback:
    if isinstance(given, Callback):
        return given
    if callable(given) and not isinstance(given, type):
        return _AfterEvaluation(given)
    raise InputError(
        "An agent's callback must be an instance of rl.Callback, such as rl.StopOnReward(475), or "
        f"a function of (step, logs), but got {given!r:.60}."
    )
