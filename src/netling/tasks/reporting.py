"""A result as a page."""

from pathlib import Path

from netling.report import Page, Series, TextTable, Tile, Tiles, line_chart, sections
from netling.report.answers import Answers, add_answers
from netling.report.blocks import are_pictures
from netling.run import Run
from netling.tables.features import USED_ROLES
from netling.tasks import wording
from netling.tasks.predictor import HeldOut, Result
from netling.tasks.reproduction import reproduction
from netling.tasks.scoring import Scores
from netling.tasks.target import Target
from netling.text import counted

_MOST_DETAILS, _MOST_COLUMNS = 26, 60
_MEANINGS = {"auc": "0.5 is chance", "mae": "the mean error", "r2": "1 is perfect"}


def report_of(result: Result) -> Page:
    scores, target, run = result.scores, result.model.target, result.run
    page = sections.page_for(_title(result), _subtitle(result), result.findings, _detail(result))
    if result.giveaways and not result.findings:
        page.verdict, page.tone = "The score may be too good to be true.", "warning"
    if run is None:
        page.verdict = "The model was scored."
    if scores is not None:
        page.section("", Tiles(_tiles(scores, target)))
    sections.add_findings(page, result.findings)
    page.section("Columns that give the target away", *wording.giveaways(result.giveaways))
    if result.trials is not None:
        sections.add_repair(page, result.trials)
    if scores is not None and result.held_out is not None:
        if course := result.held_out.course:
            lines = ("actual", course.truth), ("predicted", course.outputs)
            series = [Series(label, values, course.steps) for label, values in lines]
            page.section(
                "Over time", line_chart(course.title, series, f"steps from {course.start}")
            )
        rows = wording.scored_rows(result, scores)
        add_answers(page, _answers(result.held_out, target), rows, _details(scores))
    sections.add_importance(
        page,
        [(name, rise, wording.rise(rise, target)) for name, rise in result.importance.items()],
        "RMSE" if target.classes is None else "the share of wrong answers",
    )
    if run is not None and not result.run_was_dropped:
        sections.add_learning(page, run)
    page.section("The data", " ".join(result.notes), _columns(result))
    if run is not None:
        network = "The model is a ridge regression." if result.run_was_dropped else _settings(run)
        text = f"{network} The same seed gives the same model."
        sections.add_settings(page, reproduction(result.source, result.options), text)
    return page


def _settings(run: Run) -> str:
    if run.record is None or (optimizer := run.record.model.optimizer) is None:
        return ""
    rate = "a scheduled learning rate"
    if optimizer.schedule is None:
        rate = f"a learning rate of {optimizer.learning_rate:g}"
    return (
        f"A network of {counted(run.record.model.count_params(), 'weight')} was trained by "
        f"{type(optimizer).__name__} with {rate}, in batches of {run.record.options['batch_size']}."
    )


def _title(result: Result) -> str:
    names = result.model.target.names
    if result.columns or names[0] not in ("y", "y0"):
        return f"Predicting {', '.join(names[:4])}" + ", …" * (len(names) > 4)
    return f"A model of {Path(result.source).absolute().name}" if result.source else "A model"


def _subtitle(result: Result) -> str:
    target, facts = result.model.target, []
    if result.source and result.columns:
        facts.append(Path(result.source).name)
    facts.append("regression" if target.classes is None else f"{len(target.classes)} classes")
    if result.training_rows is not None:
        facts.append(counted(result.training_rows, "training row"))
    if result.run is not None and not result.run_was_dropped:
        facts.append(f"{counted(result.run.epochs, 'epoch')} in {result.run.seconds:.2g} s")
    return " · ".join(facts)


def _detail(result: Result) -> str:
    scores, target = result.scores, result.model.target
    if scores is None:
        return "No rows were held out, so there is no score."
    rows = f"{scores.rows:,} {scores.unit}" + " that it never saw" * (result.run is not None)
    guess = "Always answering the mean"
    if scores.baseline_name:
        guess = f"Taking {scores.baseline_name}"
    elif target.classes is not None:
        guess = f"Always answering “{wording.commonest(target)}”"
    if target.classes is None:
        text = (
            f"On {rows}, the model is typically off by {wording.metric_value(scores.score)} (RMSE)."
        )
        return text + f" {guess} is off by {wording.metric_value(scores.baseline)}." * bool(
            scores.baseline
        )
    text = f"The model is right on {scores.score:.1%} of {rows}."
    return text + f" {guess} is right on {scores.baseline or 0:.1%}." * bool(scores.baseline)


def _tiles(scores: Scores, target: Target) -> list[Tile]:
    shown = wording.metric_value if target.classes is None else "{:.1%}".format
    beside = "" if scores.baseline is None else f"baseline {shown(scores.baseline)}"
    tiles = [Tile(wording.metric_name(scores.metric), shown(scores.score), beside)]
    scope = "mean over classes"
    if target.classes is not None and len(target.classes) == 2:
        scope = f"for class {target.classes[1]}"
    for name, value in scores.metrics.items():
        if name != scores.metric and value is not None:
            note = _MEANINGS.get(name, scope * bool(target.classes))
            tiles.append(Tile(wording.metric_name(name), wording.metric_value(value), note))
    return tiles


def _answers(held: HeldOut, target: Target) -> Answers:
    pictures = held.pictures if held.pictures is not None and are_pictures(held.pictures) else None
    names = ["Predicted against actual"] if len(target.names) == 1 else target.names
    return Answers(*held[:2], target.classes, names, held.names, pictures, held.cells)


def _details(scores: Scores) -> TextTable | None:
    if not 1 < len(scores.details) <= _MOST_DETAILS:
        return None
    header, *rows = wording.detail_rows(scores)
    return TextTable(header, rows, title=f"By {header[0]}")


def _columns(result: Result) -> TextTable | None:
    rows = [
        [each.name, each.role if each.role in USED_ROLES else f"{each.role}, not used", each.reason]
        for each in result.columns[:_MOST_COLUMNS]
    ]
    if hidden := len(result.columns) - len(rows):
        rows.append([f"… and {hidden:,} more", "", ""])
    return TextTable(["column", "read as", "why"], rows, left=(0, 1, 2)) if rows else None
