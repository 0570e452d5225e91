"""The predictor that continues a time series."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from netling.core.dtypes import FLOAT32, FLOAT64, Array, Shape
from netling.core.tensor import Tensor
from netling.data.series.series import TimeSeries, read_series, with_time_index
from netling.data.tables.reading import read_like_training
from netling.errors import InputError
from netling.options import ReadOptions
from netling.preprocessing import windows
from netling.preprocessing.windows import SeriesPreprocessor
from netling.tasks.evaluation import Backtest, HeldOut
from netling.tasks.predictor import Predictions, Predictor
from netling.tasks.result import Result
from netling.training.prediction import infer

if TYPE_CHECKING:
    from netling.backends.onnx import Builder

_STEPS_SHOWN, _STEPS_DRAWN = 8, 200


class Forecaster(Predictor):
    """Takes a file or a frame with the latest rows of a series, and tells the next steps."""

    kind, preprocessor_type = "forecast", SeriesPreprocessor

    def __init__(self, preprocessor: SeriesPreprocessor, *others: Any) -> None:
        super().__init__(preprocessor, *others)
        self.columns, self.frequency = preprocessor.columns, preprocessor.frequency
        self.scaler = preprocessor.scaler

    def _takes(self, row_shape: Any) -> bool:
        targets = [column.name for column in self.columns.targets]
        if not (self.preprocessor.is_valid and targets == self.head.names):
            return False
        past = np.ones((1, self.scaler.window, len(targets) + len(self.columns.inputs)))
        with np.errstate(all="ignore"):
            return bool(row_shape == self.scaler.rows(past, np.zeros(1)).shape[1:])

    def _gives(self, outputs: int) -> bool:
        steps, rest = divmod(outputs, self.scaler.horizon)
        return self.head.classes is None and not rest and self.head.suits(steps)

    def forecast(self, data: Any, **options: Any) -> dict[str, Array]:
        """The columns that `netling predict` writes: the next times, and their predictions."""
        return self.tabulate(data, ReadOptions(**options))[0]

    def _run(self, data: Any, options: ReadOptions) -> Predictions:
        series, notes = self._read(data, options)
        return Predictions(self._continue(series, self._ends(series)[0]), notes)

    def tabulate(self, data: Any, options: ReadOptions) -> tuple[dict[str, Any], list[str]]:
        series, notes = self._read(data, options)
        (ends, left_out), horizon = self._ends(series), self.scaler.horizon
        starts = np.searchsorted(series.group_numbers, series.group_numbers[ends])
        times = [
            self.frequency.next_times(series.times[start : end + 1], horizon)
            for start, end in zip(starts, ends, strict=True)
        ]
        names = np.repeat(np.array(series.groups)[series.group_numbers[ends]], horizon)
        columns = {each.name: names for each in self.columns.group}
        columns[self.columns.time_name] = self.frequency.as_values(np.concatenate(times))
        return columns | self.head.columns(self._continue(series, ends)), notes + left_out

    def evaluate(self, data: Any, **options: Any) -> Result:
        """Forecast from every step that has a window before it, and score what came true."""
        series, notes = self._read(data, ReadOptions(**options))
        result = self.backtest(series, -np.inf)
        first = series.times[series.steps_before >= self.scaler.window].min()
        if self.columns.time and first <= self.preprocessor.trained_until:
            until = self.frequency.as_text(np.array([self.preprocessor.trained_until]))[0]
            notes.append(
                f"The model was trained on the time up to {until}, and this data starts before "
                "that. If it is the same series, this score flatters the model."
            )
        elif not self.columns.time:
            notes += self._note_if_trained_on(series)
        return replace(result, notes=notes)

    def backtest(self, series: TimeSeries, start: float) -> Result:
        """The score of all forecasts for the time from `start` on, each from the true past."""
        scaler, targets = self.scaler, len(self.head.names)
        reaches = (series.times[1:] >= start) & (np.diff(series.positions) <= scaler.horizon)
        origins = np.flatnonzero(reaches & (series.steps_before[:-1] >= scaler.window - 1))
        if not len(origins):
            raise InputError(
                f"There is nothing to score: that takes a window of {scaler.window} steps, and a "
                "row after it. Bring a longer series."
            )
        origins = windows.sample(origins, series, scaler.window, scaler.horizon)
        rows, is_known = windows.future(series, origins, scaler.horizon)
        truth, outputs = (
            series.values[rows[is_known], :targets],
            self._forecasts_from(series, origins),
        )
        outputs, (which, ahead) = outputs[is_known], is_known.nonzero()
        last = series.values[origins[which], :targets]
        scores = self.head.score(truth, outputs)
        scores.baseline = self.head.error(truth, last)
        scores.baseline_name, scores.unit = "the last value", "forecasts"
        if targets == 1:  # then the details are by step ahead instead of by target
            shown = np.intersect1d(np.linspace(0, scaler.horizon - 1, _STEPS_SHOWN).round(), ahead)
            scores.details = {
                f"{self.head.names[0]} +{step + 1}": self.head.score(truth[at], outputs[at]).metrics
                | {"baseline": self.head.error(truth[at], last[at])}
                for step, at in ((int(step), ahead == step) for step in shown)
            }
        dates = self.frequency.as_text(series.times[rows[is_known]])
        groups = np.array([name and f"{name}, " for name in series.groups])
        steps = np.array([f" (+{step + 1})" for step in range(scaler.horizon)])
        names = groups[series.group_numbers[origins[which]]] + dates + steps[ahead]
        chart = self._chart(series, rows[is_known], ahead, outputs)
        return Result(self, scores, held_out=HeldOut(truth, outputs, names=names, backtest=chart))

    def _chart(self, series: TimeSeries, rows: Array, ahead: Array, outputs: Array) -> Backtest:
        """The first target's latest forecasts from furthest away, of one group."""
        group = series.group_numbers[rows[ahead.argmax()]]
        drawn = np.flatnonzero((ahead == ahead.max()) & (series.group_numbers[rows] == group))
        drawn = drawn[np.argsort(rows[drawn])][-_STEPS_DRAWN:]
        part = series.take(rows[drawn])
        name = " of ".join(filter(None, [self.head.names[0], series.groups[group]]))
        return Backtest(
            f"{name}, forecast {ahead.max() + 1} ahead",
            self.frequency.as_text(part.times[:1])[0],
            part.positions - part.positions[0],
            part.values[:, 0],
            outputs[drawn, 0],
        )

    def _add_to_onnx(self, builder: Builder) -> None:
        from netling.backends.onnx import add_function
        from netling.backends.onnx.builder import ROWS

        scaler, columns = self.scaler, self.columns
        builder.metadata["columns"] = names = [
            each.name for each in columns.targets + columns.inputs
        ]
        shapes: list[Shape] = [(scaler.window, len(names))]
        inputs = [builder.input("window", FLOAT32, (ROWS, *shapes[0]))]
        if scaler.seasons:
            times = builder.column_stack([builder.input("time", FLOAT64, [ROWS])], FLOAT64)
            inputs.append(scaler.fourier_terms(times))
            shapes.append((2 * len(scaler.seasons),))

        def forecast(past: Tensor, *seasons: Tensor) -> Tensor:
            steps = scaler.forecasts(past, infer(self.network, scaler.features(past, *seasons)))
            return steps[:, :, 0] if len(columns.targets) == 1 else steps

        builder.output("prediction", *add_function(builder, forecast, inputs, shapes)[0])

    def _read(self, data: Any, options: ReadOptions | None) -> tuple[TimeSeries, list[str]]:
        columns = self.columns
        table = read_like_training(with_time_index(data), options, columns.names, columns.used)
        series, notes = read_series(table, columns, self.frequency)
        return series, [*table.notes, *notes]

    def _ends(self, series: TimeSeries) -> tuple[Array, list[str]]:
        """The last row of each series that ends with a window, and a note on the others."""
        ends = np.flatnonzero(np.diff(series.group_numbers, append=-1))
        window = self.scaler.window
        is_long = series.has_window(window)[ends]
        if not is_long.any():
            known = np.count_nonzero(series.positions > series.positions[-1] - window)
            raise InputError(
                f"The model forecasts from the last {window} steps, but the data has only {known} "
                f"of those up to {series.frequency.as_text(series.times[-1:])[0]}. Check that "
                "time, or add the rows before it."
            )
        short = [series.groups[number] for number in series.group_numbers[ends[~is_long]]]
        note = f"{len(short):,} series lack their last {window} steps and get no forecast, such as"
        return ends[is_long], [f"{note} {short[0]!r}."] if short else []

    def _continue(self, series: TimeSeries, ends: Array) -> Array:
        return self._forecasts_from(series, ends).reshape(-1, len(self.head.names))

    def _forecasts_from(self, series: TimeSeries, origins: Array) -> Array:
        """The forecasts from these rows, as (origins, horizon, targets)."""
        past = windows.past(series, origins, self.scaler.window)
        outputs = self.network.predict(self.scaler.rows(past, series.times[origins]))
        return self.scaler.forecasts(Tensor(past), Tensor(outputs)).numpy()
