"""What is predicted: one class out of several, or one or more quantities."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.errors import InputError
from netling.serialization.records import from_json, require_valid
from netling.tasks.settings import CLASSIFICATION, REGRESSION
from netling.training.model import Model

MOST_CLASSES = 1000
_FEW_VALUES = 10


@dataclass
class Target:
    """`usual` is the best guess without inputs: each class's share, or each quantity's mean.

    Truth is held as positions in `classes` (-1 for a class that training never saw), or as one
    column for each name. Outputs are a probability for each class, or the quantities.
    """

    names: list[str]
    classes: list[Any] | None
    usual: list[float] | None = None

    @classmethod
    def of(cls, network: Model) -> Target:
        """The one that was saved with a network, if it suits the network's outputs."""
        target = from_json(cls, network.metadata.get("target"), "target")
        require_valid(target.names and (target.classes is None or len(target.names) == 1), "target")
        require_valid(target.usual is None or len(target.usual) == target.width, "target")
        outputs = network.input_shape and network.output_shape_for(network.input_shape)
        width = math.prod(outputs or ())
        require_valid(
            target.width in (width, max(width, 2) if target.classes else width), "outputs"
        )
        return target

    @property
    def width(self) -> int:
        """How many outputs a row has."""
        return len(self.names if self.classes is None else self.classes)

    @property
    def task(self) -> str:
        return REGRESSION if self.classes is None else CLASSIFICATION

    def learn_usual(self, truth: Array) -> None:
        if self.classes is None:
            self.usual = truth.mean(0, FLOAT64).tolist()
        else:
            self.usual = (np.bincount(truth, minlength=len(self.classes)) / len(truth)).tolist()

    def predictions(self, outputs: Array) -> Array:
        """The user's own labels, or the quantities: one for each row, or one column for each."""
        if self.classes is not None:
            return np.asarray(np.array(self.classes)[outputs.argmax(1)])
        return outputs[:, 0] if len(self.names) == 1 else outputs

    def columns(self, outputs: Array) -> dict[str, Array]:
        """The table of predictions that is written for the user."""
        if self.classes is not None:
            chances = {f"probability_{name}": outputs[:, n] for n, name in enumerate(self.classes)}
            return {"prediction": self.predictions(outputs), **chances}
        if len(self.names) == 1:
            return {"prediction": outputs[:, 0]}
        return {f"prediction_{name}": outputs[:, n] for n, name in enumerate(self.names)}


def looks_like_classes(values: Array) -> bool:
    """Whether numbers are labels: two values, or a few whole numbers close together."""
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return True
    if (distinct != np.floor(distinct)).any() or len(values) < 3 * len(distinct):
        return False
    return len(distinct) <= _FEW_VALUES and distinct[-1] - distinct[0] < 2 * _FEW_VALUES


def check_classes(name: str, classes: list[Any]) -> None:
    if len(classes) < 2:
        raise InputError(
            f"{name} has one class only, {classes[0]!r}, so there is nothing to learn."
        )
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{name} has {len(classes):,} different values, such as {classes[0]!r}, but the limit "
            f"is {MOST_CLASSES:,} classes. Check the target; for numbers, use --task regression."
        )
