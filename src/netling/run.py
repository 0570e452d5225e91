"""What `fit` returns: the training history, with its diagnosis and its report."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from netling.training.history import History

if TYPE_CHECKING:
    from netling.diagnosis import Findings, LayerStatistics, Repair
    from netling.report import Page


class Run(History):
    """`history` maps "loss", each metric and the same with "val_" to one value for each epoch.

    A run refers to the data that it was given. A pickled or copied run does not: it keeps its
    history, and its findings and statistics if those had been asked for.
    """

    _findings: Findings | None = None
    _layers: list[LayerStatistics] | None = None

    @property
    def layers(self) -> list[LayerStatistics]:
        """Each layer's gradient and update sizes, and its dead and saturated units."""
        from netling import diagnosis

        if not self.is_finished:
            return diagnosis.layer_statistics(self)
        if self._layers is None:
            self._layers = diagnosis.layer_statistics(self)
        return self._layers

    def diagnose(self, probes: bool = True) -> Findings:
        """What went wrong, with the root cause first. A healthy run has no findings.

        Doubts are settled by training small networks for a moment, unless `probes` is False.
        """
        from netling import diagnosis

        if self._findings is not None:
            return self._findings.copy()
        findings, layers = diagnosis.diagnose(self, probes)
        if self.is_finished and self.record is not None:
            self._layers, self._findings = layers, findings.copy() if probes else None
        return findings

    def repair(self, seconds: float = 30) -> Repair:
        """Train copies of the model with a fix for each finding, for at most about `seconds`.

        The result has the best `model`, the `code` that gives it, and all `trials`.
        """
        from netling import diagnosis

        return diagnosis.repair(self, seconds)

    def report(self, path: str | PathLike[str] | None = None) -> Page:
        """The run explained on one page. It is saved to `path` if that is given."""
        from netling import report

        page = report.report_of(self)
        return page if path is None else page.save(path)
