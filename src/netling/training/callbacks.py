"""Code that runs between epochs or batches."""

import math
import time
from collections.abc import Callable
from os import PathLike, fspath
from typing import Any

from netling.core.dtypes import Array
from netling.core.variable import Variable
from netling.errors import InputError, choose, number, whole_number

Logs = dict[str, float]  # the loss and the metrics of one epoch, by name


class Callback:
    """Define any of these methods. Epochs and batches are counted from 0.

    `self.model` is the model in training; set `self.model.stop_training = True` to stop.
    """

    model: Any  # an `nl.Model`
    kept_epoch: int | None = None  # set it on going back to an earlier epoch's weights

    def on_train_begin(self, logs: Logs) -> None: ...

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None: ...

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """`logs` has the epoch's loss so far. Defining this returns to Python after each batch."""

    def on_progress(self) -> None:
        """Runs whenever compiled code returns to Python, which is about every 20 ms."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None: ...

    def on_train_end(self, logs: Logs) -> None:
        """Runs however training ends: also after Ctrl-C or divergence."""


class _AfterEpoch(Callback):
    def __init__(self, function: Callable[[int, Logs], object]) -> None:
        self.function = function

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.function(epoch, logs)


def get(callback: Any) -> Callback:
    """A plain function of `(epoch, logs)` is called after each epoch."""
    if isinstance(callback, Callback):
        return callback
    if callable(callback) and not isinstance(callback, type):
        return _AfterEpoch(callback)
    raise InputError(
        "A callback must be an instance of nl.Callback, such as nl.EarlyStopping(), or a function "
        f"of (epoch, logs), but got {callback!r:.60}."
    )


class OutOfTime(Exception):
    """A `fit` went past its `TimeLimit`."""


class TimeLimit(Callback):
    """Ends every `fit` that is given it with `OutOfTime`, once `seconds` from now have passed."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.perf_counter() + seconds

    def on_progress(self) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTime


class _Monitoring(Callback):
    """Follows one entry of the logs: by default the validation loss, or else the loss."""

    def __init__(self, monitor: str | None, mode: str, min_delta: float) -> None:
        self.monitor, self.mode, self.min_delta = monitor, mode, number("min_delta", min_delta)
        self._sign = choose("mode", mode, {"auto": 0, "min": 1, "max": -1})
        if not self._sign:
            rises = any(word in (monitor or "").lower() for word in ("acc", "r2", "auc", "score"))
            self._sign = -1 if rises else 1
        self.on_train_begin({})

    def on_train_begin(self, logs: Logs) -> None:
        self.best = self._sign * math.inf
        self.best_epoch: int | None = None

    def improves(self, epoch: int, logs: Logs) -> bool:
        name = self.monitor or ("val_loss" if "val_loss" in logs else "loss")
        if name not in logs:
            raise InputError(
                f"{type(self).__name__} monitors {name!r}, but the logs have only {list(logs)}. "
                "Pass validation_split to fit(), or add the metric in compile()."
            )
        if not self._sign * logs[name] < self._sign * self.best - self.min_delta:
            return False
        self.best, self.best_epoch = logs[name], epoch
        return True


class EarlyStopping(_Monitoring):
    """Stops after `patience` epochs without improvement.

    The best epoch's weights are restored however training ends.
    """

    def __init__(
        self,
        monitor: str | None = None,
        min_delta: float = 0.0,
        patience: int = 10,
        mode: str = "auto",
        restore_best_weights: bool = True,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = whole_number("patience", patience, 0)
        self.restore_best_weights = restore_best_weights

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self._best_weights: dict[Variable, Array] = {}
        self.kept_epoch = None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not self.improves(epoch, logs):
            best_epoch = -1 if self.best_epoch is None else self.best_epoch
            self.model.stop_training |= epoch - best_epoch >= self.patience
        elif self.restore_best_weights:
            with self.model._locks.use:
                self._best_weights = {weight: weight.hold() for weight in self.model.weights}
            self.kept_epoch = epoch

    def on_train_end(self, logs: Logs) -> None:
        with self.model._locks.use:
            for weight, value in self._best_weights.items():
                weight.restore(value)


class ModelCheckpoint(_Monitoring):
    """Saves the model after each epoch, or each best one. `{epoch}` in the path counts from 1."""

    def __init__(
        self,
        filepath: str | PathLike[str],
        monitor: str | None = None,
        save_best_only: bool = False,
        mode: str = "auto",
    ) -> None:
        super().__init__(monitor, mode, 0.0)
        self.filepath, self.save_best_only = fspath(filepath), save_best_only

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not self.save_best_only or self.improves(epoch, logs):
            try:
                path = self.filepath.format(epoch=epoch + 1, **logs)
            except (KeyError, IndexError, ValueError):
                path = self.filepath  # the braces are part of the name
            self.model.save(path)


def validation_logs(logs: Logs) -> Logs:
    return {f"val_{name}": value for name, value in logs.items()}


def describe(logs: Logs) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in logs.items())
