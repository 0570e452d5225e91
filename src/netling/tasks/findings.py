"""The findings of a `train`, with advice in terms of its options."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from netling.diagnosis import Finding, Findings
from netling.diagnosis.evaluation import decides_above_chance
from netling.diagnosis.findings import FOLLOWS, NO_SIGNAL_ADVICE, PROBED
from netling.diagnosis.rules.generalization import MISSED
from netling.messages import Interface, Message, worded
from netling.options import NETWORK_OPTIONS
from netling.run import Run
from netling.tasks.config import REGRESSION
from netling.tasks.heads.base import Head, Scores
from netling.tasks.heads.metrics import metric_name
from netling.text import printable

_TOO_FAST = "diverged", "unstable"
_MOST_NAMED, _FEWEST_ROWS = 5, 5
_CLEAR_LEAD = 0.95  # of the baseline's error
_DIAGNOSIS_SECONDS = 5  # enough to compile the probes, so that an empty cache changes no finding
_NO_PATTERN_ADVICE = (
    "The past may tell no more than that, as with share prices. Inputs that are known in advance, "
    "a longer history or a shorter horizon may help."
)
FIND_MORE = Message("To find more, at some cost in accuracy, use `metric=f1` or `costs`.")


class Outcome(NamedTuple):
    """The facts of an evaluation on which its findings rest."""

    run: Run | None
    head: Head
    scores: Scores | None
    options: dict[str, Any]
    interface: Interface
    leaking_columns: list[str]
    is_table: bool
    is_forecast: bool


def findings_of_outcome(result: Outcome) -> Findings:
    """A leak comes first, since it spoils the score by which all else is judged."""
    scores, head, interface = result.scores, result.head, result.interface
    found = Findings()
    if result.run is not None:
        found = findings_of_run(result.run, result.options, interface, is_scored=bool(scores))
    if scores is None:
        return found
    checked = list(found.checked)
    if result.run is not None and result.is_table and scores.rows >= 10:
        checked.append("columns that give the target away")
    if scores.confusion is not None:
        checked.append("rare classes")
    found.checked, found.beats_baseline = tuple(checked), _has_clear_lead(head, scores)
    if result.run is not None and (guessing := _no_better_than_baseline(result, scores)):
        if all(each.code == "overfitting" for each in found):
            found.insert(0, guessing)
        else:
            found.append(replace(guessing, advice=FOLLOWS))
    elif missed := _rare_class_missed(result, scores):
        found.append(missed)
    ignored = result.options.get("ignore") or []
    ignored = [ignored] if isinstance(ignored, str) else ignored
    return found.replaced([*leaks(result.leaking_columns, ignored, interface), *found])


def findings_of_run(
    run: Run, options: dict[str, Any], interface: Interface, is_scored: bool = False
) -> Findings:
    """netling's own networks and rates are not in doubt, so only the user's get experiments.

    If the model `is_scored` on a test set, that tells better whether it beats the baseline.
    """
    chose_network = any(options.get(name) is not None for name in NETWORK_OPTIONS)
    chose_epochs = options.get("epochs") is not None
    doubted = ["diverged", "overfitting", "undertrained" if chose_epochs else None]
    # A forecast's networks are one member of a blend, and may well have nothing to add.
    forecasts = options.get("window") is not None or options.get("horizon") is not None
    probes = (chose_network or chose_epochs) and not forecasts
    every = run.diagnose(probes, seconds=max(run.seconds, _DIAGNOSIS_SECONDS))
    if forecasts:
        every = every.replaced(each for each in every if each.code in _TOO_FAST)
    found = [each for each in every.for_options(interface) if chose_network or each.code in doubted]
    guessing = [each for each in every if each.code == "no_better_than_baseline" and not is_scored]
    if guessing and all(each.code == "overfitting" for each in found):
        findings = Findings([replace(guessing[0], advice=NO_SIGNAL_ADVICE), *found])
    else:
        findings = Findings(found + [replace(each, advice=FOLLOWS) for each in guessing])
    subjects = {"overfitting": not forecasts}
    for subject in "the gradients", "jumps of the loss", PROBED:
        subjects[subject] = chose_network and not forecasts
    findings.checked = ("divergence", *(each for each in every.checked if subjects.get(each)))
    return findings


def leaks(columns: Sequence[str], ignored: Sequence[str], interface: Interface) -> list[Finding]:
    """For a table's `columns` that alone predict the target. The `ignored` ones stay out."""
    if not columns:
        return []
    named = list(map(printable, columns[:_MOST_NAMED]))
    evidence = " ".join(f"{name} alone gives the target away (target leakage)." for name in named)
    advice = Message(
        "If {which} is not known when you predict, leave it out with `ignore={names}`",
        which=" or ".join(named),
        names=named if len(named) > 1 else named[0],
    )
    fix = {"ignore": [*ignored, *columns]}
    return [Finding("leakage", evidence, worded(advice, interface), fix)]


def _rare_class_missed(result: Outcome, scores: Scores) -> Finding | None:
    """If the model tells other classes apart, a missed one is worth only a warning."""
    if scores.confusion is None or _has_clear_lead(result.head, scores):
        return None
    tested = {name: each for name, each in scores.details.items() if each["rows"] >= _FEWEST_ROWS}
    most = max(each["rows"] for each in scores.details.values())
    rare = [name for name, each in tested.items() if each["rows"] < most / 2]
    name = min(rare, key=lambda each: tested[each]["recall"], default=None)
    if name is None or tested[name]["recall"] > MISSED:
        return None
    rows = tested[name]["rows"]
    evidence = (
        f"Of the {rows:,} {scores.unit} of the class {printable(name)} in the test, it found "
        f"{round(tested[name]['recall'] * rows) or 'none'}."
    )
    if not result.is_table or scores.metric == "f1" or result.options.get("costs"):
        advice = f"Bring more {scores.unit} of that class, or inputs that tell it apart."
        return Finding("rare_class_missed", evidence, advice)
    advice = worded(FIND_MORE, result.interface)
    return Finding("rare_class_missed", evidence, advice, {"metric": "f1"})


def _has_clear_lead(head: Head, scores: Scores) -> bool | None:
    """A classifier has to lead in its decisions: to rank the rows well is not enough."""
    if scores.baseline is None:
        return None
    if not head.beats_baseline(scores):
        return False
    if scores.confusion is not None:
        recalls = [each["recall"] for each in scores.details.values() if each["rows"]]
        return decides_above_chance(recalls)
    if scores.metric == "r2":
        return 1 - scores.score < _CLEAR_LEAD**2 * (1 - scores.baseline)
    return head.task != REGRESSION or scores.score < _CLEAR_LEAD * scores.baseline


def _no_better_than_baseline(result: Outcome, scores: Scores) -> Finding | None:
    if scores.baseline is None or result.head.beats_baseline(scores):
        return None
    evidence = (
        f"On the held-out {scores.unit} the {metric_name(scores.metric)} is "
        f"{scores.formatted(scores.score)}, against {scores.formatted(scores.baseline)} for the "
        f"baseline ({scores.baseline_name})."
    )
    advice = _NO_PATTERN_ADVICE if result.is_forecast else NO_SIGNAL_ADVICE
    return Finding("no_better_than_baseline", evidence, advice)
