"""Choosing the right way for each kind of data and of model file."""

from dataclasses import fields
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from netling import datasets
from netling.backends.interface import device_named
from netling.data.tables.reading import ReadOptions
from netling.errors import InputError, one_of
from netling.serialization import model_file
from netling.tasks.array_training import train_arrays
from netling.tasks.arrays import ArrayPredictor, holds_arrays, is_image_folder
from netling.tasks.forecasting import Forecaster, train_forecast
from netling.tasks.image_folders import train_folder
from netling.tasks.image_predictor import ImagePredictor
from netling.tasks.predictor import Predictor, Result
from netling.tasks.settings import IMAGE_OPTIONS, TABLE_OPTIONS, Names, Settings
from netling.tasks.table_predictor import TablePredictor, built_in
from netling.tasks.tables import train_table
from netling.training.model import Model


def train(data: Any, target: Names = None, **options: Any) -> Result:
    """Train a model and score it on rows that it never saw, as `netling train` does.

    `data` is a file, a folder, a data frame, arrays `(x, y)`, or a built-in name. The options are
    the command's, with underscores: `hidden=[128, 64]`, `ignore=["id"]`, `day_first=True`.
    """
    reading, known = ([each.name for each in fields(kind)] for kind in (ReadOptions, Settings))
    given = {one_of("option", name, known + reading): value for name, value in options.items()}
    settings = Settings(target=target, **{name: given[name] for name in given.keys() & known})
    read_options = ReadOptions(**{name: given[name] for name in given.keys() & reading})
    result = _train(data, settings, read_options)
    result.source = fspath(data) if isinstance(data, str | PathLike) else None
    result.options = given | {"target": target}
    result.retrain = partial(train, data, **result.options)
    return result


def _train(data: Any, settings: Settings, read_options: ReadOptions) -> Result:
    if is_image_folder(data):
        settings.refuse(TABLE_OPTIONS, "is for a table's file, but this is a folder")
        return train_folder(data, settings)
    if holds_arrays(built_in(data)):
        data = datasets.load(data)
    elif type(data) is tuple and len(data) == 2 and settings.target is None:
        data = datasets.Dataset(*data)
    if isinstance(data, datasets.Dataset):
        settings.refuse(TABLE_OPTIONS, "is for tables, but this data is arrays")
        return train_arrays(data, settings)
    if not isinstance(data, str | PathLike) or Path(built_in(data)).expanduser().exists():
        settings.refuse(IMAGE_OPTIONS, "is for images, but this data is a table")
    elif settings.target is None:
        raise InputError(f"There is no file or folder {data}. Check the path.")
    return (train_forecast if settings.forecasts else train_table)(data, settings, read_options)


def load(path: str | PathLike[str], into: Model | None = None, *, device: str | None = None) -> Any:
    """Open a saved model, ready to predict or to go on training. No code in the file is run.

    The result is a `Model`, or if it was trained on files, a predictor that takes such.
    A model with classes or functions of your own cannot be rebuilt from a file: make (and compile)
    an instance as you did before, and pass it as `into`. If the file does not fit, it is unchanged.
    A file names no device: the model runs on `device`, or else on the CPU or where `into` does.
    """
    if device is not None:
        device_named(device)  # before the file is read, and `into` changed
    model = model_file.load(path, into)
    model.device = device or model.device
    if "agent" in model.metadata:
        from netling.rl import agent_around

        return agent_around(model)
    if "forecast" in model.metadata:
        return Forecaster.around(model)
    if isinstance(pixels := model.metadata.get("pixels"), dict) and "files" in pixels:
        return ImagePredictor.around(model)
    return TablePredictor.around(model) if "table" in model.metadata else model


def load_predictor(path: str | PathLike[str], device: str = "cpu") -> Predictor:
    model = _no_agent(path, device)
    if isinstance(model, Predictor):
        return model
    return (ImagePredictor if ImagePredictor.suits(model) else ArrayPredictor).around(model)


def export(path: str | PathLike[str], out: str | PathLike[str]) -> None:
    """Write a saved model as ONNX: with its labels or units if `train` made it, else as it is."""
    model = _no_agent(path, "cpu")
    knows_target = isinstance(model, Model) and "target" in model.metadata
    (ArrayPredictor.around(model) if knows_target else model).export_onnx(out)


def _no_agent(path: str | PathLike[str], device: str) -> Any:
    model = load(path, device=device)
    if not isinstance(model, Model | Predictor):
        raise InputError(
            f"{path} holds a reinforcement learning agent. Use nl.load(path).predict(observation)."
        )
    return model
