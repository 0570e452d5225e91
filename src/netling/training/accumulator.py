"""Adding up losses and metrics inside compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from netling.core.creation import arange, zeros
from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.maths import isfinite, where
from netling.core.mode import no_grad, switched
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError
from netling.training.logs import Logs

if TYPE_CHECKING:
    from netling.training.model import Model

EPOCHS_KEPT = 128  # so many can run in one native call


class _Sum:
    """A float32 sum that carries its rounding error along (Kahan), and its value in past epochs."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.total, self.excess = (Variable(zeros(shape), trainable=False) for _ in range(2))
        self.past = Variable(zeros((EPOCHS_KEPT, *shape)), trainable=False)

    def add(self, value: Tensor) -> None:
        before, corrected = self.total.read(), value - self.excess
        self.total.assign(before + corrected)
        self.excess.assign(where(isfinite(self.total), self.total - before - corrected, 0))


class MetricAccumulator:
    """Runs a model's step on batches, and keeps the sums from which each epoch's logs follow."""

    def __init__(self, training: bool) -> None:
        self.training = training
        self.sums: dict[str, _Sum] = {}

    def add_batch(self, model: Model, x: Tensor, y: Tensor, weights: Tensor | None) -> None:
        x = x.astype(FLOAT32)
        step = model.train_step if self.training else model.test_step
        with (
            switched("recording", self.training),
            switched("training", None if self.training else False),
            switched("generator", model.random),
        ):
            logs = _as_logs(step(x, y) if weights is None else step(x, y, weights))
        with no_grad():
            predictions = logs.pop("predictions", None)
            sums = {name: value.astype(FLOAT32).mean() * len(x) for name, value in logs.items()}
            for name, metric in model.objective.metrics.items():
                predictions = model(x, training=False) if predictions is None else predictions
                sums.setdefault(name, metric.rows(predictions, y, model.objective.loss).sum(0))
            for name, value in sums.items():
                if name not in self.sums:
                    self.sums[name] = _Sum(value.shape)
                self.sums[name].add(value)

    def close_epoch(self, slot: Tensor) -> None:
        for each in self.sums.values():
            is_slot = (arange(EPOCHS_KEPT) == slot).reshape(-1, *[1] * each.total.ndim)
            each.past.assign(where(is_slot, each.total, each.past))
        self.reset()

    def reset(self) -> None:
        for each in self.sums.values():
            each.total.assign(0)
            each.excess.assign(0)

    def running_loss(self) -> float:
        return float(self.sums["loss"].total.data) if self.sums else 0.0  # type: ignore[arg-type]

    def logs(
        self, model: Model, epochs: int, rows: int, variance: Callable[[], Array]
    ) -> list[Logs]:
        """The logs of the first `epochs` slots."""
        columns = {}
        for name, each in self.sums.items():
            averages = np.asarray(each.past.data)[:epochs].astype(FLOAT64) / rows
            metric = model.objective.metrics.get(name)
            with np.errstate(all="ignore"):
                columns[name] = (metric.finish(averages, variance) if metric else averages).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _as_logs(result: object) -> dict[str, Tensor]:
    logs = {"loss": result} if isinstance(result, Tensor) else result
    if not (
        isinstance(logs, dict)
        and "loss" in logs
        and all(isinstance(value, Tensor) for value in logs.values())
    ):
        raise InputError(
            "A model's step must return the loss, or a dictionary of tensors with the key 'loss', "
            f"but returned {result!r:.80}."
        )
    return {"loss": logs["loss"], **logs}
