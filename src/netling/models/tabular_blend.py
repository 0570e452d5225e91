"""Blending several ensembles, with shares that their out-of-fold outputs decide."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.core.creation import tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.maths import log
from netling.core.shapes import stack, transpose
from netling.core.tensor import Tensor
from netling.models.tabular_bagging import row_losses
from netling.models.tabular_layers import TabularEnsemble
from netling.models.task import TrainingTask
from netling.nn import losses
from netling.nn.activations import softmax
from netling.nn.layer import Layer
from netling.preprocessing import portable
from netling.serialization.configuration import serializable
from netling.training.model import Model

_PICKS = 12
_MOST_OUTPUTS = 30_000  # that are enough to choose a few numbers by
_SCALES = 1.08 ** np.arange(-6, 13)
_SHARPER_TOGETHER = 1.05  # an average is less overconfident than the members that it is chosen on
_PREDICTION_BATCH = 64


@serializable
class EnsembleBlend(Layer):
    """A weighted mean of ensembles, times `scale` plus `offset`. For classes, of probabilities.

    Each ensemble has a scale of its own too, since they smooth their labels differently.
    """

    def __init__(self, ensembles: list[TabularEnsemble], **options: Any) -> None:
        super().__init__(**options)
        self._keep(ensembles, np.ones(len(ensembles)), np.ones(len(ensembles)))
        self.scale = self.add_weight((), "ones", trainable=False)
        self.offset = self.add_weight((ensembles[0].outputs,), "zeros", trainable=False)

    def _keep(self, ensembles: list[TabularEnsemble], shares: Array, scales: Array) -> None:
        self.ensembles, shape = ensembles, (len(ensembles), 1, 1)
        self.shares, self.own_scales = (self.add_weight(shape, "ones", False) for _ in range(2))
        self.shares.assign((shares / shares.sum()).reshape(shape))
        self.own_scales.assign(scales.reshape(shape))

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.own_scales * stack([each(x) for each in self.ensembles])
        return self._mean(outputs, self.shares) * self.scale + self.offset

    def _mean(self, outputs: Tensor, shares: Tensor) -> Tensor:
        if self.ensembles[0].classifies:
            return log((shares * softmax(outputs)).sum(0) + 1e-30)
        return (shares * outputs).sum(0)

    def choose(
        self, ensembles: Sequence[TabularEnsemble], outputs: Array, task: TrainingTask, held: Array
    ) -> Array:
        """Blend the ensembles whose out-of-fold `outputs` for the rows `held` do best together.

        It picks one at a time, the same again if that is best, and returns the blend's own
        out-of-fold outputs.
        """
        sample = np.arange(len(held))[:: math.ceil(outputs[0].size / _MOST_OUTPUTS)]
        rows = held[sample]
        own_scales = np.array([_best_scale(task, rows, each) for each in outputs[:, sample]])
        outputs = own_scales[:, None, None] * outputs

        def mean(counts: Array, places: Array | slice) -> Array:
            shares = tensor(counts / counts.sum(), FLOAT32)[:, None, None]
            return self._mean(tensor(outputs[:, places], FLOAT32), shares).numpy()

        def loss(counts: Array) -> float:
            return mean_loss(task, rows, _centred(task, rows, mean(counts, sample)))

        counts = np.zeros(len(ensembles))
        for _ in range(_PICKS if len(ensembles) > 1 else 1):
            counts = min(counts + np.eye(len(ensembles)), key=loss)
        used, blended = np.flatnonzero(counts).tolist(), mean(counts, slice(None))
        self._keep([ensembles[index] for index in used], counts[used], own_scales[used])
        scale = _best_scale(task, rows, blended[sample])
        together = scale * _SHARPER_TOGETHER if task.classifies else scale
        self.scale.assign(together)
        self.offset.assign(_offset(task, held, together * blended))
        return _centred(task, held, scale * blended)


def _best_scale(task: TrainingTask, rows: Array, outputs: Array) -> float:
    """Temperature scaling for classes, which undoes label smoothing."""
    if not task.classifies:
        return 1.0
    errors = [mean_loss(task, rows, _centred(task, rows, each * outputs)) for each in _SCALES]
    return float(_SCALES[np.argmin(errors)])


def _centred(task: TrainingTask, rows: Array, outputs: Array) -> Array:
    return np.asarray(outputs + _offset(task, rows, outputs))


def _offset(task: TrainingTask, rows: Array, outputs: Array) -> Array:
    """What makes the predictions right on average."""
    weights = np.ones(len(rows)) if task.weights is None else task.weights[rows]
    if task.classifies:
        return class_biases(task.y[rows], outputs, weights)
    if task.loss == "mse":  # training discounts outliers, but they belong to the mean
        return np.asarray(np.average(task.y[rows] - outputs, 0, weights))
    return np.zeros(task.outputs)


def class_biases(labels: Array, logits: Array, weights: Array) -> Array:
    """With these added to the logits, each class is expected about as often as it occurs."""
    counts, biases = np.bincount(labels, weights, logits.shape[1]), np.zeros(logits.shape[1])
    for _ in range(3):
        biases += np.log((counts + 1) / (weights @ portable.softmax(logits + biases) + 1))
    return biases


def mean_loss(task: TrainingTask, rows: Array, outputs: Array) -> float:
    y = task.y[rows]
    if task.classifies:  # a row's worth of doubt, or flawless rows would ask for certainty
        y = ((y[:, None] == np.arange(task.outputs)) * len(y) + 1 / task.outputs) / (len(y) + 1)
    each = row_losses(losses.get(task.loss), tensor(outputs, FLOAT32), tensor(y, FLOAT32)).numpy()
    return float(np.average(each, weights=None if task.weights is None else task.weights[rows]))


def member_outputs(model: EnsembleBlend | TabularEnsemble, x: Array, device: str) -> Array:
    """Of shape (rows, members, outputs). Where the members disagree, the ensemble is unsure."""
    ensembles = model.ensembles if isinstance(model, EnsembleBlend) else [model]
    members = [_Members(each, device) for each in ensembles]
    return np.concatenate([each.predict(x, batch_size=_PREDICTION_BATCH) for each in members], 1)


class _Members(Model):
    def __init__(self, ensemble: TabularEnsemble, device: str) -> None:
        super().__init__()
        self.ensemble, self.device = ensemble, device

    def forward(self, x: Tensor) -> Tensor:
        return transpose(self.ensemble.member_outputs(x), (1, 0, 2))
