"""What every head has to provide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Struct

from netling.core.dtypes import Array
from netling.data.tables.columns import Column
from netling.data.tables.table import RawTable
from netling.nn.layer import Layer
from netling.preprocessing import portable
from netling.preprocessing.portable import Values
from netling.text import amount

if TYPE_CHECKING:
    from netling.backends.onnx import Value

_METRIC_NAMES = {"f1": "F1", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}


@dataclass
class Scores:
    """`baseline` is the same metric for a trivial guess, such as training's mean."""

    rows: int
    metric: str
    score: float
    baseline: float | None
    metrics: dict[str, float | None]  # None where one is not defined
    details: dict[str, dict[str, Any]] = field(default_factory=dict)  # by class, or by target
    confusion: list[list[int]] | None = None  # a row for each true class, a column for each guess
    baseline_name: str | None = None  # such as "always the mean"
    unit: str = "rows"  # what `rows` counts


class Head(Struct, tag_field="task", kw_only=True):
    """The way from the user's targets to a network's, and from its outputs back.

    `truth` is the targets as the head reads them. `outputs` are what `decode` gives: for each row,
    the probability of each class, or the value of each target in the user's units.
    """

    task: ClassVar[str]
    loss: ClassVar[str]  # to train with
    metric: ClassVar[str]  # to show in training
    error_name: ClassVar[str]  # what `error` measures

    names: list[str]
    classes: list[Any] | None = None
    baseline: list[float] | None = None  # the best outputs without any input
    activation: Literal["softmax", "sigmoid"] | None = None  # that the network leaves to the head

    @property
    def width(self) -> int:
        """How many outputs a row has."""
        return len(self.classes or self.names)

    def read_table(self, table: RawTable, columns: Sequence[Column]) -> tuple[Array, Array]:
        """The truth, and whether each row has a target."""
        raise NotImplementedError

    def read_array(self, y: Array) -> Array:
        raise NotImplementedError

    def fit(self, truth: Array) -> Self:
        """A copy that has learnt its baseline and its scaling from the training rows."""
        raise NotImplementedError

    def encode(self, truth: Array) -> Array:
        """The targets that the network is trained on."""
        return truth

    def decode(self, network_outputs: Values) -> Values:
        if self.activation == "softmax":
            return portable.softmax(network_outputs)
        return portable.sigmoid(network_outputs) if self.activation else network_outputs

    def as_layers(self) -> tuple[list[Layer], Self]:
        """Last layers with which a network alone answers in the user's units, and the head then."""
        return [], self

    def predictions(self, outputs: Array) -> Array:
        """What `predict` returns."""
        raise NotImplementedError

    def columns(self, outputs: Array) -> dict[str, Array]:
        """The table that `netling predict` writes."""
        raise NotImplementedError

    def add_onnx_outputs(self, outputs: Value) -> None:
        raise NotImplementedError

    def strata(self, truth: Array) -> Array | None:
        """The labels by which a split is stratified, if there are any."""
        return None

    def is_known(self, truth: Array) -> Array:
        """For each row, whether the model could predict its target at all."""
        return np.ones(len(truth), bool)

    def error(self, truth: Array, outputs: Array) -> float:
        raise NotImplementedError

    def mean_loss(self, truth: Array, outputs: Array) -> float:
        raise NotImplementedError

    def score(self, truth: Array, outputs: Array) -> Scores:
        raise NotImplementedError

    def beats_baseline(self, scores: Scores) -> bool:
        """Whether the lead is more than chance would give."""
        raise NotImplementedError

    def is_nearly_perfect(self, training_truth: Array, truth: Array, guesses: Array) -> bool:
        """Whether these guesses of the truth leave almost none of the baseline's error."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def format_score(self, value: float) -> str:
        return format_metric(value)

    def explain_score(self, value: float, subject: str) -> str:
        """A clause that says what the main metric means."""
        raise NotImplementedError

    @property
    def metrics_scope(self) -> str:
        """What the metrics beside the main one refer to, if that needs saying."""
        return ""

    def suits(self, outputs: int) -> bool:
        """Whether it is whole and made for so many outputs, which one from a file may not be."""
        has_baseline = self.baseline is None or len(self.baseline) == self.width
        return bool(self.names) and has_baseline and outputs == self.width


def mean_over(details: dict[str, dict[str, Any]], metric: str) -> float | None:
    values = [each[metric] for each in details.values() if each[metric] is not None]
    return float(np.mean(values)) if values else None


def metric_name(name: str) -> str:
    return _METRIC_NAMES.get(name, name)


def format_metric(value: float | None) -> str:
    """Three decimals where scores usually lie, so that they line up."""
    if value is None:
        return "-"
    is_usual = not isinstance(value, int) and (0.1 <= abs(value) < 10 or not value)
    return f"{value:.3f}" if is_usual else amount(value)
