"""Independent copies of a model, as it is now or as it was earlier."""

from collections.abc import Mapping
from copy import copy
from types import MethodType
from typing import Any, Generic, TypeVar

import numpy as np

from netling.core.random import Generator
from netling.core.variable import Variable
from netling.nn.layer import Layer
from netling.optim.optimizer import Optimizer

AnyModel = TypeVar("AnyModel", bound=Layer)


def clone(model: AnyModel) -> AnyModel:
    """A copy with its own weights, optimizer state and random state, and no compiled code.

    Layers, optimizers, variables, lists and dictionaries are new. Anything else in an attribute
    is shared, as it may be large or impossible to copy. The copy has no `history`.
    """
    return ModelState(model, with_moments=True).clone()


class ModelState(Generic[AnyModel]):
    """A model at one moment, from which it can be cloned whatever happens to it later.

    It is cheap to take, as a weight's array is copied only if the model goes on to change it.
    Without `with_moments`, clones have optimizers that remember nothing of earlier gradients.
    """

    def __init__(self, model: AnyModel, with_moments: bool = False) -> None:
        layers = list(model.walk().values())
        helpers = [each for layer in layers for _, each in layer.parts(Optimizer | Generator)]  # type: ignore[arg-type,var-annotated]
        self._model = model
        self._copies: dict[int, tuple[object, object]] = {}
        variables = model.weights
        for part in *layers, *helpers:
            kept = copy(part)  # a model's shallow copy leaves the compiled code behind
            self._copies[id(part)] = part, kept
            attributes = vars(kept)
            if isinstance(part, Optimizer):
                attributes["slots"] = part.slots if with_moments else {}
                variables += [each for slots in kept.slots.values() for each in slots.values()]
            for name, value in attributes.items():
                if isinstance(value, Variable):
                    variables.append(value)
                elif type(value) in (list, dict):
                    attributes[name] = value.copy()
        if "history" in (attributes := vars(self._copies[id(model)][1])):
            attributes["history"] = None  # or each run would keep the one before it alive
        self.values = {each: each.hold() for each in variables}
        self._frozen = {each for each in self.values if not each.trainable}

    def clone(
        self, values: Mapping[Variable, Any] | None = None, kind: type[Variable] = Variable
    ) -> AnyModel:
        """A new model with variables of this `kind`. Those in `values` start from other arrays."""
        arrays = {**self.values, **(values or {})}
        made: dict[int, Any] = {key: copy(kept) for key, (_, kept) in self._copies.items()}

        def rebuilt(value: Any) -> Any:
            if id(value) in made:
                return made[id(value)]
            if isinstance(value, Variable):
                array = np.asarray(arrays[value] if value in arrays else value.hold())
                new = made[id(value)] = kind(array, value.learns, value.dtype)
                new.trainable = value not in self._frozen if value in arrays else value.trainable
                return new
            if isinstance(value, MethodType) and id(value.__self__) in made:
                return MethodType(value.__func__, made[id(value.__self__)])
            if isinstance(value, dict):
                mapping = copy(value)
                mapping.clear()
                mapping.update({rebuilt(key): rebuilt(item) for key, item in value.items()})
                return mapping
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                return type(value)(*map(rebuilt, value))
            return type(value)(map(rebuilt, value)) if type(value) in (list, tuple) else value

        for key in self._copies:
            vars(made[key]).update(rebuilt(vars(made[key])))
        model: AnyModel = made[id(self._model)]
        return model
