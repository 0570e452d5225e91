"""A time series, loaded for training a forecast: fitted on the past, scored on what followed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from netling.core.dtypes import Array
from netling.data.series.frequency import DAY, WEEK, YEAR
from netling.data.series.series import SeriesColumns, TimeSeries, read_series, with_time_index
from netling.data.series.times import time_columns
from netling.data.tables.columns import infer_column
from netling.data.tables.reading import find_columns, no_target_named, read_table
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message
from netling.models.forecaster import choose_scaler, forecaster
from netling.models.task import TrainingTask, UntrainedModel
from netling.preprocessing.windows import (
    MOST_INPUTS,
    MOST_STEPS,
    SeriesPreprocessor,
    Windows,
    WindowScaler,
    seasons_of,
    training_windows,
)
from netling.tasks.column_types import other_columns
from netling.tasks.config import Config
from netling.tasks.forecast_predictor import Forecaster
from netling.tasks.heads.regression import Regression
from netling.tasks.pipeline import Preprocessing, Problem, Split, Subset
from netling.tasks.predictor import Predictor
from netling.tasks.result import Result
from netling.tasks.tables import tabular_model
from netling.training.sequential import Sequential

_SCALINGS = {
    "change": "the change from the last value",
    "growth": "the change from the last value, relative to the window's size",
    "level": "the distance from the mean",
}


class ForecastProblem(Problem):
    """Its rows are positions in the series, since a window needs the rows before it."""

    chosen: tuple[WindowScaler, float] | None = None  # the scaler and penalty, if they are settled
    _latest: tuple[WindowScaler, float]  # those of the latest fit
    corrects = True  # whether a network is tried on the linear part's residuals

    def __init__(self, data: Any, config: Config) -> None:
        table = read_table(with_time_index(data), config.reading)
        self.config, self.columns = config, _columns(table, config)
        self.series, notes = read_series(table, self.columns, None)
        self.notes, self.time_name = [*table.notes, *notes], self.columns.time_name
        self.head = Regression(names=[column.name for column in self.columns.targets])
        truth, times = self.series.values[:, : self.head.width], self.series.times
        self.rows = Subset(None, truth, np.arange(len(truth)), times=times)
        self.horizon = config.horizon or 1
        self.window = config.window or _usual_window(self.series, self.horizon)
        if max(self.window, self.horizon) * self.head.width > MOST_STEPS:
            raise InputError(
                Message("`window` and `horizon` may each cover {most:,} values, ", most=MOST_STEPS)
                + "over all targets. Choose fewer steps, or sum or average the rows by a longer "
                "period."
            )

    def hold_out(self) -> Split:
        split = super().hold_out()
        if split.test is None:
            return split
        first, last = self.series.frequency.as_text(np.sort(self._times(split.test))[[0, -1]])
        note = (
            f"The score is for the last {len(split.test):,} of {len(self.rows):,} rows, {first} to "
            f"{last}, by a model of the rows before."
        )
        return split._replace(notes=[note])

    def _times(self, rows: Subset) -> Array:
        return np.asarray(self.series.times[rows.positions])

    def preprocess(self, training: Subset) -> SeriesPreprocessing:
        part = self.series.take(training.positions)
        windows = training_windows(part, self.head.width, self.window, self.horizon)
        scaler, penalty = self.chosen or choose_scaler(windows, seasons_of(part))
        columns = self.columns if scaler.input_means else replace(self.columns, inputs=[])
        preprocessor = SeriesPreprocessor(columns, part.frequency, scaler, float(part.times.max()))
        return SeriesPreprocessing(self, preprocessor, self.head, windows, penalty)

    def choose_model(self, task: TrainingTask, preprocessing: Preprocessing) -> UntrainedModel:
        assert isinstance(preprocessing, SeriesPreprocessing)
        self._latest = preprocessing.preprocessor.scaler, preprocessing.penalty
        corrector = partial(tabular_model, self.config, cardinalities=[]) if self.corrects else None
        return forecaster(task, preprocessing.penalty, corrector, bool(self.config.network_options))

    def score(self, predictor: Predictor, test: Subset, outputs: Array | None = None) -> Result:
        assert isinstance(predictor, Forecaster)
        times = self._times(test)
        so_far = self.series.take(np.flatnonzero(self.series.times <= times.max()))
        return predictor.backtest(so_far, times.min())

    def for_all_rows(self, scored: Result) -> Self:
        """With the choices that were scored, and without the epochs that only overfit."""
        epochs = self.config.hyperparameters.epochs
        if scored.run and (losses := scored.run.history.get("val_loss")):
            epochs = min(3 * (int(np.argmin(losses)) + 1), len(losses))
        whole = self.with_options(epochs=epochs)
        whole.chosen, whole.corrects = self._latest, not _is_linear(scored.model)
        return whole

    def explain(self, result: Result, split: Split, scored: Predictor) -> None:
        columns, scaler = self.columns, result.model.scaler
        time = " and ".join(column.name for column in columns.time)
        step = f"A step of {time} is {self.series.frequency}." if time else "Each row is a step."
        each = "".join(f" for each {column.name}" for column in columns.group)
        inputs, seen = ", ".join(column.name for column in columns.inputs), [_SCALINGS[scaler.kind]]
        if scaler.seasons:
            seen.append("the calendar")
        if scaler.input_means:
            seen.append(f"the past of {inputs}")
        notes = [
            f"Forecasting {', '.join(self.head.names)}{each}, {self.horizon} ahead from "
            f"{self.window} steps. {step}",
            f"The model sees {'; '.join(seen)}.",
        ]
        if inputs and not scaler.input_means:
            notes.append(f"The past of {inputs} did not help, and is not used.")
        result.is_linear = _is_linear(result.model)
        if result.is_linear:
            notes.append("Hidden layers found nothing more, so the model is its linear part alone.")
        result.notes[:0] = notes


@dataclass
class SeriesPreprocessing(Preprocessing):
    problem: ForecastProblem
    windows: Windows
    penalty: float

    def encode(self, rows: Subset) -> tuple[Array, Array]:
        """Those of the training rows, which are the only ones that a forecast encodes."""
        scaler, (past, times, truth) = self.preprocessor.scaler, self.windows
        return scaler.rows(past, times), scaler.scaled(past, truth)

    def predictor(self, network: Sequential) -> Forecaster:
        checksum = self.preprocessor.checksum(self.problem.series)
        return Forecaster(self.preprocessor, network, self.head, checksum)


def _is_linear(predictor: Any) -> bool:
    return not predictor.network.layers[0].correction


def _columns(table: RawTable, config: Config) -> SeriesColumns:
    names = find_columns(table, config.target)
    if not names:
        raise no_target_named(table)
    try:
        targets = [infer_column(table, name, role="number") for name in names]
    except InputError as error:
        problem = Message("A forecast needs numbers as its target. {error}", error=error)
        raise InputError(problem) from None
    time = time_columns(table, names, config.time, config.ignore, config.group)
    groups = find_columns(table, config.group)
    if len(groups) > 1:
        too_many = "`group` takes one column, but got {groups}. Join them into one."
        raise InputError(Message(too_many, groups=groups))
    group = [infer_column(table, name, role="category") for name in groups]
    taken = [each.name for each in targets + time + group]
    others = other_columns(table, config, taken)
    inputs = [each for each in others if each.role == "number"]
    return SeriesColumns(table.names, targets, inputs[:MOST_INPUTS], time, group)


def _usual_window(series: TimeSeries, horizon: int) -> int:
    """Two of the shortest cycle that the steps resolve, as far as the series' length allows."""
    step = series.frequency.seconds
    cycle = next((each / step for each in (DAY, WEEK, YEAR) if step and 2 * step <= each), 0)
    wanted = min(max(round(2 * cycle), 2 * horizon, 24), 400)
    return max(min(wanted, int(series.steps_before.max() + 1) // 5), 1)
