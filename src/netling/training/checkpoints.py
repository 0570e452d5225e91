"""Checkpoints, from which a run that was killed goes on to the same result.

Runs are repeatable, so one is resumed by doing it again: each `fit` in it, or each `learn` of an
agent, finds its own checkpoint and skips the work that is in there. Nothing else needs to know.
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
        """Checkpoint every `fit` on arrays, and every `learn`, in the block."""
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)


current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


class CheckpointFile:
    """The file of the next fit in a run. Its fingerprint says what that fit started from."""

    def __init__(self, store: Checkpoints) -> None:
        self.store = store
        store.fits += 1
        self.name = FILE_NAME.format(store.fits)
        self._due = time.perf_counter() + FEWEST_SECONDS

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    @property
    def earlier(self) -> Path | None:
        """The file that an earlier attempt has left."""
        path = self.store.earlier and self.store.earlier / self.name
        return path if path and path.exists() else None

    def read(self, fingerprint: str) -> state_file.StateFile | None:
        if (path := self.earlier) is None:
            return None
        try:
            found = state_file.read(path)
        except ModelFileError:
            print(f"{path} is damaged, so its training is done again.", file=sys.stderr)
            return None
        if found.description.get("fingerprint") != fingerprint:
            raise InputError(
                Message(
                    "The checkpoint {path} was made from other data, or by another version of "
                    "netling. Restore the data, or start again with `overwrite=True` in place of "
                    "`resume=True`.",
                    path=path,
                )
            )
        return found

    def save(self, fingerprint: str, description: dict[str, Any], arrays: dict[str, Array]) -> bool:
        """Whether it was written. Training goes on even if not."""
        started, description = time.perf_counter(), description | {"fingerprint": fingerprint}
        try:
            state_file.write(self.store.make_folder() / self.name, description, arrays)
        except OSError as error:
            if not self.store.has_warned:
                print(f"Cannot write a checkpoint: {error}. Training goes on.", file=sys.stderr)
            self.store.has_warned = True
            return False
        finally:
            now = time.perf_counter()
            self._due = now + max(FEWEST_SECONDS, _PAUSE * (now - started))
        return True


class _FitState(NamedTuple):
    """A fit between two epochs. Taking one copies no array."""

    values: Values
    callbacks: list[dict[str, Any]]
    epochs: int
    is_stopped: bool
    seconds: float


class Checkpoint(CheckpointFile):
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
        super().__init__(store)
        self.model, self.callbacks = model, callbacks
        self.run, self.sets, self.first = run, sets, first
        self.epochs_written = 0
        self._latest: _FitState | None = None
        self._started = time.perf_counter()

    @cached_property
    def _fingerprint(self) -> str:
        arrays = [unconverted(each) for each in leaves(tuple(self.sets))]
        arrays += map(np.asarray, self.first.values())
        text = self.store.options + str([(each.dtype.name, each.shape) for each in arrays])
        return state_file.checksum(text, {str(at): each for at, each in enumerate(arrays)})

    def resume(self) -> None:
        """Bring the model, the callbacks and the history to where an earlier attempt left them."""
        found = self.earlier and self.read(self._fingerprint)  # which takes a pass over the data
        if not found:
            return
        saved, arrays, _ = found
        state_file.restore_variables(self.model, arrays)
        parts = {"array": arrays, "variable": state_file.variables_of(self.model)}
        for callback, state in zip(self.callbacks, saved["callbacks"], strict=True):
            vars(callback).update(unpacked(state, parts))
        self.run.history, self.run.seconds = saved["history"], saved["seconds"]
        self.model.stop_training, self.epochs_written = saved["is_stopped"], self.run.epochs
        print(f"Resuming after epoch {self.run.epochs}.", file=sys.stderr)

    def note(self, values: Values) -> None:
        """Call it between epochs. It writes a checkpoint if one is due."""
        callbacks = [
            {name: copy(value) for name, value in vars(each).items() if value is not self.model}
            for each in self.callbacks
        ]
        run = self.run
        seconds = run.seconds + time.perf_counter() - self._started
        self._latest = _FitState(values, callbacks, run.epochs, self.model.stop_training, seconds)
        if self.is_due:
            self.write()

    def write(self) -> None:
        """Write the latest state that was noted."""
        state = self._latest
        if state is None or state.epochs == self.epochs_written:
            return
        names = {variable: name for name, variable in state_file.variables_of(self.model).items()}
        arrays = {names[each]: np.asarray(value) for each, value in state.values.items()}
        description = {
            "callbacks": [packed(each, names, arrays) for each in state.callbacks],
            "history": {name: each[: state.epochs] for name, each in self.run.history.items()},
            "is_stopped": state.is_stopped,
            "seconds": state.seconds,
        }
        if self.save(self._fingerprint, description, arrays):
            self.epochs_written = state.epochs


def packed(value: Any, names: dict[Variable, str], arrays: dict[str, Array]) -> Any:
    """State, such as a callback's attributes, as JSON. Arrays among them are added to `arrays`."""
    if isinstance(value, Variable):
        return {"variable": names[value]}
    if isinstance(value, dict):
        return {"pairs": packed([[*pair] for pair in value.items()], names, arrays)}
    if isinstance(value, list):
        return [packed(each, names, arrays) for each in value]
    if hasattr(value, "__array__"):
        arrays[name := f"state/{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    return value


def unpacked(value: Any, parts: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [unpacked(each, parts) for each in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    return dict(unpacked(content, parts)) if kind == "pairs" else parts[kind][content]
