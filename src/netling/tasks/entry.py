"""Choosing the right way for each kind of data and of model file."""

from dataclasses import fields
from functools import partial
from os import PathLike, fspath
from typing import Any

from netling import datasets
from netling.backends.interface import device_named
from netling.errors import InputError, choose
from netling.tables.reading import ReadOptions
from netling.tasks.arrays import ArrayPredictor, train_arrays
from netling.tasks.predictor import Predictor, Result
from netling.tasks.settings import TABLE_OPTIONS, Names, Settings
from netling.tasks.table_predictor import TablePredictor
from netling.tasks.tables import train_table
from netling.training import model_file
from netling.training.model import Model


def train(data: Any, target: Names = None, **options: Any) -> Result:
    """Train a model and score it on rows that it never saw, as `netling train` does.

    `data` is a file, a data frame, or a built-in name. The options are the command's, with
    underscores: `hidden=[128, 64]`, `ignore=["id"]`, `day_first=True`.
    """
    reading, known = (
        {each.name: each.name for each in fields(kind)} for kind in (ReadOptions, Settings)
    )
    given = {choose("option", name, known | reading): value for name, value in options.items()}
    settings = Settings(target=target, **{name: given[name] for name in given.keys() & known})
    read_options = ReadOptions(**{name: given[name] for name in given.keys() & reading})
    result = _train(data, settings, read_options)
    result.source = fspath(data) if isinstance(data, str | PathLike) else None
    result.options = given | {"target": target}
    result.retrain = partial(train, data, **result.options)
    return result


def _train(data: Any, settings: Settings, read_options: ReadOptions) -> Result:
    if isinstance(data, str | PathLike) and datasets.holds_arrays(data):
        data = datasets.load(data)
    if not isinstance(data, datasets.Dataset):
        return train_table(data, settings, read_options)
    for name in TABLE_OPTIONS:
        if getattr(settings, name):
            option = name.replace("_", "-")
            raise InputError(
                f"--{option} names a table's column, but this data is arrays. Drop it."
            )
    return train_arrays(data, settings)


def load(path: str | PathLike[str], into: Model | None = None, *, device: str | None = None) -> Any:
    """Open a saved model, ready to predict or to go on training. No code in the file is run.

    The result is a `Model`, or for a model of a table, a predictor that takes tables. A model with
    classes or functions of your own cannot be rebuilt from a file: make (and compile) an instance
    as you did before, and pass it as `into`. If the file does not fit, it is left unchanged.
    A file names no device: the model runs on `device`, or else on the CPU or where `into` does.
    """
    if device is not None:
        device_named(device)  # before the file is read, and `into` changed
    model = model_file.load(path, into)
    model.device = device or model.device
    if "agent" in model.metadata:
        from netling.rl import agent_around

        return agent_around(model)
    return TablePredictor.around(model) if "table" in model.metadata else model


def load_predictor(path: str | PathLike[str], device: str = "cpu") -> Predictor:
    model = load(path, device=device)
    return model if isinstance(model, Predictor) else ArrayPredictor.around(model)


def export(path: str | PathLike[str], out: str | PathLike[str]) -> None:
    """Write a saved model as ONNX: with its labels or units if `train` made it, else as it is."""
    model = load(path)
    knows_target = isinstance(model, Model) and "target" in model.metadata
    (ArrayPredictor.around(model) if knows_target else model).export_onnx(out)
