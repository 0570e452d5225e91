"""What is kept of an agent's episodes: its reward curves, and recordings."""

import base64
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from netling.core.dtypes import Array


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

    def logs(self) -> dict[str, float]:
        latest = {"training_reward": self.training[-1][1]} if self.training else {}
        return {"episodes": self.episodes} | latest

    @contextmanager
    def timed(self) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started


class Spread(NamedTuple):
    """Reward curves of several seeds: `rewards` has a row for each, and a column for each step."""

    steps: Array
    rewards: Array


@dataclass(frozen=True)
class Recording:
    """A notebook shows it when it is a cell's last value. It also serves as the file's path."""

    path: Path
    reward: float
    steps: int
    content: bytes = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.content).decode()
        return f'<img src="data:image/gif;base64,{data}" alt="An episode of {self.steps} steps">'
