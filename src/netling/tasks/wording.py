"""A result as text for a terminal."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import numpy as np

from netling.tables.features import USED_ROLES
from netling.tasks.predictor import Result
from netling.tasks.scoring import Scores
from netling.tasks.target import Target
from netling.text import amount, printable, table

if TYPE_CHECKING:
    from netling.diagnosis import Findings

_MOST_CLASSES_SHOWN, _MOST_COLUMNS_SHOWN = 12, 25
_NAMES = {"f1": "F1", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}


def describe(result: Result) -> str:
    """Details first, so that the score and what is wrong with it are last on the screen."""
    scores, target = result.scores, result.model.target
    parts = [_columns(result), "\n".join(map(printable, result.notes))]
    parts += [repr(result.trials)] if result.trials else []
    if scores is not None:
        parts += [_details(scores), "\n".join(giveaways(result.giveaways))]
        rows = scored_rows(result, scores)
        parts.append(f"On {rows}: {headline(scores, target)}\n{_other_metrics(scores, target)}")
    if result.run is not None:
        parts.append(describe_findings(result.findings, can_repair=result.trials is None))
    return "\n\n".join(filter(None, parts))


def describe_findings(findings: Findings, can_repair: bool) -> str:
    is_fixable = any(each.code != "no_better_than_baseline" for each in findings)
    return repr(findings) + "\nAdd --repair to try the fixes." * (can_repair and is_fixable)


def scored_rows(result: Result, scores: Scores) -> str:
    return f"{scores.rows:,} {'held-out ' * (result.run is not None)}{scores.unit}"


def metric_name(name: str) -> str:
    return _NAMES.get(name, name)


def rise(value: float, target: Target) -> str:
    """A column's importance."""
    return f"{value:+.1%}" if target.classes else "+" * (value >= 0) + metric_value(value)


def _columns(result: Result) -> str:
    """What was decided. Of a wide table, only the columns that matter most or are not used."""
    if not result.columns:
        return ""
    target, importance = result.model.target, result.importance
    task = "a quantity" if len(target.names) == 1 else f"{len(target.names)} quantities"
    if target.classes is not None:
        shown = ", ".join(map(str, target.classes[:6])) + ", ..." * (len(target.classes) > 6)
        task = f"one of {len(target.classes)} classes ({shown})"
    used = [each for each in result.columns if each.role in USED_ROLES]
    used.sort(key=lambda column: -importance.get(column.name, 0))
    unused = [each for each in result.columns if each.role not in USED_ROLES]
    measure = "RMSE" if target.classes is None else "errors"
    rows = [["column", f"{measure} if shuffled" * bool(importance), "role"]]
    for column in used[:_MOST_COLUMNS_SHOWN] + unused[:_MOST_COLUMNS_SHOWN]:
        value, effect = importance.get(column.name), "" if column in used else "not used"
        if value is not None:
            effect = rise(value, target)
        rows.append([column.name, effect, f"{column.role}: {column.reason}"])
    hidden = len(result.columns) + 1 - len(rows)
    return "\n".join(
        [
            printable(f"Predicting {', '.join(target.names)}: {task}."),
            table(rows, left=(0, 2)),
            *[f"... and {hidden:,} more columns; --json lists all."] * bool(hidden),
            "To overrule a choice: --task, --numbers, --categories, --dates, --ignore.",
        ]
    )


def giveaways(names: list[str]) -> list[str]:
    return [
        f"Warning: {printable(name)} alone gives the target away. If it is not known when you "
        f"predict, the score is too good: add --ignore {shlex.quote(printable(name))}"
        for name in names[:5]
    ]


def commonest(target: Target) -> str:
    """What the trivial baseline always answers."""
    if target.classes is None:
        return "the mean"
    return printable(target.classes[int(np.argmax(target.usual or 0))])


def headline(scores: Scores, target: Target) -> str:
    if target.classes is None:
        score, baseline = f"RMSE {metric_value(scores.score)}", metric_value(scores.baseline)
    else:
        score, baseline = f"accuracy {scores.score:.1%}", f"{scores.baseline or 0:.1%}"
    if scores.baseline is None:
        return score
    guess = scores.baseline_name or f"always {commonest(target)}"
    return f"{score} (baseline {baseline}: {guess})"


def _other_metrics(scores: Scores, target: Target) -> str:
    others = ", ".join(
        f"{metric_name(name)} {metric_value(value)}"
        for name, value in scores.metrics.items()
        if name != scores.metric and value is not None
    )
    if target.classes is None:
        return others
    is_binary = len(target.classes) == 2
    return others + (
        f" (for {printable(target.classes[1])})" if is_binary else " (means over classes)"
    )


def detail_rows(scores: Scores) -> list[list[str]]:
    """A header, and the scores of each class or target."""
    names = list(next(iter(scores.details.values())))
    rows = [["target" if scores.confusion is None else "class", *map(metric_name, names)]]
    return rows + [
        [name, *map(metric_value, each.values())] for name, each in scores.details.items()
    ]


def _details(scores: Scores) -> str:
    if len(scores.details) < 2:
        return ""
    rows = detail_rows(scores)
    if scores.confusion is None:
        return table(rows)
    if len(scores.confusion) > _MOST_CLASSES_SHOWN:
        worst = sorted((row for row in rows[1:] if row[1] != "0"), key=lambda row: float(row[4]))
        return "The classes that are hardest to get right:\n" + table([rows[0], *worst[:5]])
    guesses = [
        ["| guessed:", *scores.details],
        *(["|", *map(str, row)] for row in scores.confusion),
    ]
    return table(
        [[*row, *more] for row, more in zip(rows, guesses, strict=True)], left=(0, len(rows[0]))
    )


def metric_value(value: float | None) -> str:
    """Three decimals where scores usually lie, so that they line up."""
    if value is None:
        return "-"
    is_usual = not isinstance(value, int) and (0.1 <= abs(value) < 10 or not value)
    return f"{value:.3f}" if is_usual else amount(value)
