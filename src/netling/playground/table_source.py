"""Learning from a table. Its picture is a slice: two columns vary, and the others stay typical."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import netling as nl
from netling.core.dtypes import FLOAT32, Array
from netling.errors import InputError
from netling.models.tabular_layers import Categories
from netling.playground.choices import MOST_CLASSES
from netling.playground.script import quote
from netling.playground.settings import Settings
from netling.playground.sources import (
    MOST_DOTS,
    THUMBNAIL,
    Python,
    Scene,
    Source,
    dots,
    pixel_centres,
)
from netling.playground.tables import TableData
from netling.playground.uploads import Upload
from netling.tables.encoding import Features
from netling.tables.features import USED_ROLES
from netling.text import figure

BUNDLED = "penguins"
_FULL_COLOUR = 2  # standard deviations of a quantity
_MOST_TICKS = 6
_FEW_STEPS = 30  # of a column of whole numbers
_MOST_CODES = 32  # more than get an input each


class Axis(NamedTuple):
    """A column from `low` to `high`. It is `features[kind][:, place]`."""

    kind: int
    place: int
    low: float
    high: float
    ticks: list[tuple[float, str]]


class TableSource(Source):
    def __init__(self, settings: Settings, upload: Upload) -> None:
        self.upload, self.target = upload, settings.target or upload.likely_target
        if missing := [
            name for name in (self.target, *settings.ignore) if name not in upload.names
        ]:
            raise InputError(f"{upload.name} has no column {missing[0]!r}.")
        options = {
            "target": self.target,
            "task": settings.task,
            "ignore": [name for name in settings.ignore if name != self.target],
            "test_share": settings.test_share,
        }
        self.options = {name: value for name, value in options.items() if value}
        self.options |= {"seed": settings.seed, **upload.options}
        with upload.on_disk() as path:
            self.data = data = TableData(path, **self.options)
        self.training, self.test, encoder = data.training, data.test, data.encoder
        classes = data.problem.target.classes
        self.classes = classes and [str(each) for each in classes]
        if encoder.outputs > MOST_CLASSES:
            raise InputError(
                f"{self.target} has {encoder.outputs} classes, but the playground shows up to "
                f"{MOST_CLASSES}. Choose another column, or use `netling train`."
            )
        self.first_layers = [partial(nl.Input, shape=self.training[0].shape[1:])]
        if encoder.cardinalities:
            self.first_layers.append(partial(Categories, encoder.cardinalities))
        self.last_layer = partial(nl.Dense, encoder.outputs)
        self.loss = "cross_entropy" if classes else "mse"
        self.places = data.problem.layout.inputs.places()
        self.input_groups = self._kernel_rows()

    def _kernel_rows(self) -> list[list[int]]:
        """The inputs that each column feeds: those that move when that column alone varies."""
        encoder, width = self.data.encoder, self.training[0].shape[1]
        spell_out = Categories(encoder.cardinalities)
        flags = list(enumerate(encoder.gaps, len(encoder.medians)))
        groups = []
        for numbers, categories in self.places.values():
            probe = np.zeros((_MOST_CODES, width), FLOAT32)
            probe[1, [*numbers, *(place for place, number in flags if number in numbers)]] = 1
            for index in categories:
                codes = np.arange(_MOST_CODES) % encoder.cardinalities[index]
                probe[:, encoder.numbers + index] = codes
            groups.append(np.ptp(spell_out(probe).numpy(), axis=0).nonzero()[0].tolist())
        return groups

    def scene(self, settings: Settings) -> Scene:
        problem, encoder = self.data.problem, self.data.encoder
        wanted = [name for name in (settings.across, settings.up) if name in self.places]
        names = list(dict.fromkeys([*wanted, *self._most_telling()]))[:2]
        if names[0] == settings.up != settings.across:
            names.reverse()
        axes = [self._axis(name) for name in names]
        pixels = pixel_centres(3 * THUMBNAIL)
        commonest = [np.bincount(codes + 1).argmax() - 1 for codes in problem.features.categories.T]
        typical = np.array(encoder.medians), np.array(commonest, int)
        grid = Features(*(np.tile(row, (len(pixels), 1)) for row in typical))
        for axis, shares in zip(axes, pixels.T, strict=False):
            values = axis.low + shares * (axis.high - axis.low)
            grid[axis.kind][:, axis.place] = np.rint(values) if axis.kind else values
        ends = encoder.decode(np.array([[-_FULL_COLOUR], [_FULL_COLOUR]]))[:, 0]
        description = {
            "inputs": [{"name": name, "label": name, "used": True} for name in self.places],
            "outputs": self.classes or [self.target],
            "axes": [
                {"name": name, "ticks": axis.ticks} for name, axis in zip(names, axes, strict=True)
            ],
            "range": [figure(end) for end in ends],
            "training": self._dots(axes, self.data.kept, self.training[1]),
            "test": self._dots(axes, self.data.held, self.test[1]),
            "table": {
                "name": self.upload.name,
                "names": self.upload.names,
                "target": self.target,
                "notes": problem.notes,
                "columns": [
                    {
                        "name": column.name,
                        "role": column.role,
                        "reason": column.reason,
                        "usable": column.role in (*USED_ROLES, "ignored"),
                    }
                    for column in problem.columns
                ],
            },
        }
        return Scene(encoder.encode(grid), description)

    def _most_telling(self) -> list[str]:
        """The two numeric columns whose straight-line fit to the target is best, and then all."""
        x, y = (each[: MOST_DOTS * 5].astype(float) for each in self.training)
        y = np.eye(len(self.classes))[y.astype(int)] if self.classes else y
        ranked: list[str] = []
        left = {name: x[:, at[0]] for name, (at, _) in self.places.items() if at}
        left = {name: column for name, column in left.items() if len(np.unique(column)) > 2}
        basis = [np.ones(len(x))]

        def error_with(name: str) -> float:
            columns = np.column_stack([*basis, left[name]])
            return float(np.square(y - columns @ np.linalg.lstsq(columns, y)[0]).sum())

        while left and len(ranked) < 2:
            ranked.append(min(left, key=error_with))
            basis.append(left.pop(ranked[-1]))
        return [*ranked, *self.places]

    def _axis(self, name: str) -> Axis:
        numbers, categories = self.places[name]
        if not numbers:
            inputs = self.data.problem.layout.inputs
            spelt = {code: label for label, code in inputs.spellings[name].items()}
            count = len(inputs.labels[name])
            shown = range(0, count, -(-count // _MOST_TICKS))
            ticks = [((code + 0.5) / count, spelt.get(code, "")) for code in shown]
            return Axis(1, categories[0], -0.5, count - 0.5, ticks)
        values = self.data.problem.features.numbers[:, numbers[0]]
        values = values[np.isfinite(values)]
        low, high = np.quantile(values, [0.005, 0.995])
        margin = max(0.05 * (high - low), 0.5 * (values % 1 == 0).all()) or abs(high) / 2 or 1
        low, high = low - margin, high + margin
        write = _as_day if categories else "{:,.8g}".format
        ticks = [((at - low) / (high - low), write(at)) for at in _round_numbers(low, high)]
        return Axis(0, numbers[0], low, high, ticks)

    def _dots(self, axes: list[Axis], rows: Array, y: Array) -> dict[str, Any]:
        random = np.random.default_rng(0)
        shown = random.permutation(len(rows))[:MOST_DOTS]
        places = random.uniform(0.03, 0.97, (len(shown), 2))  # stays, if there is no second column
        for axis, shares in zip(axes, places.T, strict=False):
            values = self.data.problem.features[axis.kind][rows[shown], axis.place]
            are_whole = not (values % 1 > 0).any()
            is_coarse = axis.kind or (are_whole and axis.high - axis.low < _FEW_STEPS)
            spread = 0.7 * (shares - 0.5) * is_coarse  # or equal rows would hide each other
            shares[:] = (values + spread - axis.low) / (axis.high - axis.low)
        is_inside = ((places >= 0) & (places <= 1)).all(1)
        targets = y[shown][is_inside]
        classifies = bool(self.classes)
        return dots(
            places[is_inside], targets if classifies else targets / _FULL_COLOUR, classifies
        )

    def answers(self, outputs: Array) -> Array:
        return self.data.encoder.decode(outputs) if self.classes else outputs / _FULL_COLOUR

    def save(self, network: nl.Model, path: Path) -> None:
        self.data.predictor(network).save(path)

    def python(self) -> Python:
        call = quote(partial(TableData, self.upload.name, **self.options))
        where = "# Run this in the folder of the table, or give its whole path.\n"
        return Python(
            ["from netling.playground.tables import TableData"],
            f"{where * (self.upload.name != BUNDLED)}data = {call}\n"
            "training, test = data.training, data.test",
            "data.predictor({})",
        )


def _round_numbers(low: float, high: float) -> list[float]:
    """Two to four of them, clear of the ends."""
    span = high - low
    unit = 10 ** np.floor(np.log10(span / 4.5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10) if unit * factor >= span / 4.5)
    first, last = np.ceil((low + span / 25) / step), np.floor((high - span / 25) / step)
    return [float(count * step) for count in np.arange(first, last + 1) + 0.0]


def _as_day(days: float) -> str:
    return str(np.datetime64(round(days), "D"))
