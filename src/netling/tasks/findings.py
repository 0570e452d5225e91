"""The findings of a `train`, with advice in terms of its options."""

from dataclasses import replace
from typing import Any

from netling.diagnosis import Finding, Findings
from netling.diagnosis.findings import FOLLOWS, NO_SIGNAL_ADVICE
from netling.messages import Interface, Message, worded
from netling.options import NETWORK_OPTIONS
from netling.run import Run
from netling.tasks.heads.base import Head, Scores, metric_name

# Scales are not among them, as `train` sees to those itself.
_ADVICE = {
    "missing_activation": "Choose a nonlinear `activation`, such as relu.",
    "vanishing_gradients": "Use `activation=relu`, or fewer layers in `hidden`.",
    "diverged": "Choose a `learning_rate` that is 10 to 100 times lower.",
    "unstable": "Choose a `learning_rate` that is about 10 times lower.",
    "dead_units": "Lower the `learning_rate`, or use `activation=leaky_relu`.",
    "undertrained": "Allow more `epochs`.",
    "underfitting": "Choose wider or more layers with `hidden`, or less `dropout`.",
    "overfitting": "More examples help most; so can fewer `epochs` or more `dropout`.",
}
_TOO_FAST = "diverged", "unstable"


def findings_of(
    run: Run, scored: tuple[Head, Scores] | None, options: dict[str, Any], interface: Interface
) -> Findings:
    """netling's own networks and rates are not in doubt, so only the user's get experiments."""
    chose_network = any(options.get(name) is not None for name in NETWORK_OPTIONS)
    chose_epochs = options.get("epochs") is not None
    doubted = list(_ADVICE) if chose_network else ["diverged", "overfitting"]
    if chose_epochs:
        doubted.append("undertrained")
    # A forecast's network only corrects a linear part, and may well find nothing to correct.
    corrects = options.get("window") is not None or options.get("horizon") is not None
    every = run.diagnose(probes=(chose_network or chose_epochs) and not corrects)
    every = Findings(each for each in every if not corrects or each.code in _TOO_FAST)
    found = Findings(_for_options(each, interface) for each in every if each.code in doubted)
    guessing = [each for each in every if each.code == "no_better_than_baseline"]
    if scored is not None:  # the test set tells best
        guessing = _no_better_than_baseline(*scored)
    if guessing and all(each.code == "overfitting" for each in found):
        return Findings([replace(guessing[0], advice=NO_SIGNAL_ADVICE), *found])
    return Findings(found + [replace(each, advice=FOLLOWS) for each in guessing])


def _for_options(finding: Finding, interface: Interface) -> Finding:
    if finding.advice == FOLLOWS:
        return finding
    advice = _ADVICE[finding.code]
    if finding.code == "undertrained" and "learning rate" in finding.advice:
        advice = "Choose a higher `learning_rate`, or allow more `epochs`."
    return replace(finding, advice=worded(Message(advice), interface))


def _no_better_than_baseline(head: Head, scores: Scores) -> list[Finding]:
    if scores.baseline is None or head.beats_baseline(scores):
        return []
    evidence = (
        f"On the held-out {scores.unit} the {metric_name(scores.metric)} is "
        f"{head.format_score(scores.score)}, against {head.format_score(scores.baseline)} for the "
        f"baseline ({scores.baseline_name})."
    )
    return [Finding("no_better_than_baseline", evidence, NO_SIGNAL_ADVICE)]
