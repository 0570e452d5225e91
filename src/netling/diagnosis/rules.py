"""A diagnosis: causes that were there from the start, then how training went, then its result."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from netling.diagnosis.case import Case
from netling.diagnosis.causes import CAUSES, dead_units
from netling.diagnosis.findings import Finding, Findings, figure
from netling.diagnosis.generalization import generalization
from netling.diagnosis.progress import Progress

if TYPE_CHECKING:
    from netling.training.run import Run


def diagnose(run: Run, probes: bool = True) -> Findings:
    with np.errstate(all="ignore"):  # a failed run is full of infinities
        return examine(Case(run, probes))


def examine(case: Case) -> Findings:
    if not case.run.epochs:
        return Findings()
    progress = Progress(case)
    causes = [finding for rule in CAUSES if (finding := rule(case, progress.struggles))]
    if case.run.has_diverged:
        return Findings([*causes, _diverged(case)])
    results = generalization(case)
    # A cause explains slow progress by itself, and so does learning the rows by heart.
    training = None if causes and not progress.jumps else progress.explain()
    found = [*causes, *filter(None, [training])]
    if not any(each.code == "dead_units" for each in found) and progress.struggles():
        found += filter(None, [dead_units(case, progress.struggles, at_start=False)])
    if found:
        results = [_following(each) for each in results]
    return Findings(found + results)


def _following(finding: Finding) -> Finding:
    """Beside another fault, a useless model is no reason to doubt the data."""
    if finding.code != "no_better_than_baseline":
        return finding
    return Finding(finding.code, finding.evidence, "Fix the above first; this probably follows.")


def _diverged(case: Case) -> Finding:
    known = [each for each in (case.first.loss, *case.curve) if math.isfinite(each)]
    course = f" It had started at {figure(known[0])}" if known else ""
    course += f" and last was {figure(known[-1])}." if len(known) > 1 else "." * bool(known)
    rate = f" from {figure(case.rate)}" if case.rate > 0 else ""
    advice = (
        f"Lower the learning rate{rate} by a factor of 10 to 100, or clip gradients with the "
        "optimizer's global_clipnorm=1.0."
    )
    gradients = [each.first_gradient for each in case.layers]
    if gradients and not all(map(math.isfinite, [case.first.loss, *gradients])):
        course = " The loss or its gradient was not finite even before the first step."
        advice = "Look for a division by zero, or the logarithm or root of zero or less."
    return Finding(
        "diverged",
        f"The loss or a weight became infinite or NaN in epoch {case.run.epochs}.{course}",
        advice,
    )
