"""The model file: a model's architecture, its state, and how it is trained."""

from __future__ import annotations

import copy
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from netling.core.dtypes import Array
from netling.core.free_memory import check_row
from netling.core.mode import switched
from netling.core.random import seeded
from netling.errors import InputError, ModelFileError
from netling.serialization import migrations, state_file
from netling.serialization.configuration import UsersOwn, decode, encode
from netling.training.model import Model

_FROM_NONSENSE = LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError


def save(model: Model, path: str | PathLike[str]) -> None:
    objective = model.objective
    description = {
        "architecture": encode(model),
        "input_shape": model.input_shape,
        "frozen_layers": [path for path, layer in model.walk().items() if not layer.trainable],
        "frozen_weights": [
            name for name, each in model.named_weights().items() if not each.trainable
        ],
        "optimizer": encode(model.optimizer),
        "loss": encode(objective.loss) if objective.has_loss else None,
        "metrics": [encode(metric) for metric in objective.given_metrics],
        "split_seed": model.split_seed,
        "columns": model.columns,
        "metadata": model.metadata,
    }
    arrays = {name: each.numpy() for name, each in state_file.variables_of(model).items()}
    try:
        state_file.write(Path(path).expanduser(), description, arrays)
    except (OSError, TypeError) as error:
        raise ModelFileError(
            f"Cannot save the model to {path}: {getattr(error, 'strerror', None) or error}. The "
            "model and any earlier file are unchanged."
        ) from error


def load(path: str | PathLike[str], into: Model | None = None) -> Model:
    """Rebuild the saved model, or put its state `into` one that the user made."""
    description, arrays, version = state_file.read(Path(path).expanduser())
    try:
        migrations.upgrade(description, arrays, version)
        with seeded(0):  # building draws first weights, which must not shift a seeded program
            if into is not None:
                _restore(copy.deepcopy(into), description, arrays)  # a rehearsal that may fail
                return _restore(into, description, arrays)
            with switched("weight_budget", sum(array.size for array in arrays.values())):
                return _restore(decode(description["architecture"]), description, arrays)
    except UsersOwn as own:
        raise ModelFileError(
            f"{path} uses {own}, which is your own code, and a model file holds no code. Create "
            "the model as you did for training, then call nl.load(path, into=model)."
        ) from None
    except InputError as error:
        raise ModelFileError(f"{path} does not fit the model: {error}") from None
    except _FROM_NONSENSE as error:
        if into is not None:
            raise
        raise ModelFileError(f"{path} describes no valid model ({error!r}).") from None


def _restore(model: Model, description: dict[str, Any], arrays: dict[str, Array]) -> Model:
    if description["input_shape"] is not None:
        check_row(tuple(description["input_shape"]), model)
        model.output_shape_for(tuple(description["input_shape"]))
    _restore_training(model, description)
    state_file.restore_variables(model, arrays)
    for path, layer in model.walk().items():  # outer layers come first, and set the inner too
        layer.trainable = path not in description["frozen_layers"]
    for name, weight in model.named_weights().items():
        weight.trainable = name not in description["frozen_weights"]
    model.split_seed, model.columns = int(description["split_seed"]), description["columns"]
    model.metadata = dict(description["metadata"])
    return model


def _restore_training(model: Model, description: dict[str, Any]) -> None:
    """Compile the model as it was. Where that took the user's own code, keep what it has."""
    optimizer, loss, metrics = model.optimizer, model.objective.loss, model.objective.given_metrics
    with suppress(UsersOwn):
        saved = decode(description["optimizer"])
        if saved is not None and encode(optimizer) != description["optimizer"]:
            optimizer = saved
    with suppress(UsersOwn):
        loss = decode(description["loss"]) or loss
    built_in = []
    for metric in description["metrics"]:
        with suppress(UsersOwn):
            built_in.append(decode(metric))
    model.compile(loss=loss, metrics=metrics or built_in, run_eagerly=model.run_eagerly)
    model.optimizer = optimizer
