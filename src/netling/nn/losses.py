"""Losses: one number for how wrong the predictions are. All take `(predictions, targets)`."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from netling.backends.guards import Watched
from netling.core.autodiff import with_gradient
from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.indexing import one_hot
from netling.core.maths import clip, log, square, where
from netling.core.mode import switched
from netling.core.tensor import Operand, Tensor
from netling.core.tracing import Trace
from netling.errors import InputError, OutOfRangeError, choose, number, whole_number
from netling.nn.activations import log_softmax, plain_softmax, softplus
from netling.nn.arguments import Function, predictions_first
from netling.nn.logits import logits_of
from netling.nn.masking import mask_of, reweighted
from netling.nn.probabilities import are_probabilities, bound_of, set_bound
from netling.nn.repeated import compiled_after_its_input


def fits(targets: Shape, predictions: Shape) -> bool:
    """Whether two shapes are equal but for a last axis of length 1, as (n,) and (n, 1) are."""
    return predictions in (targets, (*targets, 1)) or targets == (*predictions, 1)


def _mismatch(targets: Shape, predictions: Shape, advice: str) -> InputError:
    return InputError(
        f"Targets of shape {targets} do not match predictions of shape {predictions}. {advice}"
    )


def _check_one_each(targets: Shape, predictions: Shape) -> None:
    if not fits(targets, predictions):
        advice = (
            "Each output needs one target: give the last layer as many units as the targets have "
            "columns. For class labels, use the loss 'cross_entropy'."
        )
        raise _mismatch(targets, predictions, advice)


def aligned(predictions: Tensor, targets: Tensor) -> Tensor:
    """The targets in the shape of the predictions. They are never broadcast."""
    _check_one_each(targets.shape, predictions.shape)
    return targets.reshape(predictions.shape)


def row_means(values: Tensor) -> Tensor:
    return values.mean(range(1, values.ndim)) if values.ndim > 1 else values


def real_row_means(values: Tensor, predictions: Tensor) -> Tensor:
    """The mean of each row, without the steps that are padding in the predictions."""
    return row_means(reweighted(values.astype(FLOAT32), mask_of(predictions)))


def _first_invalid(bad: Array, values: Array) -> str:
    place = np.unravel_index(bad.argmax(), bad.shape)
    return f"{values[place]:g} in row {place[0]}"


def _check_varies(predictions: Tensor) -> None:
    if (bound := bound_of(predictions)) and bound.is_constant:
        raise InputError(
            f"softmax over a single output is always 1 (the predictions have shape "
            f"{predictions.shape}). For yes or no, use sigmoid with binary_cross_entropy; for "
            "classes, use one output each."
        )


class Loss(Watched):
    """A subclass defines `terms`, which are averaged: first within each row, then over rows."""

    is_classification = False  # whether the targets are classes

    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def check(self, targets: Array, predictions: Shape) -> None:
        """Raise if a whole set of targets does not suit this loss, before training starts."""

    def __call__(
        self, predictions: Operand, targets: Operand, sample_weight: Operand | None = None
    ) -> Tensor:
        """The mean over rows, each multiplied by its `sample_weight`, or by one for each step."""
        outputs = as_tensor(predictions)
        _check_varies(outputs)
        weights = None if sample_weight is None else as_tensor(sample_weight, outputs.dtype)
        return self._mean(outputs, as_tensor(targets, outputs.dtype), weights)

    @compiled_after_its_input
    def _mean(self, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        terms = reweighted(predictions_first(self.terms)(outputs, targets), mask_of(outputs))
        if weights is None:
            return terms.mean()
        if weights.ndim > 1 and weights.shape == terms.shape[: weights.ndim]:
            return (terms.T * weights.T).mean()  # so they are aligned by their first axes
        if not terms.ndim or not fits(weights.shape, terms.shape[:1]):
            raise InputError(
                f"Weights of shape {weights.shape} need a loss value for each row, but the loss "
                f"has shape {terms.shape}. A function of your own should not take the mean itself."
            )
        return (row_means(terms) * weights.flatten()).mean()


class OneTargetPerOutput(Loss):
    def check(self, targets: Array, predictions: Shape) -> None:
        _check_one_each(targets.shape, predictions)


class MeanSquaredError(OneTargetPerOutput):
    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return square(predictions - aligned(predictions, targets))


class MeanAbsoluteError(OneTargetPerOutput):
    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return abs(predictions - aligned(predictions, targets))


@with_gradient(lambda g, y, error, delta: g * clip(error, -delta, delta))
def _huber(error: Tensor, delta: float) -> Tensor:
    return where(abs(error) < delta, 0.5 * square(error), delta * (abs(error) - 0.5 * delta))


class Huber(OneTargetPerOutput):
    """Squared for errors up to `delta` and linear beyond, so that outliers count less."""

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = number("delta", delta)

    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return _huber(predictions - aligned(predictions, targets), self.delta)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    logarithms = log_softmax(logits)
    set_bound(logarithms, None)  # a loss has no use for one, and following it takes time
    # A class that is ruled out by a score of minus infinity must not give 0 * infinity.
    return -(targets * clip(logarithms, -1e38)).sum(-1)


# Targets that come from labels sum to 1, which gives the gradient its well-known short form.
@with_gradient(lambda g, y, logits, targets: g[..., None] * (plain_softmax(logits, -1) - targets))
def _label_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return _cross_entropy(logits, targets)


class CrossEntropy(Loss):
    """For one class out of several: labels from 0, or rows of probabilities such as one-hot.

    Predictions are raw scores (logits), or probabilities that a softmax or sigmoid made. For
    probabilities from anywhere else, pass `from_logits=False`. Labels that equal `ignore_index`
    are left out, and the mean is over the batch's other labels.
    """

    is_classification = True

    def __init__(
        self,
        label_smoothing: float = 0.0,
        from_logits: bool = True,
        ignore_index: int | None = None,
    ) -> None:
        self.ignore_index = ignore_index and whole_number("ignore_index", ignore_index, -(2**31))
        self.label_smoothing = number("label_smoothing", label_smoothing, below=1)
        self.from_logits = from_logits

    def _has_labels(self, targets: Shape, predictions: Shape) -> bool:
        if predictions[-1:] in ((), (1,)):
            raise InputError(
                f"cross_entropy needs one output for each class, but predictions have shape "
                f"{predictions}. For yes or no, use sigmoid with 'binary_cross_entropy'."
            )
        if targets != predictions and not fits(targets, predictions[:-1]):
            advice = f"Pass one label for each row, or one-hot rows of {predictions[-1]} columns."
            raise _mismatch(targets, predictions, advice)
        return targets != predictions

    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        if self.ignore_index is None or not self._has_labels(targets.shape, predictions.shape):
            return self._terms(predictions, targets)
        labels = targets.reshape(predictions.shape[:-1])
        counts = labels != self.ignore_index
        terms = where(counts, self._terms(predictions, where(counts, labels, 0)), 0)
        return terms / clip(real_row_means(counts, predictions).mean(), 1e-30)

    def _terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        classes = predictions.shape[-1] if predictions.ndim else 1
        if has_labels := self._has_labels(targets.shape, predictions.shape):
            targets = one_hot(targets.reshape(predictions.shape[:-1]), classes)
        if self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / classes
        if logits := logits_of(predictions):
            predictions = logits.values
        elif not self.from_logits or are_probabilities(predictions):
            predictions = log(clip(predictions, 1e-30))
        return (_label_cross_entropy if has_labels else _cross_entropy)(predictions, targets)

    def check(self, targets: Array, predictions: Shape) -> None:
        classes, has_labels = predictions[-1], self._has_labels(targets.shape, predictions)
        if self.ignore_index is not None:
            if not has_labels:
                raise InputError("ignore_index needs labels as targets, but got one-hot rows.")
            targets = np.where(targets == self.ignore_index, 0, targets)
        if not has_labels:
            totals = targets.sum(-1)
            if (bad := (abs(totals - 1) > 1e-2) | (targets < 0).any(-1)).any():
                raise InputError(
                    "cross_entropy expects rows of probabilities that sum to 1, but the targets "
                    f"sum to {_first_invalid(bad, totals)}, or are negative there. If a row can "
                    "have several classes, use 'binary_cross_entropy'."
                )
        elif (bad := targets != np.floor(targets)).any():
            raise InputError(
                f"Class labels must be whole numbers, but there is {_first_invalid(bad, targets)}. "
                "For regression, use the loss 'mse'."
            )
        elif (bad := (targets < 0) | (targets >= classes)).any():
            low, high = int(targets.min()), int(targets.max())
            advice = f"Give the last layer {high + 1} units, or renumber the classes."
            if high - low < classes:
                shift = f"- {low}" if low > 0 else f"+ {-low}"
                advice = f"They run from {low} to {high}, so pass y {shift}."
            raise OutOfRangeError(
                f"The model has {classes} outputs, for labels 0 to {classes - 1}, but there is "
                f"label {_first_invalid(bad, targets)}. {advice}"
            )


class BinaryCrossEntropy(OneTargetPerOutput):
    """For yes or no in each output, with targets from 0 to 1. Predictions: see `CrossEntropy`."""

    is_classification = True

    def __init__(self, from_logits: bool = True, label_smoothing: float = 0.0) -> None:
        self.from_logits = from_logits
        self.label_smoothing = number("label_smoothing", label_smoothing, below=1)

    def smoothed(self, targets: Tensor) -> Tensor:
        smoothing = self.label_smoothing
        return targets * (1 - smoothing) + smoothing / 2 if smoothing else targets

    def logits(self, predictions: Tensor) -> Tensor:
        if (logits := logits_of(predictions)) and logits.activation == "sigmoid":
            return logits.values
        if self.from_logits and not are_probabilities(predictions):
            return predictions
        probabilities = clip(predictions, 1e-7, 1 - 1e-7)
        return log(probabilities / (1 - probabilities))

    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        logits, targets = self.logits(predictions), self.smoothed(aligned(predictions, targets))
        return softplus(logits) - targets * logits

    def check(self, targets: Array, predictions: Shape) -> None:
        super().check(targets, predictions)
        if (bad := (targets < 0) | (targets > 1)).any():
            raise OutOfRangeError(
                "binary_cross_entropy expects targets from 0 to 1, but there is label "
                f"{_first_invalid(bad, targets)}. Write no as 0 and yes as 1; for more classes, "
                "use 'cross_entropy'."
            )


class UserFunction(Loss):
    """A user's loss or metric, which returns one number or values for each row.

    It gets `(predictions, targets)`, or the reverse if its parameters are named so.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        predictions_first(function)  # so that `compile` refuses names that contradict each other

    def terms(self, predictions: Tensor, targets: Tensor) -> Tensor:
        if fits(targets.shape, predictions.shape):
            targets = aligned(predictions, targets)
            if predictions.shape[1:][-1:] == (1,) and self._wants_flat_targets:
                targets = targets[..., 0]
        result = self._called(predictions, targets)
        if not isinstance(result, Tensor) or result.shape[:1] not in ((), predictions.shape[:1]):
            raise InputError(
                f"{getattr(self.function, '__name__', self.function)} must return a tensor with "
                f"one number or with values for each row, but returned {result!r:.80}."
            )
        return result

    def _called(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return predictions_first(self.function)(predictions, targets)

    @cached_property
    def _wants_flat_targets(self) -> bool:
        """Whether the function needs targets of shape (rows,), as `predictions[:, 0] - y` does.

        With (rows, 1), broadcasting would compare each row's prediction with every row's target.
        """
        return self._broadcasts_across_rows((3, 1)) and not self._broadcasts_across_rows((3,))

    def _broadcasts_across_rows(self, targets: Shape) -> bool:
        """Trace the function on three rows, and look for a (3,) that meets a (3, 1)."""
        trace = Trace()
        with switched("trace", trace), suppress(Exception):  # the real call will tell what is wrong
            self._called(*(Tensor(trace.add_input(each, FLOAT32)) for each in ((3, 1), targets)))
        return any({(3,), (3, 1)} <= {x.shape for x in node.inputs} for node in trace.graph.nodes)


mse = MeanSquaredError()
mae = MeanAbsoluteError()
huber = Huber()
cross_entropy = CrossEntropy()
binary_cross_entropy = BinaryCrossEntropy()

LOSSES: dict[str, Loss] = {
    "mse": mse,
    "mean_squared_error": mse,
    "mae": mae,
    "mean_absolute_error": mae,
    "huber": huber,
    "cross_entropy": cross_entropy,
    "categorical_crossentropy": cross_entropy,
    "sparse_categorical_crossentropy": cross_entropy,
    "binary_cross_entropy": binary_cross_entropy,
    "bce": binary_cross_entropy,
}


def get(loss: str | Loss | type[Loss] | Function) -> Loss:
    if isinstance(loss, type):
        return get(loss())
    if isinstance(loss, Loss):
        return loss
    return UserFunction(loss) if callable(loss) else choose("loss", loss, LOSSES)
