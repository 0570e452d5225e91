"""The report of a call of `fit`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from netling.core.dtypes import Array
from netling.data.arrays import Rows
from netling.diagnosis.case import Case
from netling.diagnosis.judging import Judge
from netling.diagnosis.reproduction import code_of_run
from netling.report import sections
from netling.report.answers import Answers, add_answers
from netling.report.blocks import Tile, Tiles, are_pictures
from netling.report.page import Page
from netling.text import counted, figure
from netling.training.model import Model
from netling.training.record import RunRecord
from netling.training.samples import copied

if TYPE_CHECKING:
    from netling.training.history import History

_MOST_ROWS, _MOST_ELEMENTS = 10_000, 2**24
_MOST_COLUMNS, _SHUFFLED_ROWS = 100, 1000


def report_of(run: History) -> Page:
    findings = run.diagnose()
    with np.errstate(all="ignore"):
        case = Case(run)
        page = sections.page_for("Training report", _subtitle(case), findings, _detail(case))
        if not run.epochs:
            page.verdict, page.tone = "Nothing was trained.", "warning"
        page.section("", Tiles(tiles) if (tiles := _tiles(case)) else None)
        sections.add_findings(page, findings)
        sections.add_learning(page, run)
        if case.record and case.model and case.judge and len(case.curve):
            _add_predictions(page, case, case.record, case.model, case.judge)
    if case.record is not None:
        text = "For the very same numbers, start with the nl.seed that the program used."
        sections.add_settings(page, code_of_run(case.record), text)
    return page


def _subtitle(case: Case) -> str:
    facts = [f"{counted(case.run.epochs, 'epoch')} in {case.run.seconds:.2g} s"]
    if case.model is not None:
        name = case.model.name or type(case.model).__name__
        size = f"{name} with {counted(case.model.count_params(), 'weight')}"
        facts = [size, counted(case.rows, "training row"), *facts]
    return " · ".join(facts)


def _detail(case: Case) -> str:
    if case.run.has_diverged or not len(case.curve):
        return "The model keeps its last finite weights." * case.run.has_diverged
    if not len(case.held_curve):
        return (
            "No rows were held out, so these figures may flatter the model. Pass "
            "validation_split=0.2 to fit() to see how it does on new rows."
        )
    text = f"On the validation rows, the loss is {figure(case.held_curve[case.kept])}."
    return text + f" A constant guess has {figure(case.held_baseline)}." * bool(case.judge)


def _tiles(case: Case) -> list[Tile]:
    history, tiles = case.run.history, []
    if not len(case.curve):
        return []
    for name in [name for name in history if not name.startswith("val_")][:4]:
        shown = "{:.1%}".format if "accuracy" in name else figure
        training = shown(history[name][case.kept])
        if held := history.get(f"val_{name}"):
            tiles.append(Tile(f"validation {name}", shown(held[case.kept]), f"training {training}"))
        else:
            tiles.append(Tile(f"training {name}", training))
    if best := sections.best_epoch(case.run):
        kept = ", and kept" * (case.run.kept_epoch is not None)
        tiles.append(Tile("best epoch", f"{best:,}", f"of {case.run.epochs:,}{kept}"))
    return tiles


def _add_predictions(page: Page, case: Case, record: RunRecord, model: Model, judge: Judge) -> None:
    examples = record.validation or record.training
    whole = examples.whole(model.columns)
    source = whole or examples.sample()
    if source is None or len(judge.shape) > 1 or not (judge.classifies or judge.measures):
        return
    if judge.is_binary and np.prod(judge.shape) > 1:  # a row may have several labels
        return
    most = max(min(_MOST_ROWS, _MOST_ELEMENTS // source.x[0].size), 1)
    positions = source.chosen[:: -(-len(source.chosen) // most)]
    rows = copied(source, positions)
    is_squashed = case.outputs is not None and bool(case.outputs.squashed)
    is_raw = judge.classifies and not is_squashed and getattr(judge.loss, "from_logits", False)

    def predict(x: Array) -> Array:
        outputs = model.predict(x).reshape(len(x), -1)
        outputs = judge.squashed(outputs).numpy() if is_raw else outputs
        return np.hstack([1 - outputs, outputs]) if judge.is_binary else outputs

    outputs, truth = predict(rows.x), judge.truth(rows).reshape(len(rows.x), -1)
    width = outputs.shape[1]
    if judge.classifies:
        truth = (truth[:, 0] > 0.5).astype(int) if judge.is_binary else truth.argmax(1)
    answers = Answers(
        truth,
        outputs,
        range(width) if judge.classifies else None,
        ["Predicted against actual"] if width == 1 else [f"output {n}" for n in range(width)],
        [f"row {place}" for place in positions] if whole else None,
        rows.x if are_pictures(rows.x) else None,
    )
    kind = "validation" if record.validation else "training"
    add_answers(page, answers, counted(len(truth), f"{kind} row"))
    is_table = rows.x.ndim == 2 and all(each.mixes for each in case.last.layers[:1])
    if is_table and 1 < rows.x.shape[1] <= _MOST_COLUMNS:
        sections.add_importance(page, _importance(model, rows), "the loss")


def _importance(model: Model, rows: Rows) -> list[tuple[str, float, str]]:
    """A small set is gone through several times, with other shuffles."""
    random = np.random.default_rng(0)
    x, y, weights, _ = copied(rows, np.resize(random.permutation(rows.chosen), _SHUFFLED_ROWS))
    order, before = random.permutation(len(x)), model.evaluate(x, y, sample_weight=weights)["loss"]
    names = model.columns or [f"column {place}" for place in range(x.shape[1])]
    bars = []
    for place, name in enumerate(names):
        shuffled = x.copy()
        shuffled[:, place] = x[order, place]
        rise = model.evaluate(shuffled, y, sample_weight=weights)["loss"] - before
        bars.append((name, rise, "+" * (rise >= 0) + figure(rise)))
    return sorted(bars, key=lambda bar: -bar[1]) if np.isfinite(before) else []
