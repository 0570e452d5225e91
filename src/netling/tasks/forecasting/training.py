"""Training a forecast: decide, split by time, fit on the past, score on what followed."""

from dataclasses import replace
from typing import Any

import numpy as np

from netling.data.series.series import Layout, Series, read_series, with_time_index
from netling.data.series.steps import DAY, WEEK, YEAR
from netling.data.series.times import time_columns
from netling.data.tables.columns import infer_column
from netling.data.tables.reading import RawTable, ReadOptions, read_table
from netling.errors import InputError, Interrupted
from netling.tables import holdout
from netling.tasks import roles
from netling.tasks.forecasting import fitting
from netling.tasks.forecasting.forecaster import Forecaster
from netling.tasks.forecasting.windows import MOST_INPUTS, MOST_STEPS, seasons_of
from netling.tasks.predictor import Result
from netling.tasks.settings import Settings

_VIEWS = {
    "change": "the change from the last value",
    "growth": "the change from the last value, relative to the window's size",
    "level": "the distance from the mean",
}


def train_forecast(data: Any, settings: Settings, options: ReadOptions) -> Result:
    table = read_table(with_time_index(data), options)
    layout = _layout(table, settings)
    series, notes = read_series(table, layout, None)
    horizon = settings.horizon or 1
    window = settings.window or _usual_window(series, horizon)
    if max(window, horizon) * len(layout.targets) > MOST_STEPS:
        raise InputError(
            f"--window and --horizon may each cover {MOST_STEPS:,} values, over all targets. "
            "Choose fewer steps, or sum or average the rows by a longer period."
        )

    def fit(
        part: Series, earlier: fitting.Learnt | None = None
    ) -> tuple[Forecaster, fitting.Learnt]:
        def forecaster(learnt: fitting.Learnt) -> Forecaster:
            used = layout if learnt.view.input_means else replace(layout, inputs=[])
            model = Forecaster(learnt.network, used, part.step, learnt.view, part.times.max())
            model.remember_training_data(series.values[:, 0])
            return model

        examples = fitting.examples_of(part, len(layout.targets), window, horizon)
        try:
            if earlier is None:
                learnt = fitting.fit(examples, seasons_of(part), settings)
            else:
                learnt = fitting.fit_again(examples, earlier, settings)
        except Interrupted as stop:
            raise Interrupted(forecaster(stop.model)) from None
        return forecaster(learnt), learnt

    if settings.rehearsal:
        if settings.test_share != 0:
            series = series.take(_split(series, layout, settings.test_share).training)
        kept, held, _ = _split(series, layout, None)
        model, learnt = fit(series.take(kept))
        return replace(model.scored(series, series.times[held].min()), run=learnt.run)
    if settings.test_share == 0:
        model, learnt = fit(series)
        result = Result(model, None, run=learnt.run)
    else:
        kept, held, _ = _split(series, layout, settings.test_share)
        model, learnt = fit(series.take(kept))  # nothing of it has seen a later row
        result = replace(model.scored(series, series.times[held].min()), run=learnt.run)
        first, last = series.step.spelled(np.sort(series.times[held])[[0, -1]])
        notes.append(
            f"The score is for the last {len(held):,} of {len(series.times):,} rows, {first} to "
            f"{last}, by a model of the rows before. The saved model was then trained on all rows."
        )
        try:
            result.model, learnt = fit(series, learnt)
        except KeyboardInterrupt:
            raise Interrupted(model) from None  # the finished model is the better one
    result.training_rows, result.run_was_dropped = len(series.times), learnt.is_linear
    result.notes = [*table.notes, *_decisions(layout, series, learnt), *notes]
    return result


def _split(series: Series, layout: Layout, share: float | None) -> holdout.Holdout:
    return holdout.by_time(layout.time_name, series.times, share or 0.2)


def _layout(table: RawTable, settings: Settings) -> Layout:
    names = roles.find_columns(table, settings.target)
    if not names:
        shown = ", ".join(table.names[:30])
        raise InputError(f"Which column is to be forecast? Pass --target with one of: {shown}")
    try:
        targets = [infer_column(table, name, role="number") for name in names]
    except InputError as error:
        raise InputError(f"A forecast needs numbers as its target. {error}") from None
    time = time_columns(table, settings, names)
    groups = roles.find_columns(table, settings.group)
    if len(groups) > 1:
        raise InputError(f"--group takes one column, but got {groups}. Join them into one.")
    group = [infer_column(table, name, role="category") for name in groups]
    taken = [each.name for each in targets + time + group]
    others = roles.other_columns(table, settings, taken)
    inputs = [each for each in others if each.role == "number"]
    return Layout(table.names, targets, inputs[:MOST_INPUTS], time, group)


def _usual_window(series: Series, horizon: int) -> int:
    """Two of the shortest cycle that the steps resolve, as far as the series' length allows."""
    step = series.step.seconds
    cycle = next((each / step for each in (DAY, WEEK, YEAR) if step and 2 * step <= each), 0)
    wanted = min(max(round(2 * cycle), 2 * horizon, 24), 400)
    return max(min(wanted, int(series.steps_before.max() + 1) // 5), 1)


def _decisions(layout: Layout, series: Series, learnt: fitting.Learnt) -> list[str]:
    view, names = learnt.view, ", ".join(each.name for each in layout.targets)
    by = " and ".join(each.name for each in layout.time)
    steps = f"A step of {by} is {series.step}." if by else "Each row is a step."
    each = "".join(f" for each {column.name}" for column in layout.group)
    inputs = [column.name for column in layout.inputs]
    seen = [_VIEWS[view.kind], *["the calendar"] * bool(view.seasons)]
    seen += [f"the past of {', '.join(inputs)}"] * bool(view.input_means)
    notes = [
        f"Forecasting {names}{each}, {view.horizon} ahead from {view.window} steps. {steps}",
        f"The model sees {'; '.join(seen)}.",
    ]
    if inputs and not view.input_means:
        notes.append(f"The past of {', '.join(inputs)} did not help, and is not used.")
    if learnt.is_linear:
        notes.append("Hidden layers found nothing more, so the model is its linear part alone.")
    return notes
