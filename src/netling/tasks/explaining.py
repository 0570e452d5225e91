"""The findings of a `train`, with advice in terms of its options."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from netling.diagnosis import Finding, Findings
from netling.diagnosis.findings import FOLLOWS, NO_SIGNAL_ADVICE
from netling.tasks.settings import NETWORK_OPTIONS
from netling.tasks.wording import metric_value

if TYPE_CHECKING:
    from netling.run import Run
    from netling.tasks.scoring import Scores


# Scales are not among them, as `train` sees to those itself.
_ADVICE = {
    "missing_activation": "Choose an --activation that bends, such as relu.",
    "vanishing_gradients": "Use --activation relu, or fewer layers in --hidden.",
    "diverged": "Choose a --learning-rate that is 10 to 100 times lower.",
    "unstable": "Choose a --learning-rate that is about 10 times lower.",
    "dead_units": "Lower the --learning-rate, or use --activation leaky_relu.",
    "undertrained": "Allow more --epochs.",
    "underfitting": "Choose wider or more layers with --hidden, or less --dropout.",
    "overfitting": "More examples help most; so can fewer --epochs or more --dropout.",
}
_TOO_FAST = "diverged", "unstable"


def findings_of(run: Run, scores: Scores | None, options: dict[str, Any]) -> Findings:
    """netling's own networks and rates are not in doubt, so only the user's get experiments."""
    is_users = any(options.get(name) is not None for name in NETWORK_OPTIONS)
    is_timed = options.get("epochs") is not None
    doubted = _ADVICE if is_users else ["diverged", "overfitting", *["undertrained"] * is_timed]
    # A forecast's network only corrects a linear part, and may well find nothing to correct.
    corrects = options.get("window") is not None or options.get("horizon") is not None
    every = run.diagnose(probes=(is_users or is_timed) and not corrects)
    every = Findings(each for each in every if not corrects or each.code in _TOO_FAST)
    found = Findings(_for_options(each) for each in every if each.code in doubted)
    guessing = [each for each in every if each.code == "no_better_than_baseline"]
    if scores is not None:  # the held-out rows tell best
        guessing = list(filter(None, [_no_better(scores)]))
    if guessing and all(each.code == "overfitting" for each in found):
        return Findings([replace(guessing[0], advice=NO_SIGNAL_ADVICE), *found])
    return Findings(found + [replace(each, advice=FOLLOWS) for each in guessing])


def _for_options(finding: Finding) -> Finding:
    advice = FOLLOWS if finding.advice == FOLLOWS else _ADVICE[finding.code]
    if finding.code == "undertrained" and "learning rate" in finding.advice:
        advice = "Choose a higher --learning-rate, or allow more --epochs."
    return replace(finding, advice=advice)


def _no_better(scores: Scores) -> Finding | None:
    if scores.baseline is None:
        return None
    if scores.confusion is None:
        is_better = scores.score < 0.98 * scores.baseline or not scores.baseline
        score, baseline = f"RMSE is {metric_value(scores.score)}", metric_value(scores.baseline)
    else:
        # With a rare class, a useful model may not win on accuracy, but it ranks the rows well.
        chance = math.sqrt(scores.baseline * (1 - scores.baseline) / scores.rows)
        sizes = [each["rows"] for each in scores.details.values() if each["rows"]]
        spread = math.sqrt(sum(1 / size for size in sizes) / 12) / max(len(sizes) - 1, 1)
        ranks_well = (scores.metrics["auc"] or 0) > 0.5 + min(2.5 * spread, 0.25)
        is_better = ranks_well or scores.score > scores.baseline + min(2.5 * chance, 0.2)
        score, baseline = f"accuracy is {scores.score:.1%}", f"{scores.baseline:.1%}"
    if is_better:
        return None
    guess = scores.baseline_name or "always giving the same answer"
    evidence = f"On the held-out {scores.unit} the {score}, against {baseline} for {guess}."
    return Finding("no_better_than_baseline", evidence, NO_SIGNAL_ADVICE)
