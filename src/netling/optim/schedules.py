"""Learning rates that change with the number of steps taken, counted from 0.

Any function from that number, a tensor, to a rate is a schedule, and compiles into the run.
"""

import math
from collections.abc import Sequence

from netling.backends.guards import Watched
from netling.core.creation import as_tensor
from netling.core.maths import clip, cos, floor, where
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, number, whole_number


class ExponentialDecay(Watched):
    """Multiplies the rate by `decay_rate` every `decay_steps`: smoothly, or all at once."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
    ) -> None:
        self.initial_learning_rate = number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = whole_number("decay_steps", decay_steps)
        self.decay_rate, self.staircase = number("decay_rate", decay_rate), staircase

    def __call__(self, step: Operand) -> Tensor:
        periods = as_tensor(step) / self.decay_steps
        periods = floor(periods) if self.staircase else periods
        return self.initial_learning_rate * self.decay_rate**periods


class CosineDecay(Watched):
    """Rises to the rate over `warmup_steps`, then falls to `alpha` of it over `decay_steps`."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        alpha: float = 0.0,
        warmup_steps: int = 0,
    ) -> None:
        self.initial_learning_rate = number("initial_learning_rate", initial_learning_rate)
        self.decay_steps = whole_number("decay_steps", decay_steps)
        self.alpha = number("alpha", alpha)
        self.warmup_steps = whole_number("warmup_steps", warmup_steps, 0)

    def __call__(self, step: Operand) -> Tensor:
        step = as_tensor(step)
        progress = clip((step - self.warmup_steps) / self.decay_steps, 0, 1)
        share = self.alpha + (1 - self.alpha) * (1 + cos(math.pi * progress)) / 2
        return self.initial_learning_rate * share * clip((step + 1) / (self.warmup_steps + 1), 0, 1)


class PiecewiseConstantDecay(Watched):
    """`values[0]` up to and including step `boundaries[0]`, then `values[1]`, and so on."""

    def __init__(self, boundaries: Sequence[int], values: Sequence[float]) -> None:
        self.boundaries = [whole_number("Each boundary", each, 0) for each in boundaries]
        self.values = [number("Each value", each) for each in values]
        if len(values) != len(boundaries) + 1 or self.boundaries != sorted(self.boundaries):
            raise InputError(
                f"Expected rising boundaries and one more value, but got {boundaries} and {values}."
            )

    def __call__(self, step: Operand) -> Tensor:
        rate = as_tensor(self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = where(as_tensor(step) > boundary, value, rate)
        return rate
