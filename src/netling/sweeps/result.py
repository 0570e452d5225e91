"""The result of a sweep."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

from netling.errors import InputError
from netling.sweeps.leaderboard import Leaderboard
from netling.sweeps.space import Choices
from netling.sweeps.table import label
from netling.sweeps.trials import TrialRunner
from netling.text import printable
from netling.training.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Sweep:
    """`table` has a row for each combination of the hyperparameters. `monitor` ranks them."""

    def __init__(self, runner: TrialRunner, names: list[str], leaderboard: Leaderboard) -> None:
        self.table, self.names, self.monitor = leaderboard.table(), names, leaderboard.monitor
        winner = leaderboard.winner()
        self._best: Model | Callable[[], Model] | None = winner and partial(
            runner.model_of, *winner
        )

    def _best_row(self) -> Choices:
        if not self.table.ranked:
            raise InputError(f"No trial has a score, so there is no best one.\n{self.table}")
        return self.table.ranked[0]

    @property
    def best_settings(self) -> Choices:
        return {name: self._best_row()[name] for name in self.names}

    @property
    def best_score(self) -> float:
        """It was picked for being the best, so expect a little less on new rows."""
        return float(self._best_row()[self.monitor])

    @property
    def best(self) -> Model:
        """The trained model with the best settings, and of several repeats the first."""
        self._best_row()
        assert self._best is not None
        if not isinstance(self._best, Model):
            self._best = self._best()
        return self._best

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the score by setting. It is saved to `path` if that is given, and else shown."""
        from netling.sweeps.plotting import plot_sweep

        self._best_row()
        return plot_sweep(self.table, self.names, self.monitor, path)

    def __repr__(self) -> str:
        if not self.table.ranked:
            return repr(self.table)
        settings = ", ".join(f"{name}={label(each)}" for name, each in self.best_settings.items())
        lines = [repr(self.table), "", printable(f"Best by {self.monitor}: {settings}")]
        best, *others = self.table.ranked
        spread = best.get(f"{self.monitor}_std") or 0
        if close := sum(abs(row[self.monitor] - self.best_score) < spread for row in others):
            lines.append(f"Within its spread over seeds, and so perhaps as good: {close:,} more.")
        return "\n".join(lines)


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C during a sweep. `result` has the rows that were finished."""

    def __init__(self, result: Sweep) -> None:
        super().__init__(
            f"{len(result.table)} rows were finished. They are in this exception's .result, which "
            "a notebook keeps as sys.last_value.result."
        )
        self.result = result
