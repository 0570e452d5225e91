"""Observation and action spaces, as plain data.

Inside an agent, an observation is a flat row of numbers. An action is a code: its index if it is
discrete, or else numbers from -1 to 1. These classes convert both. They are plain data, so an agent
that is loaded from a file needs no Gymnasium.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, INT32, Array
from netling.core.indexing import gather
from netling.core.maths import clip
from netling.core.tensor import Tensor
from netling.errors import InputError

Row = list[float]

MOST_FEATURES = 10_000  # in an observation
MOST_CHOICES = 10_000
HUGE = 1e18  # a bound beyond this stands for "none", and a value beyond it has no float32 square


@dataclass
class ArraySpec:
    """One array of a space. `path` leads to it through dictionaries and tuples."""

    path: list[str | int]
    shape: list[int]
    dtype: str
    low: list[float]
    high: list[float]
    categorical: bool  # whether its values are categories, which have no order

    @property
    def whole(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    def describe(self, role: str) -> str:
        """What must be the same in two environments for one agent to play in both."""
        bounds = ""
        if self.categorical or role == "actions":
            bounds = f" from {_brief(self.low)} to {_brief(self.high)}"
        return f"shape {tuple(self.shape)}{bounds}{_at(self.path)}"


def _brief(values: list[float]) -> str:
    return ", ".join(f"{each:g}" for each in values)


def _at(path: list[str | int]) -> str:
    return "".join(f" at [{key!r}]" for key in path)


def specs_of(space: Any, role: str, path: tuple[str | int, ...] = ()) -> list[ArraySpec]:
    """The arrays that a Gymnasium space is made of."""
    from gymnasium import spaces

    if role == "observation" and isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return [spec for key, each in items for spec in specs_of(each, role, (*path, key))]
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete):
        low, high = space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        more = ", or a Dict or Tuple of those" if role == "observation" else ""
        raise InputError(
            f"The {role} space {space!r:.100} is not supported. It must be Discrete, Box, "
            f"MultiDiscrete or MultiBinary{more}. Convert it with a "
            f"gymnasium.{role.title()}Wrapper."
        )
    if not 0 < np.size(low) <= MOST_FEATURES:
        raise InputError(
            f"The {role} space has shape {np.shape(low)}, but agents take from 1 to "
            f"{MOST_FEATURES:,} values. Shrink images with gymnasium.wrappers.ResizeObservation "
            "and GrayscaleObservation."
        )
    bounds = (np.ravel(each).astype(float).tolist() for each in (low, high))
    categorical = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return [ArraySpec(list(path), list(np.shape(low)), str(space.dtype), *bounds, categorical)]  # type: ignore[call-arg]


class Observations:
    """Lays observations out as rows, with a column for each number in them."""

    def __init__(self, specs: list[ArraySpec]) -> None:
        self.specs = specs
        self.low = [each for spec in specs for each in spec.low]
        self.high = [each for spec in specs for each in spec.high]
        self.whole = [spec.whole for spec in specs for _ in spec.low]
        self.width = len(self.low)
        categorical = [spec.categorical for spec in specs for _ in spec.low]
        self.categories = [
            [column, int(self.low[column]), int(self.high[column])]
            for column in itertools.compress(range(self.width), categorical)
        ]

    def row(self, observation: Any) -> Row:
        """One observation, checked. This runs in every step, so the usual case is kept short."""
        row: Row = []
        try:
            for spec in self.specs:
                values = np.asarray(_follow(observation, spec.path), float)
                if values.size != len(spec.low):
                    raise ValueError(f"shape {values.shape}")
                row += values.ravel().tolist()
        except (TypeError, ValueError, LookupError) as error:
            raise self._shape_error(observation, error) from None
        return self._checked(row, observation)

    def _checked(self, row: Row, observation: Any) -> Row:
        if not math.hypot(*row) < HUGE:
            raise InputError(
                f"An observation must be finite and below {HUGE:g}, but is {observation!r:.200}."
            )
        for column, low, high in self.categories:
            if not low <= row[column] <= high or row[column] % 1:
                raise InputError(
                    f"The observation space has the whole numbers from {low} to {high}, but the "
                    f"observation is {observation!r:.200}."
                )
        return row

    def rows(self, given: Any) -> tuple[Array, bool]:
        """The rows of one observation or of a batch, and whether it was one."""
        first = self.specs[0]
        if first.path and isinstance(given, list) and all(type(g) in (tuple, dict) for g in given):
            return np.array([self.row(each) for each in given]), False
        try:
            arrays = [np.asarray(_follow(given, spec.path), float) for spec in self.specs]
            batch = arrays[0].shape[: max(arrays[0].ndim - len(first.shape), 0)][:1]
            for spec, array in zip(self.specs, arrays, strict=True):
                if array.shape != (*batch, *spec.shape):
                    raise ValueError(f"shape {array.shape}")
        except (TypeError, ValueError, LookupError) as error:
            raise self._shape_error(given, error) from None
        if not batch:
            return np.array([self.row(given)]), True
        sized = zip(arrays, self.specs, strict=True)
        rows = np.hstack([array.reshape(*batch, len(spec.low)) for array, spec in sized])
        if self.categories or not (np.abs(rows) < HUGE).all():
            for row in rows.tolist():
                self._checked(row, row)
        return rows, False

    def _shape_error(self, given: Any, error: Exception) -> InputError:
        expected = " and ".join(f"shape {tuple(p.shape)}{_at(p.path)}" for p in self.specs)
        is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], dict)
        hint = " env.reset() returns (observation, info): pass the first alone." if is_pair else ""
        return InputError(f"An observation has {expected}, but got {given!r:.120} ({error}).{hint}")


def _follow(value: Any, path: list[str | int]) -> Any:
    for key in path:
        value = value[key]
    return value


class DiscreteActions:
    """Actions that can be listed. The code of one is its index in the list."""

    continuous = False

    def __init__(self, spec: ArraySpec) -> None:
        self.spec = spec
        counts = [high - low + 1 for low, high in zip(spec.low, spec.high, strict=True)]
        if math.prod(counts) > MOST_CHOICES:
            raise InputError(
                f"The action space has {math.prod(counts):.4g} different actions, but agents "
                f"choose from at most {MOST_CHOICES:,}. Offer fewer, or a Box of floats."
            )
        places = np.indices([int(count) for count in counts]).reshape(len(counts), -1).T
        self._actions = (places + spec.low).astype(spec.dtype).reshape(-1, *spec.shape)
        self.size = len(self._actions)
        self._is_discrete = spec.categorical and not spec.shape  # the others' actions are arrays

    def decode(self, codes: Any) -> Any:
        """The action for a code, or an array of them for an array of codes."""
        return self._actions[codes] if self._is_discrete else np.array(self._actions[codes])

    def decode_tensor(self, codes: Tensor) -> Tensor:
        if self.spec.shape:
            return gather(as_tensor(self._actions).astype(INT32), codes)
        return codes + int(self.spec.low[0])

    def sample(self, random: np.random.Generator) -> int:
        return int(random.integers(self.size))


class ContinuousActions:
    """A `Box` of floats. A code runs from -1 at the lower bound to 1 at the upper one."""

    continuous = True

    def __init__(self, spec: ArraySpec) -> None:
        self.spec, self.size = spec, len(spec.low)
        self._low, self._high = np.array(spec.low, spec.dtype), np.array(spec.high, spec.dtype)
        low, high = np.array(spec.low), np.array(spec.high)
        # A missing bound is taken to lie 2 from the other one, but nothing is clipped to it.
        low = np.where(low > -HUGE, low, np.where(high < HUGE, high - 2, -1))
        high = np.where(high < HUGE, high, low + 2)
        self._middle, self._half_range = (low + high) / 2, (high - low) / 2

    def decode(self, codes: Array) -> Any:
        actions = (self._middle + self._half_range * codes).astype(self.spec.dtype)
        actions = np.minimum(np.maximum(actions, self._low), self._high)
        return actions.reshape((*codes.shape[:-1], *self.spec.shape))

    def decode_tensor(self, codes: Tensor) -> Tensor:
        actions = clip(codes * self._half_range + self._middle, self._low, self._high)
        return actions.astype(FLOAT32).reshape(len(codes), *self.spec.shape)

    def sample(self, random: np.random.Generator) -> Array:
        return random.uniform(-1, 1, self.size)


Actions = DiscreteActions | ContinuousActions


def actions_of(spec: ArraySpec) -> Actions:
    return DiscreteActions(spec) if spec.whole else ContinuousActions(spec)
