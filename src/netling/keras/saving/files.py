"""Saving and loading models and weights, in the format that the file's name asks for."""

import json
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

from netling.core.dtypes import Array
from netling.core.mode import switched
from netling.core.random import seeded
from netling.errors import InputError, ModelFileError, NetlingError, TooLargeError
from netling.files import write_atomically
from netling.keras import objects
from netling.keras.objects import Config
from netling.keras.saving import archive, hdf5, legacy, optimizer_state, weights
from netling.keras.support import unsupported
from netling.nn.symbolic import mapped
from netling.provenance import is_built_in
from netling.training.model import Model

FilePath = str | PathLike[str]
_LEGACY = ".h5", ".hdf5"
_OPTIMIZER = "optimizer/"
_COMPILED = {  # the arguments of `compile`, and where their classes are
    "optimizer": "optimizers",
    "loss": "losses",
    "loss_weights": "losses",
    "metrics": "metrics",
    "weighted_metrics": "metrics",
}
_SPARE_WEIGHTS = 2**20  # for those that a user's layer makes and drops
_FROM_NONSENSE = (
    *(NetlingError, ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError),
    *(RuntimeError, TypeError, ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error),
)


def save_model(
    model: Any,
    filepath: FilePath,
    overwrite: bool = True,
    include_optimizer: bool = True,
    save_format: str | None = None,
) -> None:
    """Write the layers, the weights and the optimizer's state to a `.keras` or an `.h5` file."""
    path = destination(filepath, ".keras", overwrite)
    if save_format not in (None, "h5" if path.suffix in _LEGACY else "keras"):
        raise unsupported(f"save_format={save_format!r} for {path.name}", "Leave it out.")
    if path.name.endswith(".weights.h5"):
        raise InputError(f"{path.name} is a name for save_weights. For save, end it in .keras.")
    config = described(model, include_optimizer)
    text = as_json(config)
    if '"__lambda__"' in text:
        warnings.warn(
            f"The model uses a lambda, and {path.name} holds no code. So load_weights can read it, "
            "but load_model cannot. For that, use a named function and custom_objects.",
            stacklevel=2,
        )
    state = _optimizer_state(model) if "compile_config" in config else []
    if path.suffix in _LEGACY:
        content = hdf5.encode(legacy.contents_of(model, config, state))
    else:
        arrays = weights.arrays_of(model) | weights.in_group(_OPTIMIZER, state)
        content = archive.encode(text, arrays)
    write_atomically(path, content)


def save_weights(model: Any, filepath: FilePath, overwrite: bool = True) -> None:
    """Write the weights and the optimizer's state to a `.weights.h5` file."""
    path = destination(filepath, ".weights.h5", overwrite)
    if not (model.built or model.weights):
        raise InputError("The model has no weights yet. Give it an Input, or call it on some data.")
    if path.name.endswith(".weights.h5"):
        state = weights.in_group(_OPTIMIZER, _optimizer_state(model))
        contents = hdf5.Contents(weights.arrays_of(model) | state, {})
    else:
        contents = legacy.contents_of(model, None, [])
    write_atomically(path, hdf5.encode(contents))


def destination(filepath: FilePath, ending: str, overwrite: bool = True) -> Path:
    path = Path(filepath).expanduser()
    if not path.name.endswith((ending, *_LEGACY)):
        raise InputError(f"The file's name must end in {ending}, as in '{path.stem}{ending}'.")
    if not overwrite and path.exists():
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
    return path


def _optimizer_state(model: Any) -> list[Array]:
    if model.optimizer is None:
        return []
    return optimizer_state.arrays_of(model.optimizer, model.trainable_weights)


def described(model: Any, with_optimizer: bool = True) -> Config:
    """The model's configuration, and how it was built and compiled."""
    with objects.sharing():
        config: Config = objects.serialize(model)
    if model._input_spec is not None and model._graph is None:
        shapes = mapped(lambda spec: [None, *spec.shape], model._input_spec)
        config.setdefault("build_config", {"input_shape": shapes})
    if with_optimizer and model._compilation and is_built_in(type(model).compile):
        arguments = {"optimizer": model.optimizer, **model._compilation.arguments}
        config["compile_config"] = objects.serialize(arguments)
    return config


def as_json(config: Config, **options: Any) -> str:
    def refuse(value: Any) -> None:
        raise InputError(
            f"Keras's files cannot hold {value!r:.60}. Give its class, or the layer that takes it, "
            "a get_config. Or save only the weights, with save_weights."
        )

    options.setdefault("default", refuse)
    return json.dumps(config, **options)


@contextmanager
def _reading(filepath: FilePath) -> Iterator[IO[bytes]]:
    path = Path(filepath).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if not path.is_file():
        raise ModelFileError(
            f"{path} is no file. netling.keras reads .keras and .h5 files, but no SavedModel."
        )
    with path.open("rb") as file:
        try:
            yield file
        except TooLargeError:
            raise
        except InputError as error:
            raise ModelFileError(f"Cannot load {path}: {error}") from None
        except _FROM_NONSENSE as error:  # the cause stays, as it may lie in the user's own layer
            raise ModelFileError(
                f"Cannot load {path}: it is damaged, or not from Keras ({error!r:.200}). For a "
                "file of nl.Model.save, use nl.load."
            ) from error


def _is_archive(file: IO[bytes]) -> bool:
    return file.read(2) == b"PK"


def load_model(
    filepath: FilePath,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """The model in a `.keras` or an `.h5` file. No code in it runs, whatever `safe_mode` is.

    The user's own classes and functions come from `custom_objects`, or are registered.
    """
    with _reading(filepath) as file, objects.custom_object_scope(custom_objects):
        if _is_archive(file):
            config, arrays = archive.decode(file)
            model, groups = _rebuilt_for(config, arrays), weights.groups_of(arrays)
            matches, state = weights.matches(model, groups), groups.get(_OPTIMIZER, [])
        else:
            contents = hdf5.decode(file, legacy.ATTRIBUTES)
            model = _rebuilt_for(config := legacy.config_of(contents), contents.arrays)
            matches, state = legacy.matches(model, contents), legacy.optimizer_state(contents)
        weights.assign(matches)
        if compile and _compile(model, config):
            optimizer_state.restore(model.optimizer, model.trainable_weights, state)
    return model


def _rebuilt_for(config: Config, arrays: Mapping[str, Array]) -> Any:
    """The model, unless it is far larger than the file. A seeded program's draws do not shift."""
    budget = sum(array.size for array in arrays.values()) + _SPARE_WEIGHTS
    with seeded(0), switched("weight_budget", budget):
        return _rebuilt(config)


def _rebuilt(config: Config) -> Any:
    with objects.sharing():
        model: Any = objects.deserialize(config)
    if not isinstance(model, Model):
        raise InputError(f"It describes {model!r:.60}, which is no model.")
    shape = (config.get("build_config") or {}).get("input_shape")
    if shape and not model.declared_inputs() and model.has_forward:
        model.build_from_config({"input_shape": shape})  # type: ignore[attr-defined]
    return model


def _compile(model: Any, config: Config) -> bool:
    saved = config.get("compile_config") or {}
    if not saved.get("optimizer") or not is_built_in(type(model).compile):
        return False
    try:
        model.compile(**{name: _revived(saved.get(name), at) for name, at in _COMPILED.items()})
    except InputError as error:
        raise InputError(f"{error} Or pass compile=False, if you only predict.") from None
    return True


def _revived(saved: Any, module: str) -> Any:
    """Older files name no module, although losses and metrics have classes of the same names."""
    if isinstance(saved, list):
        return [_revived(each, module) for each in saved]
    if not isinstance(saved, dict):
        return saved
    if "class_name" in saved:
        return objects.deserialize({"module": f"keras.{module}"} | saved)
    return {key: _revived(each, module) for key, each in saved.items()}


def model_from_json(json_string: str, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """A model with new weights, from what `to_json` returned."""
    with objects.custom_object_scope(custom_objects):
        model = _rebuilt(config := archive.parsed(json_string))
        _compile(model, config)
    return model


def load_weights(
    model: Any, filepath: FilePath, skip_mismatch: bool = False, by_name: bool = False
) -> None:
    """From any of Keras's files. As in Keras, an optimizer that has taken steps is restored too."""
    with _reading(filepath) as file:
        is_archive = _is_archive(file)
        contents = None if is_archive else hdf5.decode(file, legacy.ATTRIBUTES)
        if contents and legacy.is_legacy(contents):
            weights.assign(legacy.matches(model, contents, by_name), skip_mismatch)
            return
        if by_name:
            raise InputError("by_name is only for older .h5 files. Leave it out.")
        groups = weights.groups_of(contents.arrays if contents else archive.decode(file)[1])
        if groups and not model.weights:
            raise InputError("The model has no weights yet. Give it an Input, or call it first.")
        weights.assign(weights.matches(model, groups), skip_mismatch)
        if model.optimizer is not None and model.optimizer.slots:
            state = groups.get(_OPTIMIZER, [])
            optimizer_state.restore(model.optimizer, model.trainable_weights, state)
