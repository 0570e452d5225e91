"""A diagnosis: causes that were there from the start, then how training went, then its result."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from netling.diagnosis.case import Case
from netling.diagnosis.causes import CAUSES, dead_units
from netling.diagnosis.findings import FOLLOWS, Finding, Findings
from netling.diagnosis.generalization import generalization
from netling.diagnosis.layers import LayerStatistics
from netling.diagnosis.progress import Progress
from netling.text import figure

if TYPE_CHECKING:
    from netling.training.history import History


def diagnose(run: History, probes: bool = True) -> tuple[Findings, list[LayerStatistics]]:
    with np.errstate(all="ignore"):  # a failed run is full of infinities
        case = Case(run, probes)
        return _examine(case), case.layers


def _examine(case: Case) -> Findings:
    if not case.run.epochs:
        return Findings()
    progress = Progress(case)
    causes = [finding for rule in CAUSES if (finding := rule(case, progress.struggles))]
    if case.run.has_diverged:
        return _with_consequences([*causes, _diverged(case)])
    results = generalization(case)
    # A cause explains slow progress by itself, and so does learning the rows by heart.
    training = None if causes and not progress.jumps else progress.explain()
    found = [*causes, *filter(None, [training])]
    if found and not any(each.code == "dead_units" for each in found):
        found += filter(None, [dead_units(case, progress.struggles, at_start=False)])
    return _with_consequences(found + results) if found else Findings(results)


def _with_consequences(findings: list[Finding]) -> Findings:
    """Symptoms of the root cause get no advice of their own, which would only mislead."""
    root, *others = findings
    symptoms = {"no_better_than_baseline", "dead_units"}
    if root.code in ("unscaled_inputs", "unscaled_targets", "exploding_gradients"):
        symptoms |= {"vanishing_gradients", "unstable", "diverged"}
    others = [replace(each, advice=FOLLOWS) if each.code in symptoms else each for each in others]
    return Findings([root, *others])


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
