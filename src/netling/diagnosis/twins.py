"""Copies of a run's model to experiment on, so that the user's own is never touched."""

from copy import copy
from types import MethodType
from typing import Any

import numpy as np

from netling.core.variable import Variable
from netling.optim.optimizer import Optimizer
from netling.training.model import Model
from netling.training.record import RunRecord


def twin(record: RunRecord, at_start: bool = False, kind: type[Variable] = Variable) -> Model:
    """The model as the run found or left it, on the CPU, with optimizers that have no memory.

    Layers, weights and containers are new. Anything else in an attribute is shared, as it may be
    large or impossible to copy.
    """
    values = record.end | record.start if at_start else record.end
    made: dict[int, Any] = {id(part): object.__new__(type(part)) for part, _ in record.attributes}

    def rebuilt(value: Any) -> Any:
        if id(value) in made:
            return made[id(value)]
        if isinstance(value, Variable):
            held = values[value] if value in values else value.hold()
            new = made[id(value)] = kind(np.asarray(held), value.learns, value.dtype)
            new.trainable = value not in record.frozen if value in values else value.trainable
            return new
        if isinstance(value, MethodType) and id(value.__self__) in made:
            return MethodType(value.__func__, made[id(value.__self__)])
        if isinstance(value, dict):
            mapping = copy(value)
            mapping.update({key: rebuilt(item) for key, item in value.items()})
            return mapping
        return type(value)(map(rebuilt, value)) if type(value) in (list, tuple) else value

    for part, attributes in record.attributes:
        if isinstance(part, Optimizer):
            attributes = attributes | {"slots": {}}
        vars(made[id(part)]).update(rebuilt(attributes))
    model: Model = made[id(record.model)]
    model.device = "cpu"
    return model
