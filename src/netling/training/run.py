"""What a call of `fit` leaves behind."""

from __future__ import annotations

import math
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from netling.training.notes import Notes
from netling.training.tally import Logs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from netling.diagnosis import Findings, LayerStatistics, Repair
    from netling.report import Page


class Run:
    """`history` maps "loss", each metric, and their "val_" twins to one value for each epoch.

    A run refers to the data that it was given. A pickled or copied run does not: it keeps its
    history, and its findings and statistics if those had been asked for.
    """

    def __init__(self, notes: Notes | None = None) -> None:
        self.history: dict[str, list[float]] = {"loss": []}
        self.seconds = 0.0
        self.kept_epoch: int | None = None  # counted from 0, if a callback went back to it
        self.notes = notes
        self.is_finished = self.has_diverged = False
        self._findings: Findings | None = None
        self._layers: list[LayerStatistics] | None = None

    @property
    def epochs(self) -> int:
        return len(self.history["loss"])

    def record(self, logs: Logs) -> None:
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)

    def followed_by(self, later: Run) -> Run:
        """This run and a later `fit` of the same model on the same data, as one run."""
        both = Run()
        both.history = {
            name: self._values(name) + later._values(name) for name in self.history | later.history
        }
        both.seconds, both.has_diverged = self.seconds + later.seconds, later.has_diverged
        both.is_finished = later.is_finished
        if later.kept_epoch is not None:
            both.kept_epoch = self.epochs + later.kept_epoch
        if self.notes and later.notes:
            options = later.notes.options | {"epochs": self.epochs + later.notes.options["epochs"]}
            both.notes = replace(later.notes, start=self.notes.start, options=options)
        return both

    def _values(self, name: str) -> list[float]:
        return self.history[name] if name in self.history else [math.nan] * self.epochs

    @property
    def layers(self) -> list[LayerStatistics]:
        """Each layer's gradient and update sizes, and its dead and saturated units."""
        from netling.diagnosis import layer_statistics

        if not self.is_finished:
            return layer_statistics(self)
        if self._layers is None:
            self._layers = layer_statistics(self)
        return self._layers

    def diagnose(self, probes: bool = True) -> Findings:
        """What went wrong, with the root cause first. A healthy run has no findings.

        Doubts are settled by training small networks for a moment, unless `probes` is False.
        """
        from netling.diagnosis import diagnose

        if self._findings is not None:
            return self._findings.copy()
        findings, layers = diagnose(self, probes)
        if self.is_finished and self.notes is not None:
            self._layers, self._findings = layers, findings.copy() if probes else None
        return findings

    def repair(self, seconds: float = 30) -> Repair:
        """Train copies of the model with a fix for each finding, for at most about `seconds`.

        The result has the best `model`, the `code` that gives it, and all `trials`.
        """
        from netling.diagnosis import repair

        return repair(self, seconds)

    def report(self, path: str | PathLike[str] | None = None) -> Page:
        """The run explained on one page. It is saved to `path` if that is given."""
        from netling.report import report_of

        page = report_of(self)
        return page if path is None else page.save(path)

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the learning curves. They are saved to `path` if it is given, and else shown."""
        from netling.training.curves import plot_history

        return plot_history(self.history, path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"notes": None}

    def __repr__(self) -> str:
        last = {name: values[-1] for name, values in self.history.items() if values}
        return f"Run({self.epochs} epochs in {self.seconds:.2g} s; {describe(last)})"


def describe(logs: Logs) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in logs.items())
