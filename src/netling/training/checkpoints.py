"""Checkpoints, from which a run that was killed goes on to the same result.

Runs are repeatable, so one is resumed by doing it again: each `fit` in it finds its own checkpoint,
and skips the epochs that are in there. Nothing outside the fit loop needs to know.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.core.pytree import leaves
from netling.core.variable import Variable
from netling.data.arrays import Rows, unconverted
from netling.errors import InputError, ModelFileError
from netling.messages import Message
from netling.serialization import state_file
from netling.training.base import BaseModel
from netling.training.callbacks import Callback
from netling.training.history import History

FEWEST_SECONDS = 3.0  # between two checkpoints, so that a short run writes none
_PAUSE = 50  # times as long as the last one took to write, which keeps their cost at 2%
FILE_NAME = "fit-{}.safetensors"

Values = dict[Variable, Any]


@dataclass
class Checkpoints:
    """Where the fits of one run keep their checkpoints."""

    make_folder: Callable[[], Path]  # called when there is something to write
    earlier: Path | None  # the folder to resume from
    options: str  # whatever shapes the run, besides its data and first weights
    fits: int = 0
    has_warned: bool = False

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Checkpoint every `fit` on arrays in the block."""
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)


current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


class _FitState(NamedTuple):
    """A fit between two epochs. Taking one copies no array."""

    values: Values
    callbacks: list[dict[str, Any]]
    epochs: int
    is_stopped: bool
    seconds: float


class Checkpoint:
    """Of one fit, which starts from the values `first`."""

    def __init__(
        self,
        store: Checkpoints,
        model: BaseModel,
        callbacks: list[Callback],
        run: History,
        sets: list[Rows],
        first: Values,
    ) -> None:
        self.store, self.model, self.callbacks = store, model, callbacks
        self.run, self.sets, self.first = run, sets, first
        store.fits += 1
        self.name = FILE_NAME.format(store.fits)
        self.epochs_written = 0
        self._latest: _FitState | None = None
        self._started = time.perf_counter()
        self._due = self._started + FEWEST_SECONDS

    @cached_property
    def _fingerprint(self) -> str:
        arrays = [unconverted(each) for each in leaves(tuple(self.sets))]
        arrays += map(np.asarray, self.first.values())
        text = self.store.options + str([(each.dtype.name, each.shape) for each in arrays])
        return state_file.checksum(text, {str(at): each for at, each in enumerate(arrays)})

    def resume(self) -> None:
        """Bring the model, the callbacks and the history to where an earlier attempt left them."""
        if self.store.earlier is None or not (path := self.store.earlier / self.name).exists():
            return
        try:
            saved, arrays, _ = state_file.read(path)
        except ModelFileError:
            print(f"{path} is damaged, so its epochs are trained again.", file=sys.stderr)
            return
        if saved.get("fingerprint") != self._fingerprint:
            raise InputError(
                Message(
                    "The checkpoint {path} was made from other data, or by another version of "
                    "netling. Restore the data, or start again with `overwrite=True` in place of "
                    "`resume=True`.",
                    path=path,
                )
            )
        state_file.restore_variables(self.model, arrays)
        parts = {"array": arrays, "variable": state_file.variables_of(self.model)}
        for callback, state in zip(self.callbacks, saved["callbacks"], strict=True):
            vars(callback).update(_unpacked(state, parts))
        self.run.history, self.run.seconds = saved["history"], saved["seconds"]
        self.model.stop_training, self.epochs_written = saved["is_stopped"], self.run.epochs
        print(f"Resuming after epoch {self.run.epochs}.", file=sys.stderr)

    def note(self, values: Values) -> None:
        """Call it between epochs. It writes a checkpoint if one is due."""
        callbacks = [
            {name: copy(value) for name, value in vars(each).items() if value is not self.model}
            for each in self.callbacks
        ]
        now, run = time.perf_counter(), self.run
        seconds = run.seconds + now - self._started
        self._latest = _FitState(values, callbacks, run.epochs, self.model.stop_training, seconds)
        if now >= self._due:
            self.write()

    def write(self) -> None:
        """Write the latest state that was noted. Training goes on even if that fails."""
        state, started = self._latest, time.perf_counter()
        if state is None or state.epochs == self.epochs_written:
            return
        names = {variable: name for name, variable in state_file.variables_of(self.model).items()}
        arrays = {names[each]: np.asarray(value) for each, value in state.values.items()}
        description = {
            "fingerprint": self._fingerprint,
            "callbacks": [_packed(each, names, arrays) for each in state.callbacks],
            "history": {name: each[: state.epochs] for name, each in self.run.history.items()},
            "is_stopped": state.is_stopped,
            "seconds": state.seconds,
        }
        try:
            state_file.write(self.store.make_folder() / self.name, description, arrays)
            self.epochs_written = state.epochs
        except OSError as error:
            if not self.store.has_warned:
                print(f"Cannot write a checkpoint: {error}. Training goes on.", file=sys.stderr)
            self.store.has_warned = True
        now = time.perf_counter()
        self._due = now + max(FEWEST_SECONDS, _PAUSE * (now - started))


def _packed(value: Any, names: dict[Variable, str], arrays: dict[str, Array]) -> Any:
    """A callback's attributes as JSON. Arrays among them are added to `arrays`."""
    if isinstance(value, Variable):
        return {"variable": names[value]}
    if isinstance(value, dict):
        return {"pairs": _packed([[*pair] for pair in value.items()], names, arrays)}
    if isinstance(value, list):
        return [_packed(each, names, arrays) for each in value]
    if hasattr(value, "__array__"):
        arrays[name := f"callbacks/{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    return value


def _unpacked(value: Any, parts: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_unpacked(each, parts) for each in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    return dict(_unpacked(content, parts)) if kind == "pairs" else parts[kind][content]
