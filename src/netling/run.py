"""What `fit` returns: the training history, with its diagnosis and its report."""

from __future__ import annotations

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from netling.errors import number
from netling.training.callbacks import TimeLimit
from netling.training.history import History

if TYPE_CHECKING:
    from netling.diagnosis import Findings, LayerStatistics, Repair
    from netling.diagnosis.probes import References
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
        from netling.diagnosis import RunFacts

        if not self.is_finished:
            return RunFacts(self).layers
        if self._layers is None:
            self._layers = RunFacts(self).layers
        return self._layers

    def diagnose(self, probes: bool = True) -> Findings:
        """What went wrong, with the root cause first. A healthy run has no findings.

        Doubts are settled by training small networks for a moment, unless `probes` is False.
        """
        return self._diagnose(probes, None)

    def _diagnose(self, probes: bool, limit: TimeLimit | None) -> Findings:
        from netling.diagnosis import diagnose

        if self._findings is not None:
            return self._findings.copy()
        findings, context = diagnose(self, probes, self._references, limit)
        if self.is_finished and self.record is not None:
            self._layers = context.layers
            if context.may_probe:
                self._findings = findings.copy()
        return findings

    def repair(self, seconds: float = 30) -> Repair:
        """Train clones of the model with a fix for each finding, for at most about `seconds`.

        The result has the best `model`, the `code` that gives it, and all `trials`.
        """
        from netling.diagnosis.repairing import repair_model

        limit = TimeLimit(number("seconds", seconds))
        return repair_model(self, self._diagnose(True, limit), seconds, limit, self._references)

    def report(self, path: str | PathLike[str] | None = None) -> Page:
        """The run explained on one page. It is saved to `path` if that is given."""
        from netling.report.runs import report_of

        page = report_of(self, self.diagnose())
        return page if path is None else page.save(path)

    @cached_property
    def _references(self) -> References:
        return {}

    def followed_by(self, later: History) -> Self:
        """This run and a later `fit` of the same model on the same data, as one run."""
        both = super().followed_by(later)
        both._references = self._references  # they depend on the data alone
        return both

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_references": {}}
