"""From the arguments of `fit` and `evaluate` to checked data, ready to be passed over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from netling.core.dtypes import FLOAT32, INT32, UINT8, Shape
from netling.core.tensor import Tensor
from netling.data.arrays import (
    Rows,
    as_inputs,
    as_numbers,
    class_labels,
    class_table,
    is_stream,
    row_weights,
)
from netling.data.splitting import split
from netling.data.streams import Stream
from netling.errors import InputError, whole_number
from netling.nn import losses
from netling.nn.normalization import Normalization
from netling.training.epochs import EVALUATION_BATCH, ArrayRunner, EpochRunner, StreamRunner
from netling.training.samples import Examples

if TYPE_CHECKING:
    from netling.training.model import Model

_ADAPTING_BATCH = 2**20  # elements


def as_rows(
    model: Model,
    x: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: Any = None,
    output_shape_for: Callable[[Shape], Shape | None] | None = None,
) -> Rows:
    """Arrays that are known to suit the model and its loss."""
    if y is None:
        raise InputError(
            "The targets are missing. Pass x and y, or an iterable that yields (x, y) batches."
        )
    inputs = as_inputs(x, model.columns, model.input_shape)
    targets = as_numbers(y, "y")
    if len(inputs) != len(targets):
        raise InputError(
            f"x has {len(inputs)} rows, but y has {len(targets)}. Each row needs one target; the "
            f"shapes are {inputs.shape} and {targets.shape}."
        )
    targets = targets.astype(INT32) if targets.dtype == UINT8 else targets
    weights = row_weights(targets, sample_weight, class_weight)
    outputs = (output_shape_for or model.output_shape_for)(inputs.shape[1:])
    if outputs is not None and model.has_standard_steps:
        model.objective.loss.check(targets, (len(inputs), *outputs))
        classes = range(max((2, *outputs[-1:])))
        if isinstance(class_weight, Mapping) and not all(
            map(classes.__contains__, class_table(class_weight))
        ):
            raise InputError(
                f"class_weight names {list(class_weight)}, but labels run from 0 to {classes[-1]}."
            )
    return Rows(inputs, targets, weights, np.arange(len(inputs), dtype=INT32))


def as_stream(
    model: Model,
    source: Any,
    class_weight: Any = None,
    steps: int | None = None,
    again: bool = False,
) -> Stream:
    if isinstance(class_weight, str):
        raise InputError("With batches, give class_weight as numbers, such as {0: 1.0, 1: 5.0}.")

    shapes = lru_cache(64)(model.output_shape_for)  # or each batch would walk all layers

    def prepare(batch: Any) -> Rows:
        if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
            raise InputError(f"Expected (x, y) or (x, y, sample_weight), but got {batch!r:.60}.")
        return as_rows(model, *batch, class_weight=class_weight, output_shape_for=shapes)  # type: ignore[misc]

    return Stream(source, prepare, steps, again)


def as_source(
    model: Model, x: Any, y: Any, weights: tuple[Any, Any], steps: int | None, epochs: int
) -> Rows | Stream:
    sample_weight, class_weight = weights
    if not is_stream(x, y):
        if steps is not None:
            raise InputError("steps_per_epoch is for batches. An epoch covers all of an array.")
        return as_rows(model, x, y, sample_weight, class_weight)
    if sample_weight is not None:
        raise InputError("With batches, yield (x, y, sample_weight) instead.")
    steps = None if steps is None else whole_number("steps_per_epoch", steps)
    return as_stream(model, x, class_weight, steps, again=epochs > 1 or bool(unadapted(model)))


def as_validation(model: Model, given: Any) -> Rows | Stream:
    is_pair = isinstance(given, list | tuple) and len(given) in (2, 3)
    try:
        if is_pair and not is_stream(given):
            return as_rows(model, *given)
        if is_stream(given):
            return as_stream(model, given, again=True)
    except InputError as error:
        raise type(error)(f"In validation_data: {error}") from None
    raise InputError(
        f"validation_data must be (x, y) or an iterable of such batches, but is {given!r:.60}."
    )


def hold_out(
    model: Model, rows: Rows, share: float, shuffle: bool, sample_weight: Any
) -> tuple[Rows, Rows]:
    """The same model always holds out the same rows, so a second `fit` does not leak them."""
    objective = model.objective
    classifies = isinstance(objective.loss, losses.CrossEntropy | losses.BinaryCrossEntropy)
    classifies |= any("acc" in name.lower() for name in objective.metrics)
    labels = class_labels(rows.y) if classifies else None
    kept, held = split(len(rows.x), share, labels, model.split_seed if shuffle else None)
    weights = row_weights(rows.y, sample_weight, None)  # class weights only steer training
    return rows._replace(chosen=kept), rows._replace(chosen=held, weights=weights)


def adapt_normalizations(model: Model, training: Rows | Stream) -> None:
    """Give each Normalization layer that has no statistics yet those of the training rows."""

    def batches() -> Iterator[Tensor]:
        for x, _, _, chosen in [training] if isinstance(training, Rows) else training:
            step = max(_ADAPTING_BATCH // x[0].size, 1)
            for start in range(0, len(chosen), step):
                yield Tensor(x[chosen[start : start + step]].astype(FLOAT32, copy=False))

    for layer in unadapted(model):
        layer.adapt_within(model, batches())


def unadapted(model: Model) -> list[Normalization]:
    layers = [layer for layer in model.walk().values() if isinstance(layer, Normalization)]
    return [layer for layer in layers if not layer.is_adapted]


def training_of(
    model: Model, source: Rows | Stream, held: Rows | Stream | None, batch_size: int, shuffle: bool
) -> tuple[EpochRunner, EpochRunner | None]:
    """The passes that train, and those that validate unless the first ones do that too."""
    if isinstance(source, Rows) and not isinstance(held, Stream):
        return ArrayRunner(model, source, batch_size, True, bool(shuffle), held), None
    validation = None if held is None else evaluation_of(model, held, EVALUATION_BATCH)
    if isinstance(source, Rows):
        return ArrayRunner(model, source, batch_size, True, bool(shuffle)), validation
    return StreamRunner(model, source, training=True), validation


def examples_of(
    source: Rows | Stream, held: Rows | Stream | None, x: Any, y: Any, validation_data: Any
) -> tuple[Examples, Examples | None]:
    """What a run remembers of its training and validation sets."""
    training = Examples(source, x, y)
    if validation_data is not None:
        x, y = validation_data[:2] if isinstance(held, Rows) else (validation_data, None)
    return training, None if held is None else Examples(held, x, y)


def evaluation_of(model: Model, source: Rows | Stream, batch_size: int) -> EpochRunner:
    if isinstance(source, Rows):
        return ArrayRunner(model, source, batch_size, training=False)
    return StreamRunner(model, source, training=False)
