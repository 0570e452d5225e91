"""Losses on samples of rows, beside their baseline: the loss of the best constant guess."""

import math
from typing import Any

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.mode import no_grad
from netling.core.pytree import Tree, leaves, map_leaves
from netling.core.tensor import Tensor
from netling.data.arrays import Rows
from netling.nn import losses
from netling.nn.activations import sigmoid, softmax
from netling.nn.logits import logits_of
from netling.training.model import Model

_BATCH = 2**17  # input elements


def row_size(tree: Tree) -> int:
    """The number of elements in one row of all the arrays."""
    return sum(each[0].size for each in leaves(tree))


def as_batch(x: Tree, rows: slice) -> Tree:
    """Some rows of the inputs, as `forward` gets them."""
    return map_leaves(lambda each: as_tensor(each[rows].astype(FLOAT32)), x)


def outputs_of(model: Model, x: Tree) -> Tree:
    """The model's outputs by NumPy, which compiles nothing. They remember their logits."""

    def joined(*parts: Tensor) -> Tensor:
        values = as_tensor(np.concatenate([raw_values(each) for each in parts]))
        if (logits := logits_of(parts[0])) is None:
            return values
        return sigmoid(values) if logits.activation == "sigmoid" else softmax(values)

    step = max(_BATCH // row_size(x), 1)
    with no_grad(), np.errstate(all="ignore"):
        batches = [
            model(as_batch(x, slice(start, start + step)), training=False)
            for start in range(0, len(leaves(x)[0]), step)
        ]
        return map_leaves(joined, *batches)


def raw_values(outputs: Tensor) -> Array:
    """The logits behind probabilities, and any other outputs as they are."""
    logits = logits_of(outputs)
    return (outputs if logits is None else logits.values).numpy()


class OutputLoss:
    """One output's loss, which counts `weight` times. A model's only output has no `name`."""

    def __init__(
        self, name: str, loss: losses.Loss, weight: float, training: Rows, outputs: Tree
    ) -> None:
        self.name, self.loss, self.weight = name, loss, weight
        self.of_output = f" of the output {name!r}" if name else ""  # for sentences
        own = self.select(outputs)
        self.shape = own.shape[1:]
        self.is_binary = isinstance(loss, losses.BinaryCrossEntropy)
        fits = losses.fits(self.select(training.y).shape, own.shape)
        self.is_regression = fits and not loss.is_classification
        if isinstance(loss, losses.MeanAbsoluteError):
            self._guess = np.median(self.truth(training), 0)
        elif loss.is_classification or self.is_regression:
            has_weights = training.weights is not None and training.weights.any()
            weights = training.weights if has_weights else None
            self._guess = np.average(self.truth(training), 0, weights)
        else:  # a loss of the user's own, so the model's mean answer has to do
            self._guess = own.numpy().mean(0)

    def select(self, tree: Tree) -> Any:
        """This output's part of the model's outputs, or of the targets."""
        return tree

    def truth(self, rows: Rows) -> Array:
        """The targets in the shape of the outputs; labels become one-hot rows."""
        y: Array = self.select(rows.y)
        if y.size == len(y) * math.prod(self.shape):
            return y.reshape(-1, *self.shape).astype(FLOAT64)
        return np.asarray(y.reshape(-1, *self.shape[:-1], 1) == np.arange(self.shape[-1]), FLOAT32)

    def __call__(self, outputs: Tree, rows: Rows) -> float:
        return self._loss_of(self.select(outputs), rows)

    def of_raw_values(self, values: Array, rows: Rows) -> float:
        """The loss of these logits, or for a regression of these predictions."""
        if self.loss.is_classification:
            return self._loss_of(self.probabilities(values), rows)
        return self._loss_of(as_tensor(values.astype(FLOAT32)), rows)

    def _loss_of(self, predictions: Tensor, rows: Rows) -> float:
        with no_grad(), np.errstate(all="ignore"):
            value = float(self.loss(predictions, self.select(rows.y), rows.weights).numpy())
        return value if math.isfinite(value) else math.inf

    def baseline(self, rows: Rows) -> float:
        """The loss of giving every row the same answer: the mean, or each class's share."""
        guesses = np.broadcast_to(self._guess, (len(rows.chosen), *self.shape))
        if self.loss.is_classification:
            chances = guesses.clip(1e-4, 1 - 1e-4)
            guesses = np.log(chances / (1 - chances) if self.is_binary else chances)
        return self.of_raw_values(guesses, rows)

    def probabilities(self, logits: Array) -> Tensor:
        """They suit a cross-entropy whether or not it expects logits."""
        with np.errstate(all="ignore"):
            return (sigmoid if self.is_binary else softmax)(logits.astype(FLOAT32))

    def signal(self, outputs: Tree, rows: Rows) -> float:
        """How far beyond chance outputs and targets are correlated, in standard deviations."""
        answers = self.select(outputs)
        if self.loss.is_classification:
            answers = self.probabilities(raw_values(answers))
        elif not self.is_regression:
            return 0.0
        guesses, truth = (
            (each - each.mean(0)).reshape(len(each), -1)
            for each in (answers.numpy().astype(FLOAT64), self.truth(rows))
        )
        products = (guesses * truth).sum(1)
        return float(products.sum() / (np.sqrt(np.square(products).sum()) or 1))


class LossEvaluator:
    """A model's compiled loss: the weighted sum of the losses of its `outputs`."""

    def __init__(self, model: Model, training: Rows, outputs: Tree) -> None:
        self.outputs = [OutputLoss("", model.objective.loss, 1.0, training, outputs)]

    def __call__(self, outputs: Tree, rows: Rows) -> float:
        return sum(each.weight * each(outputs, rows) for each in self.outputs if each.weight)

    def of_model(self, model: Model, rows: Rows) -> float:
        return self(outputs_of(model, rows.x), rows)

    def baseline(self, rows: Rows) -> float:
        return sum(each.weight * each.baseline(rows) for each in self.outputs if each.weight)


def named_leaves(tree: Tree) -> dict[str, Any]:
    return {"": tree}
