"""A diagnosis: causes that were there from the start, then how training went, then its result."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from netling.diagnosis.context import DiagnosisContext
from netling.diagnosis.findings import FOLLOWS, Finding, Findings, Rule
from netling.diagnosis.probes import References
from netling.diagnosis.rules import generalization, network, optimization, scaling
from netling.training.callbacks import OutOfTime, TimeLimit
from netling.training.history import History

_CAUSES = (
    scaling.UnscaledInputs,
    scaling.UnscaledTargets,
    network.ExplodingGradients,
    network.MissingActivation,
    network.VanishingGradients,
    network.DeadUnits,
)
_OPTIMIZATION = optimization.Unstable, optimization.Undertrained, optimization.Underfitting


def diagnose(
    run: History, probes: bool, references: References, limit: TimeLimit | None = None
) -> tuple[Findings, DiagnosisContext]:
    """The findings, and what they rest on. If the probes run out of time, it does without them."""
    with np.errstate(all="ignore"):  # a failed run is full of infinities
        context = DiagnosisContext(run, probes, references, limit)
        with suppress(OutOfTime):
            return _findings(context), context
        return diagnose(run, False, references)


def _findings(context: DiagnosisContext) -> Findings:
    if not context.run.epochs:
        return Findings()

    def check(*rules: type[Rule]) -> list[Finding]:
        return [finding for rule in rules if (finding := rule().check(context))]

    found = check(*_CAUSES)
    if context.run.has_diverged:
        return _with_consequences(found + check(optimization.Divergence))
    results = check(generalization.NoBetterThanBaseline, generalization.Overfitting)
    if generalization.has_too_few_rows(context):  # to show a pattern even if there is one
        results.reverse()
    if not found or context.jumps:  # a cause explains slow progress by itself
        found += next(filter(None, map(check, _OPTIMIZATION)), [])
    if not found:
        return Findings(results)
    if not any(each.code == network.DeadUnits.code for each in found):
        found += filter(None, [network.DeadUnits().check(context, at_start=False)])
    return _with_consequences(found + results)


def _with_consequences(findings: list[Finding]) -> Findings:
    """Symptoms of the root cause get no advice of their own, which would only mislead."""
    root, *others = findings
    symptoms = {"no_better_than_baseline", "dead_units"}
    if root.code in ("unscaled_inputs", "unscaled_targets", "exploding_gradients"):
        symptoms |= {"vanishing_gradients", "unstable", "diverged"}
    others = [replace(each, advice=FOLLOWS) if each.code in symptoms else each for each in others]
    return Findings([root, *others])
