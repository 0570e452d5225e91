"""Losses on samples of rows, beside that of the best constant guess."""

import math

import numpy as np

from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, FLOAT64, Array
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.data.arrays import Rows
from netling.nn import losses
from netling.nn.activations import sigmoid, softmax
from netling.training.model import Model
from netling.training.samples import copied

_BATCH = 2**17  # input elements


def drawn(rows: Rows, most: int) -> Rows:
    """At most so many of a set's rows, in a random order that is always the same."""
    return copied(rows, np.random.default_rng(0).permutation(rows.chosen)[:most])


def halves(rows: Rows) -> tuple[Rows, Rows]:
    """Four fifths of drawn rows to train on, and the rest."""
    cut = len(rows.x) - max(len(rows.x) // 5, 1)
    return copied(rows, rows.chosen[:cut]), copied(rows, rows.chosen[cut:])


def outputs_of(model: Model, x: Array) -> Tensor:
    """The model's outputs by NumPy, which compiles nothing. They remember their logits."""
    step = max(_BATCH // x[0].size, 1)
    with no_grad(), np.errstate(all="ignore"):
        parts = [
            model(as_tensor(x[start : start + step].astype(FLOAT32)), training=False)
            for start in range(0, len(x), step)
        ]
        scores = as_tensor(np.concatenate([logits(each) for each in parts]))
        if not parts[0].squashed:
            return scores
        return sigmoid(scores) if parts[0].squashed[0] == "sigmoid" else softmax(scores)


def logits(outputs: Tensor) -> Array:
    return (outputs.squashed[1] if outputs.squashed else outputs).numpy()


class Judge:
    """A run's loss, and the shape of one row's outputs."""

    def __init__(self, loss: losses.Loss, training: Rows, outputs: Tensor) -> None:
        self.loss, self.shape = loss, outputs.shape[1:]
        self.is_binary = isinstance(loss, losses.BinaryCrossEntropy)
        self.classifies = self.is_binary or isinstance(loss, losses.CrossEntropy)
        self.measures = losses.fits(training.y.shape, outputs.shape) and not self.classifies
        if self.classifies or self.measures:
            self.guess = np.average(self.truth(training), 0, _weights(training))
        else:  # a loss of the user's own, so the model's mean answer has to do
            self.guess = outputs.numpy().mean(0)
        if isinstance(loss, losses.MeanAbsoluteError):
            self.guess = np.median(self.truth(training), 0)

    def truth(self, rows: Rows) -> Array:
        """The targets in the shape of the outputs; labels become one-hot rows."""
        if rows.y.size == len(rows.y) * math.prod(self.shape):
            return rows.y.reshape(-1, *self.shape).astype(FLOAT64)
        labels = rows.y.reshape(-1, *self.shape[:-1], 1)
        return np.asarray(labels == np.arange(self.shape[-1]), FLOAT32)

    def __call__(self, outputs: Tensor, rows: Rows) -> float:
        with no_grad(), np.errstate(all="ignore"):
            value = float(self.loss(outputs, rows.y, rows.weights).numpy())
        return value if math.isfinite(value) else math.inf

    def of_model(self, model: Model, rows: Rows) -> float:
        return self(outputs_of(model, rows.x), rows)

    def baseline(self, rows: Rows) -> float:
        """The loss of giving every row the same answer: the mean, or each class's share."""
        guesses = np.broadcast_to(self.guess, (len(rows.x), *self.shape))
        if not self.classifies:
            return self(as_tensor(guesses.astype(FLOAT32)), rows)
        chances = guesses.clip(1e-4, 1 - 1e-4)
        return self(self.squashed(np.log(chances / (1 - chances * self.is_binary))), rows)

    def squashed(self, scores: Array) -> Tensor:
        """Probabilities, which suit a cross-entropy whether or not it expects logits."""
        with np.errstate(all="ignore"):
            return (sigmoid if self.is_binary else softmax)(scores.astype(FLOAT32))

    def signal(self, outputs: Tensor, rows: Rows) -> float:
        """How far beyond chance outputs and targets go together, in standard deviations."""
        if not (self.classifies or self.measures):
            return 0.0
        answers = self.squashed(logits(outputs)) if self.classifies else outputs
        guesses, truth = (
            (each - each.mean(0)).reshape(len(each), -1)
            for each in (answers.numpy().astype(FLOAT64), self.truth(rows))
        )
        products = (guesses * truth).sum(1)
        return float(products.sum() / (np.sqrt(np.square(products).sum()) or 1))


def _weights(rows: Rows) -> Array | None:
    return rows.weights if rows.weights is not None and rows.weights.any() else None
