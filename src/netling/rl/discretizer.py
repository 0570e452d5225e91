"""From observations to the states of a table."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.errors import InputError, whole_number
from netling.rl.runner import EnvRunner
from netling.rl.spaces import HUGE, Row

MOST_VALUES = 5_000_000  # in a table
_BINS = 8
_PROBE_STEPS = 2_000


class Discretizer:
    """`edges` divide each column into bins. A state is one bin of each, as one number."""

    def __init__(self, edges: Sequence[Sequence[float]]) -> None:
        self.shape = tuple(len(each) + 1 for each in edges)
        self._columns = list(zip(edges, self.shape, strict=True))

    def __call__(self, row: Row) -> int:
        state = 0
        for value, (edges, bins) in zip(row, self._columns, strict=True):
            state = state * bins + bisect_right(edges, value)
        return state


def find_edges(runner: EnvRunner, bins: Any, low: Any, high: Any, seed: int) -> list[list[float]]:
    """A bin for each whole number, and `bins` even ones from `low` to `high` for a float.

    The outer bins also take whatever lies beyond. Bounds that neither the user nor the space
    gives are those that a random policy reaches.
    """
    space, actions = runner.observations, runner.actions
    lows, highs = _each("low", low, space.low), _each("high", high, space.high)
    bounded = (np.abs(lows) < HUGE) & (np.abs(highs) < HUGE)
    exact = np.array(space.whole) & bounded
    given = _each("bins", bins, [_BINS] * space.width).tolist()
    counts = [
        int(highs[column] - lows[column]) + 1
        if exact[column]
        else whole_number("bins", int(count) if count.is_integer() else count)
        for column, count in enumerate(given)
    ]
    if math.prod(counts) * actions.size > MOST_VALUES:
        fewer = "" if exact.all() else ", or fewer bins"
        raise InputError(
            f"A table for this environment would hold about 10^{sum(map(math.log10, counts)):.0f} "
            f"states of {actions.size} actions each, but the limit is {MOST_VALUES:,} values. Use "
            f"a deep agent, rl.PPO or rl.DQN, which generalizes between states{fewer}."
        )
    if not bounded.all():
        least, most = _bounds_reached(runner, np.random.default_rng(seed))
        lows = np.where(np.abs(lows) < HUGE, lows, least)
        highs = np.where(np.abs(highs) < HUGE, highs, most)
    if (lows > highs).any():
        raise InputError(f"low must not exceed high, but they are {lows} and {highs}.")
    margins = np.where(exact, 0.5, 0)
    return [
        np.linspace(start, stop, count + 1)[1:-1].tolist()
        for start, stop, count in zip(lows - margins, highs + margins, counts, strict=True)
    ]


def _each(name: str, given: Any, defaults: list[Any]) -> Array:
    try:
        return np.broadcast_to(np.array(defaults if given is None else given, float), len(defaults))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be one number, or one for each of the {len(defaults)} in an observation, "
            f"but is {given!r}."
        ) from None


def _bounds_reached(runner: EnvRunner, random: np.random.Generator) -> tuple[Array, Array]:
    rows = []
    for _ in range(_PROBE_STEPS):
        rows.append(runner.resume(random))
        rows.append(runner.step(runner.actions.sample(random))[0])
    runner.row = None
    least, most = np.min(rows, 0), np.max(rows, 0)
    # The sign of a speed matters most, so zero is put in the middle.
    reach, both_signs = np.maximum(-least, most), (least < 0) & (most > 0)
    return np.where(both_signs, -reach, least), np.where(both_signs, reach, most)
