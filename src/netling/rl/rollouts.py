"""What passes between a deep agent and its environments."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from netling.core.indexing import gather
from netling.core.tensor import Tensor
from netling.rl.agent import Span, Stretch
from netling.rl.selection import Trial


class Rollout(NamedTuple):
    """Steps of several environments. Each tensor's axes begin with (steps, environments).

    Where an episode has `ended`, its last observation is among `next_observations`. Unless it has
    also `terminated`, it was only cut off by a time limit.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    ended: Tensor

    def flat(self) -> "Rollout":
        """With one axis for all steps of all environments."""
        return Rollout._make(each.reshape(-1, *each.shape[2:]) for each in self)


class Clock(NamedTuple):
    """The steps taken before this rollout, and when this call of `learn` began and will end."""

    steps: Tensor
    start: Tensor
    goal: Tensor


class Trainer(Protocol):
    """Takes turns at gathering a rollout by `agent.explore`, and passing it to `agent.update`."""

    def begin(self) -> None:
        """Compile whatever has changed since the last call of `learn`."""

    def train(self, rollouts: int, span: Span, random: np.random.Generator) -> Stretch: ...

    def trial(self, seed: int) -> Trial | None:
        """Judge the published policy, if there is a quicker way than Gymnasium's."""


def rows_of(fields: Sequence[Tensor], indices: Tensor) -> list[Tensor]:
    return [gather(each, indices) for each in fields]
