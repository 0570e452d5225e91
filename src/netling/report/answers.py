"""A model's predictions beside the truth, and its worst mistakes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.report.blocks import Block, Matrix, Pictures, TextTable
from netling.report.charts import scatter_chart
from netling.report.page import Page
from netling.text import amount, counted

_MOST_CHARTS, _MOST_CLASSES, _CONFUSIONS = 4, 26, 15
_MISTAKES, _PICTURES = 8, 12
_ORANGE = np.array([1, 0.45, 0])


class Answers(NamedTuple):
    """Labels and a probability for each class, or for a regression a column for each target."""

    truth: Array
    outputs: Array
    classes: Sequence[object] | None
    targets: Sequence[str]
    names: Sequence[str] | None = None  # by which the user finds each row
    pictures: Array | None = None
    cells: Mapping[str, Sequence[object]] | None = None  # some of the rows' inputs, by column
    output: str = ""  # its name, if the model has several
    decisions: Array | None = None  # if the class with the highest probability need not win
    heat_maps: Callable[[Array], Array] | None = None  # of these rows' pictures, from 0 to 1

    @property
    def guesses(self) -> Array:
        return np.asarray(self.outputs.argmax(1)) if self.decisions is None else self.decisions


def add_answers(
    page: Page, answers: Answers, rows: str, *more: TextTable | None, heading: str | None = None
) -> None:
    """`rows` says which these are, as in "179 held-out rows"."""
    if not len(answers.truth) or not np.isfinite(answers.outputs).all():
        return
    heading = heading or f"Predictions{_of_output(answers)} for {rows}"
    if answers.classes is None:
        charts = [
            scatter_chart(name, answers.truth[:, place], answers.outputs[:, place])
            for place, name in enumerate(answers.targets[:_MOST_CHARTS])
        ]
        text = "Each dot is one prediction. The closer to the dashed line, the better."
        is_alone = len(charts) == 1 and not any(more)
        sizes = _error_sizes(answers.outputs - answers.truth) if is_alone else None
        page.section(heading, text, *charts, sizes, *more)
    else:
        page.section(heading, _confusion(answers, answers.classes), *more)
    _add_mistakes(page, answers)


def _of_output(answers: Answers) -> str:
    return f" of {answers.output!r}" if answers.output else ""


def _confusion(answers: Answers, classes: Sequence[object]) -> Matrix | TextTable:
    known, count = answers.truth >= 0, len(classes)
    pairs = answers.truth[known].astype(np.int64) * count + answers.guesses[known]
    if count <= _MOST_CLASSES:
        counts = np.bincount(pairs, minlength=count**2).reshape(count, count)
        return Matrix(classes, counts.tolist(), "Confusion matrix")
    wrong, counts = np.unique(pairs[pairs // count != pairs % count], return_counts=True)
    rows = [
        [classes[wrong[place] // count], classes[wrong[place] % count], f"{counts[place]:,}"]
        for place in np.argsort(-counts, kind="stable")[:_CONFUSIONS]
    ]
    return TextTable(
        ["actual", "predicted", "times"], rows, (0, 1), title="The commonest confusions"
    )


def _error_sizes(errors: Array) -> TextTable:
    shares = 50, 80, 95, 100
    sizes = np.percentile(np.abs(errors), shares)
    rows = [[f"{share}%", amount(size)] for share, size in zip(shares, sizes, strict=True)]
    return TextTable(
        ["share of predictions", "off by at most"], rows, title="How large the errors are"
    )


class _Mistakes(NamedTuple):
    """Positions, the worst first, and what to say of each under `header`."""

    positions: Array
    header: list[str]
    facts: Callable[[int], list[str]]


def _of_classes(answers: Answers, classes: Sequence[object]) -> _Mistakes:
    truth, guesses = answers.truth, answers.guesses
    chances = answers.outputs[np.arange(len(truth)), guesses]
    wrong = np.flatnonzero((guesses != truth) & (truth >= 0))
    return _Mistakes(
        wrong[np.argsort(-chances[wrong], kind="stable")],
        ["actual", "predicted", "confidence"],
        lambda at: [str(classes[truth[at]]), str(classes[guesses[at]]), f"{chances[at]:.0%}"],
    )


def _of_regression(truth: Array, outputs: Array, targets: Sequence[str]) -> _Mistakes:
    errors = outputs.astype(FLOAT64) - truth
    scaled = np.abs(errors) / np.where(truth.std(0) > 0, truth.std(0), 1)

    def facts(row: int) -> list[str]:
        at = row, int(scaled[row].argmax())
        error = f"+{amount(errors[at])}" if errors[at] > 0 else amount(errors[at])
        return [amount(truth[at]), amount(outputs[at]), error, targets[at[1]]][: len(header)]

    header = ["actual", "predicted", "error"]
    if len(targets) > 1:
        header.append("of")
    return _Mistakes(np.argsort(-scaled.max(1), kind="stable"), header, facts)


def _add_mistakes(page: Page, answers: Answers) -> None:
    truth, outputs, classes, targets, names, pictures, cells, *_ = answers
    if classes is None:
        worst, header, facts = _of_regression(truth, outputs, targets)
        text = "The largest errors."
    else:
        worst, header, facts = _of_classes(answers, classes)
        mistakes = counted(int(np.count_nonzero(answers.guesses != truth)), "mistake")
        text = f"It made {mistakes}. Those that it was surest of come first."
    if not len(worst):
        return

    def name(row: int) -> list[str]:
        return [] if names is None else [str(names[row])]

    def caption(row: int) -> list[str]:
        actual, guess, more, *_ = facts(row)
        return [f"actual {actual}", f"predicted {guess} ({more})", *name(row)]

    if pictures is not None:
        worst = worst[:_PICTURES]
        block: Block = Pictures(pictures[worst], list(map(caption, worst.tolist())))
    else:
        rows: dict[tuple[str, ...], list[str]] = {}  # copies of a row are shown once
        for row in worst[: 10 * _MISTAKES].tolist():
            shown = *facts(row), *(_cell(column[row]) for column in (cells or {}).values())
            rows.setdefault(shown if cells else (str(row),), [*name(row), *shown])
        header = [*([] if names is None else ["where"]), *header, *(cells or ())]
        block = TextTable(header, list(rows.values())[:_MISTAKES])
    heading = f"The worst mistakes{_of_output(answers)}"
    page.section(heading, f"{text} Some may be errors in the data.", block)
    if pictures is not None and answers.heat_maps is not None:
        grey = np.asarray(pictures[worst], FLOAT64).mean(-1, keepdims=True)
        heat = 0.7 * answers.heat_maps(worst)[..., None]
        lit = (1 - heat) * (grey - grey.min()) / (np.ptp(grey) or 1) + heat * _ORANGE
        page.section(
            "Where the model looked",
            "The same mistakes as class activation maps: what is orange spoke for the predicted "
            "class. If that is mostly the background or a label, the model may have learnt a "
            "shortcut, and needs examples without it.",
            Pictures(lit, [caption(row)[1:2] for row in worst.tolist()]),
        )


def _cell(value: object) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return text.removesuffix(" 00:00:00") if len(text) <= 40 else text[:39] + "…"
