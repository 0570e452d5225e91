"""The search space: the values of each hyperparameter that a sweep may try."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from netling.errors import InputError, number, one_of, whole_number
from netling.nn.layer import Layer

MOST_TRIALS = 100_000
FIT_SETTINGS = "epochs", "batch_size"
_WIDE = 30  # a range whose ends differ by this factor is searched on a logarithmic scale

Choices = dict[str, Any]  # one value for each name in the grid


@dataclass(frozen=True)
class Between:
    """Any number from `low` to `high`, for a search; whole numbers if both ends are integers.

    Without `log`, the scale is logarithmic if `high` is at least 30 times `low`.
    """

    low: float
    high: float
    log: bool | None = None

    def __post_init__(self) -> None:
        low, high = (number("Each end of a range", end, -1e300) for end in (self.low, self.high))
        if low >= high or (self.log and low <= 0):
            raise InputError(
                f"A range must rise, and with log=True start above 0, but goes from {low:g} to "
                f"{high:g}."
            )

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, Integral) and isinstance(self.high, Integral)

    @property
    def is_logarithmic(self) -> bool:
        return 0 < self.low * _WIDE <= self.high if self.log is None else self.log


class Space:
    """For each name, a list of values or a range."""

    def __init__(self, grid: Any) -> None:
        if not isinstance(grid, Mapping) or not grid or not all(isinstance(n, str) for n in grid):
            raise InputError(
                "grid must give the values to try for one or more names, as in "
                f'{{"width": [8, 32]}}, but is {grid!r:.60}.'
            )
        self.axes = {name: _axis(name, values) for name, values in grid.items()}
        for name in self.axes.keys() & FIT_SETTINGS:
            axis = self.axes[name]
            for value in (axis.low, axis.high) if isinstance(axis, Between) else axis:
                whole_number(name, value)

    @property
    def size(self) -> float:
        """The number of combinations, which is endless with a range of fractions."""
        return math.prod(map(_length, self.axes.values()))

    def combinations(self) -> Iterator[Choices]:
        """The last name changes fastest, as in nested loops."""
        lists = [
            range(int(axis.low), int(axis.high) + 1) if isinstance(axis, Between) else axis
            for axis in self.axes.values()
        ]
        for values in itertools.product(*lists):
            yield dict(zip(self.axes, values, strict=True))

    def count(self, trials: int | None, repeats: int) -> int:
        """How many combinations a sweep tries: all, or at most `trials`."""
        ranges = [name for name, axis in self.axes.items() if isinstance(axis, Between)]
        if trials is None and ranges:
            raise InputError(
                f"{ranges[0]} is a range, which only a search can try. Give the number of trials, "
                "such as 30, or list the values."
            )
        count = int(self.size if trials is None else min(whole_number("trials", trials), self.size))
        if count * repeats > MOST_TRIALS:
            raise InputError(
                f"This sweep has {count * repeats:,} trials, but the limit is {MOST_TRIALS:,}. "
                "List fewer values, or search among them by giving a number of trials, such as 100."
            )
        return count

    def arguments_of(self, build: Callable[..., Any]) -> list[str]:
        """The settings that `build` is called with. Any mismatch is found before training."""
        if not callable(build) or isinstance(build, Layer):
            raise InputError(
                "build must be a function that returns a new, compiled model, such as "
                f"`def build(width): ...`, but is {build!r:.60}."
            )
        signature = inspect.signature(build)
        kinds = {name: each.kind for name, each in signature.parameters.items()}
        by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        named = [name for name, kind in kinds.items() if kind in by_name]
        if inspect.Parameter.VAR_KEYWORD in kinds.values():
            named += self.axes
        for name in self.axes:
            if name not in (known := [*named, *FIT_SETTINGS]):
                meant = one_of("setting for build", name, known)
                raise InputError(f"The grid has {name!r}, but build spells it {meant!r}.")
        passed = [name for name in dict.fromkeys([*self.axes, *FIT_SETTINGS]) if name in named]
        try:
            signature.bind(**dict.fromkeys(passed))
        except TypeError as error:
            raise InputError(
                f"build cannot be called with the grid's settings ({error}). Add that name to the "
                "grid, or give it a default."
            ) from None
        return passed


def _axis(name: str, values: Any) -> list[Any] | Between:
    if name in ("status", "error", "train_loss") or name.startswith("val_"):
        raise InputError(f"The table has a column of its own like {name!r}. Rename that setting.")
    if isinstance(values, Between):
        return values
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(f"Expected a list of values for {name}, but got {values!r:.60}.")
    listed = list(itertools.islice(values, MOST_TRIALS + 1))
    if not 0 < len(listed) <= MOST_TRIALS:
        found = "more" if listed else "none"
        raise InputError(f"{name} needs 1 to {MOST_TRIALS:,} values, but has {found}.")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _length(axis: list[Any] | Between) -> float:
    if not isinstance(axis, Between):
        return len(axis)
    return axis.high - axis.low + 1 if axis.is_whole else math.inf
