"""A user's table or arrays, made ready for `netling sweep`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from netling import datasets
from netling.core.dtypes import FLOAT32, Array
from netling.data.tables.reading import ReadOptions
from netling.errors import InputError
from netling.models.tabular_layers import Categories
from netling.nn.layer import Layer
from netling.nn.layers import Flatten, Rescaling
from netling.nn.normalization import Normalization
from netling.sweeps.entry import Pair, sweep
from netling.sweeps.networks import plain_network
from netling.sweeps.result import Sweep
from netling.tables.features import rows_of
from netling.tasks import influence
from netling.tasks.array_training import Part, hold_out, parts_of
from netling.tasks.arrays import (
    ArrayPredictor,
    is_image_folder,
)
from netling.tasks.predictor import Predictor, Result
from netling.tasks.scoring import score
from netling.tasks.settings import TABLE_OPTIONS, Settings
from netling.tasks.table_predictor import built_in
from netling.tasks.tables import Encoding, Problem
from netling.tasks.target import Target
from netling.training.callbacks import EarlyStopping
from netling.training.model import Model
from netling.training.sequential import Sequential

_VALIDATION_SHARE = 0.2
_ROWS_SEEN = 500_000  # what the default number of epochs aims at


@dataclass
class Prepared:
    """Rows in three parts: to learn from, to choose by, and to score the chosen network."""

    target: Target
    training: Pair
    validation: Pair
    test: tuple[Array, Callable[[Any], Array]] | None  # the truth, and a predictor's outputs
    front: Callable[[], list[Layer]]
    around: Callable[[Model], Predictor]
    facts: dict[str, Any]  # about the data, as a `Result` holds them

    def sweep(self, grid: Mapping[str, Any], settings: Settings, **options: Any) -> Sweep:
        """Unless epochs are varied, each trial keeps its best one, as `netling train` does."""
        (x, y), classes, fixed = self.training, self.target.classes, settings.network_options
        epochs = settings.epochs or min(max(_ROWS_SEEN // len(x), 10), 100)
        outputs, batch_size = len(classes or self.target.names), fixed.pop("batch_size", 32)
        if "epochs" not in grid:
            options["callbacks"] = [EarlyStopping(patience=epochs)]
        if settings.device != "cpu":
            options["workers"] = options.get("workers") or 1  # each would claim the GPU's memory
        return sweep(
            partial(
                plain_network,
                self.front,
                x.shape[1:],
                outputs,
                bool(classes),
                settings.device,
                **fixed,
            ),
            x,
            y,
            grid,
            epochs=epochs,
            batch_size=batch_size,
            validation_data=self.validation,
            monitor="val_accuracy" if classes else "val_r2",
            seed=settings.seed,
            **options,
        )

    def judge(self, network: Model) -> Result:
        model = self.around(network)
        scores = self.test and score(model.target, self.test[0], self.test[1](model))
        return Result(
            model, scores, run=network.history, training_rows=len(self.training[0]), **self.facts
        )


def prepare(data: str, settings: Settings, options: ReadOptions) -> Prepared:
    if is_image_folder(data):
        raise InputError(
            f"{data} is a folder of images, but this command takes tables and arrays. To vary a "
            "network for images, call nl.sweep in Python."
        )
    if not datasets.holds_arrays(built_in(data)):
        return _prepare_table(Problem(data, settings, options), settings)
    settings.refuse(TABLE_OPTIONS, "is for tables, but this data is arrays")
    return _prepare_arrays(datasets.load(data), settings)


def _note(training: int, validation: int, test: int) -> str:
    scored = f", and {test:,} others score that choice" * bool(test)
    return f"{training:,} rows train each network, {validation:,} choose the best{scored}."


def _prepare_table(problem: Problem, settings: Settings) -> Prepared:
    features, truth = problem.features, problem.truth
    kept, test = np.arange(len(truth)), np.arange(0)
    if settings.test_share != 0:
        kept, test, _ = problem.hold_out()
    taught, held, _ = problem.split(kept, _VALIDATION_SHARE)
    encoding = Encoding(problem, taught)
    inputs, target = problem.layout.inputs, encoding.target
    return Prepared(
        target,
        encoding.encoded(taught),
        encoding.encoded(held),
        (truth[test], lambda model: model.from_features(rows_of(features, test)))
        if len(test)
        else None,
        partial(_table_front, encoding.encoder.cardinalities),
        encoding.predictor,
        {
            "notes": [*problem.notes, _note(len(taught), len(held), len(test))],
            "columns": problem.columns,
            "giveaways": influence.giveaways(inputs, target, features, truth, taught, held),
        },
    )


def _table_front(cardinalities: list[int]) -> list[Layer]:
    return [Categories(cardinalities)] if cardinalities else []


def _prepare_arrays(data: datasets.Dataset, settings: Settings) -> Prepared:
    target, rows, test, notes = parts_of(data, settings)
    kept, held, _ = hold_out(rows, target, replace(settings, test_share=_VALIDATION_SHARE))
    training, validation = rows.take(kept), rows.take(held)
    target.learn_usual(training.truth)
    mean, spread = training.truth.mean(0), training.truth.std(0)
    spread = np.where(spread > 0, spread, 1)

    def as_learnt(part: Part) -> Pair:
        return part.x, part.truth if target.classes else ((part.truth - mean) / spread).astype(
            FLOAT32
        )

    def around(network: Model) -> Predictor:
        if target.classes is None:  # it learnt standardized targets
            network = Sequential([network, Rescaling(spread, mean)])
            network.output_shape_for(training.x.shape[1:])
            network.compile(loss="mse", metrics="r2")
        model = ArrayPredictor(network, target)
        model.remember_training_data(data.x)
        return model

    is_images = training.x.ndim > 2 and training.x.min() >= 0
    return Prepared(
        target,
        as_learnt(training),
        as_learnt(validation),
        None if test is None else (test.truth, lambda model: model.outputs(test.x)),
        partial(_array_front, (float(training.x.max()) or 1) if is_images else None),
        around,
        {"notes": [*notes, _note(len(kept), len(held), len(test.x) if test else 0)]},
    )


def _array_front(brightest: float | None) -> list[Layer]:
    return [Flatten(), Normalization() if brightest is None else Rescaling(1 / brightest)]
