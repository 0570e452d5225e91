"""How well a policy played."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netling.text import counted


@dataclass(frozen=True)
class Score:
    """The total reward and the length of each episode. It unpacks as `mean, std = score`.

    `cut_off` counts the episodes that netling stopped because the environment never did.
    """

    rewards: list[float]
    lengths: list[int]
    cut_off: int = 0

    @property
    def mean(self) -> float:
        return float(np.mean(self.rewards))

    @property
    def std(self) -> float:
        return float(np.std(self.rewards))

    def __iter__(self) -> Iterator[float]:
        return iter((self.mean, self.std))

    def __float__(self) -> float:
        return self.mean

    def __str__(self) -> str:
        count = len(self.rewards)
        cut = f", of which {self.cut_off} did not end in {max(self.lengths):,} steps"
        return (
            f"{self.mean:,.4g} +/- {self.std:,.3g} over {counted(count, 'episode')}"
            + cut * bool(self.cut_off)
        ).replace("e+0", "e")

    def __repr__(self) -> str:
        return f"Score({self})"
