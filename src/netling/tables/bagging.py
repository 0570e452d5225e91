"""Training all members of an ensemble at once, each without one fold of the rows."""

import math

import numpy as np

from netling.core.creation import arange
from netling.core.dtypes import FLOAT32, Array
from netling.core.maths import exp, square
from netling.core.random import numpy_generator
from netling.core.tensor import Tensor
from netling.models.tabular_layers import Ensemble
from netling.nn.activations import log_softmax
from netling.training.callbacks import Callback
from netling.training.logs import Logs
from netling.training.model import Model

NO_FOLD = -1  # of rows that are always trained on
PADDING = -2  # of rows that only fill up the last batch
_FEWEST_GROUPS = 20  # fewer are too precious to hold out, and would tell little
_MOST_SNAPSHOTS = 50


def assign_folds(targets: Array, classifies: bool, groups: Array | None, count: int) -> Array:
    """Each row's fold. A group stays together, and every fold gets a fair sample of the targets."""
    groups = np.arange(len(targets)) if groups is None else groups
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_rows) < _FEWEST_GROUPS:
        return np.full(len(targets), NO_FOLD)
    keys = targets[first_rows] if classifies else targets[first_rows, 0]
    order = np.lexsort((numpy_generator().random(len(keys)), keys))
    folds = np.empty(len(keys), int)
    folds[order] = np.arange(len(keys)) % count
    if classifies:  # so that even a class of one row is learnt
        folds[group_of_row[np.unique(targets, return_index=True)[1]]] = NO_FOLD
    return folds[group_of_row]


class Bagging(Model):
    """Trains an `Ensemble` on targets whose last column is the row's fold.

    Member `i` never learns from fold `i`, so its loss on those rows is a validation loss that
    comes with the training pass and costs nothing more. `folds` are those of all rows.
    """

    def __init__(self, ensemble: Ensemble, folds: Array) -> None:
        super().__init__()
        self.ensemble = ensemble
        held = np.count_nonzero((folds >= 0) & (folds < ensemble.members))
        trained = ensemble.members * np.count_nonzero(folds != PADDING) - held
        self.held_share, self.trained_share = (
            float(count / (ensemble.members * len(folds))) for count in (held, trained)
        )

    def train_step(
        self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None
    ) -> dict[str, Tensor]:
        targets, folds = y[:, :-1], y[:, -1]
        held = (folds == arange(self.ensemble.members)[:, None]).astype(FLOAT32)
        trained = (1 - held) * (folds != PADDING)
        scores = self._scores(self.ensemble.answers(x), targets)
        logs = {name: (each * trained).mean() / self.trained_share for name, each in scores.items()}
        if self.held_share:
            for name, each in scores.items():
                logs[f"val_{name}"] = (each * held).mean() / self.held_share
        logs["loss"].backward()
        assert self.optimizer is not None
        self.optimizer.step(self)
        return logs

    def _scores(self, answers: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """One value for each member and row."""
        if not self.ensemble.classifies:
            return {"loss": square(answers - targets).mean(-1)}
        truth = (targets == arange(self.ensemble.outputs)).astype(FLOAT32)
        logarithms = log_softmax(answers)
        return {
            "loss": -(logarithms * truth).sum(-1),
            "brier": square(exp(logarithms) - truth).sum(-1),
        }


class AverageAroundBest(Callback):
    """Ends training with the mean of the weights over the epochs around the best one.

    The mean cancels the noise of single steps. Classes are judged by the Brier score, since a few
    confident mistakes make cross-entropy rise long before the predictions get worse.
    """

    def __init__(self, epochs: int) -> None:
        self.epochs, self.stride = epochs, math.ceil(epochs / _MOST_SNAPSHOTS)
        self.scores: list[float] = []
        self.snapshots: dict[int, list[Array]] = {}

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        # With no rows held out, a later epoch counts as a better one.
        self.scores.append(logs.get("val_brier", logs.get("val_loss", -epoch)))
        if (self.epochs - 1 - epoch) % self.stride == 0:
            self.snapshots[epoch] = [weight.snapshot() for weight in self.model.trainable_weights]

    def on_train_end(self, logs: Logs) -> None:
        if not self.snapshots:
            return
        smoothed = np.convolve(np.pad(self.scores, 1, "edge"), np.ones(3), "valid")
        best = self.kept_epoch = int(smoothed.argmin())
        # An ensemble bears more training than its members do, so the span reaches further ahead.
        first, last = best - best // 4, best + best // 2 + 1
        chosen = [epoch for epoch in self.snapshots if first <= epoch <= last]
        chosen = chosen or [min(self.snapshots, key=lambda epoch: abs(epoch - best))]
        for index, weight in enumerate(self.model.trainable_weights):
            weight.assign(sum(self.snapshots[epoch][index] for epoch in chosen) / len(chosen))
        self.snapshots.clear()
