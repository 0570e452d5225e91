"""The findings of a `train`, with advice in terms of its options."""

from __future__ import annotations

import math
import shlex
from dataclasses import replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from netling.diagnosis import Finding, Findings
from netling.diagnosis.findings import FOLLOWS, NO_SIGNAL_ADVICE
from netling.tasks.settings import NETWORK_OPTIONS
from netling.tasks.wording import metric_value
from netling.text import flag

if TYPE_CHECKING:
    from netling.tasks.scoring import Scores
    from netling.training.run import Run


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


def as_arguments(options: dict[str, Any]) -> list[str]:
    """Options as the command takes them."""
    arguments = []
    for name, value in options.items():
        if name == "hidden" and value is not None:
            value = (
                ",".join(map(str, value if isinstance(value, list | tuple) else [value])) or "none"
            )
        if name == "day_first" and value is False:
            name, value = "month_first", True
        if value is True:
            arguments.append(flag(name))
        elif value is not None and value is not False:
            for each in value if isinstance(value, list | tuple) else [value]:
                arguments += [flag(name), fspath(each) if isinstance(each, PathLike) else str(each)]
    return arguments


def reproduction(source: str | None, options: dict[str, Any]) -> str:
    """The command that trains the same model, or the call if the data was no file."""
    given = {name: value for name, value in options.items() if value is not None}
    given = {"target": given.get("target")} | given | {"seed": given.get("seed", 0)}
    given = {
        name: value
        for name, value in given.items()
        if name != "verbose" and (name, value) not in (("device", "cpu"), ("target", None))
    }
    if source is None:
        return f"nl.train({', '.join(['data', *(f'{k}={v!r}' for k, v in given.items())])})"
    path = "./" * source.startswith("-") + source
    return " ".join(map(quoted, ["netling", "train", path, *as_arguments(given)]))


def quoted(argument: str) -> str:
    """As `shlex.quote`, which would also quote plain Hangul."""
    is_plain = argument and all(each.isalnum() or each in "_-./,=" for each in argument)
    return argument if is_plain else shlex.quote(argument)
