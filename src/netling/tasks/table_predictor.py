"""A model of a table: fitting one, and using it on other tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from netling import datasets
from netling.core.dtypes import Array
from netling.data.tables.columns import Column
from netling.data.tables.reading import RawTable, ReadOptions, read_table
from netling.errors import InputError, Interrupted
from netling.models.mlp import check_size
from netling.serialization.records import from_json, require_valid
from netling.tables.encoding import Encoder, Features
from netling.tables.features import FeatureMap
from netling.tables.recipe import Fitted, fit_plain, fit_recipe
from netling.tasks.predictor import Predictor
from netling.tasks.roles import read_truth
from netling.tasks.settings import Settings
from netling.tasks.target import Target
from netling.training.model import Model

_BATCH = 64  # rows; with one size for all tables, only one program is compiled


@dataclass
class Layout:
    """The training table: all its names in order, and how inputs and targets are read."""

    names: list[str]
    inputs: FeatureMap
    targets: list[Column]


@dataclass
class _Saved(Layout):
    encoder: Encoder


class TablePredictor(Predictor):
    """Takes a file or a frame. Columns are matched by name and read as they were in training."""

    def __init__(self, network: Model, target: Target, layout: Layout, encoder: Encoder) -> None:
        super().__init__(network, target)
        self.layout, self.encoder = layout, encoder
        network.metadata["table"] = asdict(layout) | {"encoder": asdict(encoder)}

    @classmethod
    def around(cls, network: Model) -> TablePredictor:
        saved, target = from_json(_Saved, network.metadata["table"], "table"), Target.of(network)
        inputs, targets, encoder = saved.inputs, saved.targets, saved.encoder
        require_valid(inputs.is_valid and encoder.takes(*inputs.widths()), "inputs")
        require_valid([each.name for each in targets if each.is_valid] == target.names, "targets")
        require_valid(encoder.classes == (target.classes and len(target.classes)), "classes")
        row = (encoder.numbers + len(encoder.levels),)
        require_valid(network.input_shape == row and encoder.outputs == target.width, "network")
        return cls(network, target, Layout(saved.names, inputs, targets), encoder)

    def _read(self, data: Any, options: ReadOptions | None, with_targets: bool) -> RawTable:
        layout = self.layout
        needed = {each.name for each in layout.inputs.columns + layout.targets * with_targets}
        optional = [name for name in layout.names if name not in needed]
        return read_table(
            built_in(data), options, expected_names=layout.names, optional_names=optional
        )

    def from_features(self, features: Features) -> Array:
        rows = self.encoder.encode(features)
        return self.encoder.decode(self.network.predict(rows, batch_size=_BATCH))

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        table = self._read(data, options, with_targets=False)
        return self.from_features(self.layout.inputs.apply(table))

    def read_outputs(self, data: Any, options: ReadOptions) -> tuple[Array, list[str]]:
        table = self._read(data, options, with_targets=False)
        features = self.layout.inputs.apply(table)
        return self.from_features(features), [*table.notes, *self.layout.inputs.note_unseen(table)]

    def judge(
        self, data: Any, options: ReadOptions | None = None
    ) -> tuple[Array, Array, list[str]]:
        table = self._read(data, options, with_targets=True)
        truth, present = read_truth(table, self.target, self.layout.targets)
        notes = [*table.notes, *note_missing_targets(present)]
        table, truth = table.take(present.nonzero()[0]), truth[present]
        if self.target.classes is not None and (unknown := int((truth < 0).sum())):
            notes.append(
                f"{unknown:,} rows have a class that training never saw; they count as wrong."
            )
        features = self.layout.inputs.apply(table)
        return truth, self.from_features(features), notes + self.note_if_trained_on(*features)

    def export_onnx(self, path: str | PathLike[str]) -> None:
        from netling.tasks.exporting import export_table

        export_table(self, path)


def built_in(data: Any) -> Any:
    """The path of a bundled table, if `data` is its name."""
    is_name = isinstance(data, str) and data.lower() == "penguins" and not Path(data).is_file()
    return datasets.BUNDLED / "penguins.csv" if is_name else data


def note_missing_targets(present: Array) -> list[str]:
    if not present.any():
        raise InputError("No row has a target. Is it the right column?")
    missing = len(present) - int(present.sum())
    return [f"{missing:,} of {len(present):,} rows have no target and are left out."] * bool(
        missing
    )


def fit_features(
    features: Features, truth: Array, classes: int | None, groups: Array | None, settings: Settings
) -> Fitted:
    """By the recipe, or if the settings choose a part of the network, by a plain one."""
    options = settings.network_options | ({"epochs": settings.epochs} if settings.epochs else {})
    options |= {"seed": settings.seed, "device": settings.device, "verbose": settings.verbose}
    if settings.hidden:
        inputs = sum(each.shape[1] for each in features)
        check_size(inputs, settings.hidden, classes or truth.shape[1])
    fit: Callable[..., Fitted] = fit_plain if settings.network_options else fit_recipe
    return fit(features, truth, classes, groups=groups, **options)


def fit_table(
    features: Features,
    truth: Array,
    groups: Array | None,
    target: Target,
    layout: Layout,
    settings: Settings,
) -> TablePredictor:
    """Fit the encoding and the network on these rows. The command and the estimators both do."""
    target = replace(target)
    target.learn_usual(truth)
    classes = None if target.classes is None else len(target.classes)
    try:
        encoder, network = fit_features(features, truth, classes, groups, settings)
    except Interrupted as stop:
        raise Interrupted(
            TablePredictor(stop.model.network, target, layout, stop.model.encoder)
        ) from None
    return TablePredictor(network, target, layout, encoder)
