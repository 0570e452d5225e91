"""A model of a series: continuing one, and scoring forecasts beside the last value."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.core.tensor import Tensor
from netling.data.series.series import Layout, Series, read_series, with_time_index
from netling.data.series.steps import Step
from netling.data.tables.reading import ReadOptions, read_table
from netling.errors import InputError
from netling.serialization.records import from_json, require_valid
from netling.tasks.forecasting import windows
from netling.tasks.forecasting.windows import View
from netling.tasks.predictor import Course, HeldOut, Predictor, Result
from netling.tasks.scoring import error, score
from netling.tasks.target import Target
from netling.training.model import Model

_STEPS_SHOWN, _STEPS_DRAWN = 8, 200


@dataclass
class _Saved:
    layout: Layout
    step: Step
    view: View
    trained_until: float


class Forecaster(Predictor):
    """Takes a file or a frame with the latest rows of a series, and tells the next steps."""

    def __init__(
        self, network: Model, layout: Layout, step: Step, view: View, trained_until: float
    ) -> None:
        super().__init__(network, Target([each.name for each in layout.targets], None))
        self.layout, self.step, self.view, self.trained_until = layout, step, view, trained_until
        network.metadata["forecast"] = asdict(_Saved(layout, step, view, trained_until))

    @classmethod
    def around(cls, network: Model) -> Forecaster:
        saved = from_json(_Saved, network.metadata["forecast"], "forecast")
        layout, view = saved.layout, saved.view
        require_valid(
            all(each.is_valid for each in layout.used) and len(layout.group) < 2, "columns"
        )
        require_valid(saved.step.is_valid and abs(saved.trained_until) < math.inf, "times")
        require_valid(view.takes(len(layout.targets), len(layout.inputs)), "window")
        past = np.ones((1, view.window, len(layout.targets + layout.inputs)))
        with np.errstate(all="ignore"):
            row = view.rows(past, np.zeros(1)).shape[1:]
        outputs = (view.horizon * len(layout.targets),)
        require_valid(
            network.input_shape == row and network.output_shape_for(row) == outputs, "network"
        )
        return cls(network, layout, saved.step, view, saved.trained_until)

    def forecast(self, data: Any, **options: Any) -> dict[str, Array]:
        """The columns that `netling predict` writes: the next times, and their predictions."""
        return self.tabulate(data, ReadOptions(**options))[0]

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        series, _ = self._read(data, options)
        return self._continue(series, self._ends(series)[0])

    def tabulate(self, data: Any, options: ReadOptions) -> tuple[dict[str, Any], list[str]]:
        series, notes = self._read(data, options)
        (ends, left_out), horizon = self._ends(series), self.view.horizon
        starts = np.searchsorted(series.group_numbers, series.group_numbers[ends])
        times = [
            self.step.following(series.times[start : end + 1], horizon)
            for start, end in zip(starts, ends, strict=True)
        ]
        names = np.repeat(np.array(series.groups)[series.group_numbers[ends]], horizon)
        columns = {each.name: names for each in self.layout.group}
        columns[self.layout.time_name] = self.step.written(np.concatenate(times))
        return columns | self.target.columns(self._continue(series, ends)), notes + left_out

    def evaluate(self, data: Any, **options: Any) -> Result:
        """Forecast from every step that has a window before it, and score what came true."""
        series, notes = self._read(data, ReadOptions(**options))
        result = self.scored(series, -np.inf)
        first = series.times[series.steps_before >= self.view.window].min()
        if self.layout.time and first <= self.trained_until:
            until = self.step.spelled(np.array([self.trained_until]))[0]
            notes.append(
                f"The model was trained on the time up to {until}, and this data starts before "
                "that. If it is the same series, this score flatters the model."
            )
        elif not self.layout.time:
            notes += self.note_if_trained_on(series.values[:, 0])
        return replace(result, notes=notes)

    def scored(self, series: Series, start: float) -> Result:
        """The score of all forecasts for the time from `start` on, each from the true past."""
        view, targets = self.view, len(self.target.names)
        reaches = (series.times[1:] >= start) & (np.diff(series.places) <= view.horizon)
        origins = np.flatnonzero(reaches & (series.steps_before[:-1] >= view.window - 1))
        if not len(origins):
            raise InputError(
                f"There is nothing to score: that takes a window of {view.window} steps, and a row "
                "after it. Bring a longer series."
            )
        origins = windows.sample(origins, series, view.window, view.horizon)
        rows, is_known = windows.future(series, origins, view.horizon)
        truth, outputs = series.values[rows[is_known], :targets], self._from(series, origins)
        outputs, (which, ahead) = outputs[is_known], is_known.nonzero()
        last = series.values[origins[which], :targets]
        scores = score(self.target, truth, outputs)
        scores.baseline = error(self.target, truth, last)
        scores.baseline_name, scores.unit = "the last value", "forecasts"
        if targets == 1:  # then the details are by step ahead instead of by target
            shown = np.intersect1d(np.linspace(0, view.horizon - 1, _STEPS_SHOWN).round(), ahead)
            scores.details = {
                f"{self.target.names[0]} +{step + 1}": score(
                    self.target, truth[at], outputs[at]
                ).metrics
                | {"baseline": error(self.target, truth[at], last[at])}
                for step, at in ((int(step), ahead == step) for step in shown)
            }
        dates = self.step.spelled(series.times[rows[is_known]])
        groups = np.array([name and f"{name}, " for name in series.groups])
        steps = np.array([f" (+{step + 1})" for step in range(view.horizon)])
        names = groups[series.group_numbers[origins[which]]] + dates + steps[ahead]
        course = self._course(series, rows[is_known], ahead, outputs)
        return Result(self, scores, held_out=HeldOut(truth, outputs, names=names, course=course))

    def _course(self, series: Series, rows: Array, ahead: Array, outputs: Array) -> Course:
        """The first target's latest forecasts from furthest away, of one group."""
        group = series.group_numbers[rows[ahead.argmax()]]
        drawn = np.flatnonzero((ahead == ahead.max()) & (series.group_numbers[rows] == group))
        drawn = drawn[np.argsort(rows[drawn])][-_STEPS_DRAWN:]
        part = series.take(rows[drawn])
        name = " of ".join(filter(None, [self.target.names[0], series.groups[group]]))
        return Course(
            f"{name}, forecast {ahead.max() + 1} ahead",
            self.step.spelled(part.times[:1])[0],
            part.places - part.places[0],
            part.values[:, 0],
            outputs[drawn, 0],
        )

    def export_onnx(self, path: str | PathLike[str]) -> None:
        from netling.tasks.exporting import export_forecast

        export_forecast(self, path)

    def _read(self, data: Any, options: ReadOptions | None) -> tuple[Series, list[str]]:
        names, needed = self.layout.names, {each.name for each in self.layout.used}
        optional = [name for name in names if name not in needed]
        table = read_table(
            with_time_index(data), options, expected_names=names, optional_names=optional
        )
        series, notes = read_series(table, self.layout, self.step)
        return series, [*table.notes, *notes]

    def _ends(self, series: Series) -> tuple[Array, list[str]]:
        """The last row of each series that ends with a window, and a note on the others."""
        ends = np.flatnonzero(np.diff(series.group_numbers, append=-1))
        window = self.view.window
        is_long = series.has_window(window)[ends]
        if not is_long.any():
            known = np.count_nonzero(series.places > series.places[-1] - window)
            raise InputError(
                f"The model forecasts from the last {window} steps, but the data has only {known} "
                f"of those up to {series.step.spelled(series.times[-1:])[0]}. Check that time, or "
                "add the rows before it."
            )
        short = [series.groups[number] for number in series.group_numbers[ends[~is_long]]]
        note = f"{len(short):,} series lack their last {window} steps and get no forecast, such as"
        return ends[is_long], [f"{note} {name!r}." for name in short[:1]]

    def _continue(self, series: Series, ends: Array) -> Array:
        return self._from(series, ends).reshape(-1, len(self.target.names))

    def _from(self, series: Series, origins: Array) -> Array:
        """The forecasts from these rows, as (origins, horizon, targets)."""
        past = windows.past(series, origins, self.view.window)
        answers = self.network.predict(self.view.rows(past, series.times[origins]))
        return self.view.forecasts(Tensor(past), Tensor(answers)).numpy()
