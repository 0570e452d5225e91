"""An evaluation as a page."""

from pathlib import Path

import numpy as np

from netling.core.dtypes import Array
from netling.data.series.frequency import DAY
from netling.images.heat_maps import heat_maps
from netling.images.layers import ChannelsLast
from netling.preprocessing.columns import ENCODERS
from netling.report import Page, Series, TextTable, Tile, Tiles, line_chart, sections
from netling.report.answers import Answers, add_answers
from netling.report.blocks import Bars, Block, are_pictures
from netling.report.charts import forecast_chart
from netling.run import Run
from netling.tasks import next_steps, summary
from netling.tasks.config import REGRESSION
from netling.tasks.evaluation import Dependence, Evaluation, HeldOut
from netling.tasks.heads.base import Head, Scores
from netling.tasks.heads.classification import Classification
from netling.tasks.heads.metrics import format_metric, metric_name, wording
from netling.tasks.heads.multilabel import MultiLabel
from netling.text import counted

_MOST_DETAILS, _MOST_COLUMNS, _MOST_LINES = 26, 60, 4


def report_of(result: Evaluation) -> Page:
    scores, head, run = result.scores, result.head, result.run
    page = sections.page_for(_title(result), _subtitle(result), result.findings, _detail(result))
    if scores is not None:
        page.section("", Tiles(_tiles(scores, head)))
    sections.add_findings(page, result.findings)
    page.section("Rare classes", summary.missed_class_warning(result))
    if result.trials is not None:
        sections.add_repair(page, result.trials)
    page.section("Over time", *(forecast_chart(*each) for each in result.charts))
    if scores is not None and result.held_out is not None:
        rows = summary.scored_rows(result, scores)
        if isinstance(head, MultiLabel):
            page.section(f"Predictions for {rows}", _details(result, scores))
        else:
            answers = _with_heat_maps(_answers(result.held_out, head), result)
            heading = f"The backtest: {rows} beside what came true" if result.is_forecast else None
            add_answers(page, answers, rows, _details(result, scores), heading=heading)
    effects = summary.format_importance(result.importance)
    sections.add_importance(
        page,
        [(name, rise, effects[name]) for name, rise in result.importance.items()],
        f"the {metric_name(head.error_metric)}",
    )
    _add_dependence(page, result.dependence, head)
    if run is not None and not result.blend:
        sections.add_learning(page, run, run.layers)
    page.section("The data", *result.worded_notes, _columns(result))
    if run is not None:
        network = summary.describe_blend(result.blend) or _settings(run, result)
        text = f"{network} The same seed gives the same model on the same machine."
        sections.add_settings(
            page, result.interface.train_call(result.source, result.options), text
        )
    sections.add_next_steps(page, *next_steps.usage(result), next_steps.best_change(result))
    return page


def _add_dependence(page: Page, dependence: list[Dependence], head: Head) -> None:
    if not dependence:
        return
    names = [str(each) for each in head.classes or head.names]
    movement = np.sum([np.ptp(each.outputs, axis=0) for each in dependence], 0)
    shown, what = sorted(np.argsort(-movement)[:_MOST_LINES].tolist()), "probability"
    if isinstance(head, Classification) and head.width == 2:
        shown, what = [head.positive], f"probability of {names[head.positive]}"
    elif head.task == REGRESSION:
        shown, what = [0], names[0]  # further targets have other units
    every = np.concatenate([each.outputs[:, shown] for each in dependence])
    blocks = [
        _dependence(each, {names[n]: each.outputs[:, n] for n in shown}, what, every)
        for each in sorted(dependence, key=lambda each: each.column.role == "category")
    ]
    text = (
        f"Partial dependence: the mean predicted {what} if all rows had the same value in one "
        "column. It shows what the model has learnt, which need not be cause and effect."
    )
    page.section("How the columns act", text, *blocks)


def _dependence(found: Dependence, lines: dict[str, Array], what: str, every: Array) -> Block:
    """`every` holds the values of all charts, which share their scale."""
    name, values = found.column.name, np.array(found.values)
    if found.column.role != "category":
        across = name
        if found.column.role == "date":
            across = f"days from {np.datetime64(int(values[0] // DAY), 'D')}"
            values = values / DAY - values[0] // DAY
        series = [Series(label if len(lines) > 1 else "", y, values) for label, y in lines.items()]
        return line_chart(name, series, across, what, also=every)
    if len(lines) > 1:
        cells = zip(
            found.values, *(map(format_metric, each) for each in lines.values()), strict=True
        )
        return TextTable(["", *lines], list(cells), title=name)
    (means,), lowest = lines.values(), min(every.min(), 0)
    bars = zip(found.values, (means - lowest).tolist(), map(format_metric, means), strict=True)
    return Bars(sorted(bars, key=lambda bar: -bar[1]), name)


def _settings(run: Run, result: Evaluation) -> str:
    if run.record is None or (optimizer := run.record.model.optimizer) is None:
        return ""
    rate = "a scheduled learning rate"
    if optimizer.schedule is None:
        rate = f"a learning rate of {optimizer.learning_rate:g}"
    weights = counted(run.record.model.count_params(), "weight")
    trained = f"A network of {weights} was"
    if result.options.get("pretrained"):
        trained = f"On top of the frozen pretrained layers, a network of {weights} was"
    batches = f"batches of {run.record.options['batch_size']}"
    return f"{trained} trained by {type(optimizer).__name__} with {rate}, in {batches}."


def _title(result: Evaluation) -> str:
    names = result.head.names
    if result.columns or result.is_forecast or names[0] not in ("y", "y0"):
        verb = "Forecasting" if result.is_forecast else "Predicting"
        return f"{verb} {', '.join(names[:4])}" + (", …" if len(names) > 4 else "")
    return f"A model of {Path(result.source).absolute().name}" if result.source else "A model"


def _subtitle(result: Evaluation) -> str:
    head, facts = result.head, []
    if result.source and (result.columns or result.is_forecast):
        facts.append(Path(result.source).name)
    if result.is_forecast:
        facts.append(f"{counted(result.model.blend.settings.horizon, 'step')} ahead")
    else:
        facts.append(
            f"{head.width} classes" if isinstance(head, Classification) else head.describe()
        )
    if result.training_rows is not None:
        unit = "image" if result.scores and result.scores.unit == "images" else "row"
        rows = counted(result.training_rows, unit)
        facts.append(f"trained on all {rows}" if result.saw_test_rows else f"trained on {rows}")
    if result.run is not None and not result.blend:
        facts.append(f"{counted(result.run.epochs, 'epoch')} in {result.run.seconds:.2g} s")
    return " · ".join(facts)


def _detail(result: Evaluation) -> str:
    if (scores := result.scores) is None:
        return "No rows were held out, so there is no score."
    sentences = [
        f"On {summary.scored_rows(result, scores)}, the model {_achieves(scores, scores.score)}."
    ]
    if scores.baseline is not None:
        baseline = _achieves(scores, scores.baseline)
        sentences.append(f"The baseline ({scores.baseline_name}) {baseline}.")
    if result.held_out is not None and result.held_out.weights is not None:
        sentences.append("Each row counts by its weight.")
    sentences.append(summary.typical_error(result))
    if result.saw_test_rows:
        sentences.append("That test was made before the final model learnt from those rows too.")
    return " ".join(filter(None, sentences))


def _achieves(scores: Scores, value: float) -> str:
    if scores.metric == "accuracy":
        return f"is right on {scores.formatted(value)}"
    if scores.metric in ("mae", "mape"):
        return f"is off by {scores.formatted(value)} on average ({metric_name(scores.metric)})"
    return f"scores {scores.formatted(value)} ({metric_name(scores.metric)})"


def _tiles(scores: Scores, head: Head) -> list[Tile]:
    beside = "" if scores.baseline is None else f"baseline {scores.formatted(scores.baseline)}"
    if scores.spread is not None:
        beside = f"± {scores.formatted(scores.spread)} between folds; {beside}"
    tiles = [Tile(metric_name(scores.metric), scores.formatted(scores.score), beside)]
    for name, value in scores.metrics.items():
        if name != scores.metric and value is not None:
            meaning = wording(name).meaning or head.scope_of(name)
            tiles.append(Tile(metric_name(name), format_metric(value), meaning))
    return tiles


def _answers(held: HeldOut, head: Head) -> Answers:
    images = held.images if held.images is not None and are_pictures(held.images) else None
    names = ["Predicted against actual"] if len(head.names) == 1 else head.names
    answers = Answers(held.truth, held.outputs, head.classes, names, held.names, images, held.cells)
    return answers._replace(decisions=held.decisions)


def _with_heat_maps(answers: Answers, result: Evaluation) -> Answers:
    """For the classifiers that netling builds with convolutions or from a pretrained network."""
    if (pictures := answers.pictures) is None or answers.classes is None:
        return answers
    layers = getattr(result.model.network, "layers", [])
    if not layers or not isinstance(layers[0], ChannelsLast):
        return answers

    return answers._replace(
        heat_maps=lambda at: heat_maps(layers, pictures[at], answers.guesses[at])
    )


def _details(result: Evaluation, scores: Scores) -> TextTable | None:
    if not 1 < len(scores.details) <= _MOST_DETAILS:
        return None
    header, *rows = summary.detail_rows(scores)
    is_by_step = result.is_forecast and result.head.width == 1
    return TextTable(header, rows, title="By step ahead" if is_by_step else f"By {header[0]}")


def _columns(result: Evaluation) -> TextTable | None:
    rows = [
        [each.name, each.role if each.role in ENCODERS else f"{each.role}, not used", each.reason]
        for each in result.columns[:_MOST_COLUMNS]
    ]
    if hidden := len(result.columns) - len(rows):
        rows.append([f"… and {hidden:,} more", "", ""])
    return TextTable(["column", "read as", "why"], rows, left=(0, 1, 2)) if rows else None
