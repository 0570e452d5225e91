"""A run's model as parts that a fix can exchange, and the code that repeats the run."""

import keyword
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from netling.core.random import Generator
from netling.diagnosis.source import (
    Description,
    Verbatim,
    compile_statement,
    described,
    fit_statement,
    made,
    named,
    statement,
    written,
)
from netling.nn.initializers import INITIALIZERS
from netling.nn.input import Input
from netling.nn.layer import Layer
from netling.provenance import is_built_in
from netling.training.model import Model
from netling.training.record import RunRecord
from netling.training.sequential import Sequential
from netling.training.summary import summarize


@dataclass(eq=False)
class Slot:
    """A place in the model that holds a layer. `parts` are what shall be there, in turn."""

    path: str  # as in the names of weights
    code: str
    holder: Any  # a list or a dictionary, such as a layer's attributes
    key: Any
    layer: Layer  # the one that is there
    parts: list[Description | Verbatim]

    @property
    def kind(self) -> str:
        """The class of the layer that was there, if it is built anew."""
        return "" if isinstance(self.parts[0], Verbatim) else str(self.parts[0]["class"])

    @property
    def settings(self) -> dict[str, Any]:
        """Its constructor's arguments, which a fix may change."""
        return {} if isinstance(self.parts[0], Verbatim) else self.parts[0]["settings"]

    @property
    def is_built_anew(self) -> bool:
        return not any(isinstance(part, Verbatim) for part in self.parts)

    @property
    def is_changed(self) -> bool:
        """New weights are a change too."""
        if not self.is_built_anew:
            return len(self.parts) > 1
        return bool(self.layer.weights) or self.parts != [described(self.layer)]


class ModelSpec:
    """A clone of the model as the run found it, and the places of its layers.

    Layers that can be described are built anew, unless their weights are to be kept.
    """

    def __init__(self, record: RunRecord, keeps_weights: bool) -> None:
        self.model: Model = record.clone(at_start=True)
        places = list(_places(vars(self.model), "", "model", are_attributes=True))
        uses = Counter(id(slot.layer) for slot in places)
        self.slots = [slot for slot in places if uses[id(slot.layer)] == 1]
        for slot in self.slots:
            is_kept = slot.layer.weights and (keeps_weights or not slot.layer.trainable)
            if not is_kept and (description := described(slot.layer)):
                slot.parts = [description]
        self.is_chain = (
            isinstance(self.model, Sequential)
            and is_built_in(type(self.model))  # no subclass of the user's
            and len(self.slots) == len(places)
            and all(slot.is_built_anew and slot.path.count(".") <= 1 for slot in self.slots)
        )
        self.before: list[Description] = []  # around the whole model
        self.after: list[Description] = []

    @property
    def keeps_weights(self) -> bool:
        """Whether the code needs the user's model as it was before the run."""
        renewed = [slot for slot in self.slots if slot.is_built_anew]
        return sum(len(slot.layer.weights) for slot in renewed) < len(self.model.weights)

    @property
    def _is_wrapped(self) -> bool:
        """A model of the Keras face has another `compile` and `fit` than the code calls."""
        return bool(self.before or self.after) or type(self.model).fit is not Model.fit

    def slots_of(self, paths: Iterable[str]) -> list[Slot]:
        """Those that hold the layers with these paths, once each."""
        found = []
        for path in paths:
            found += [slot for slot in self.slots if f"{path}.".startswith(f"{slot.path}.")]
        return list(dict.fromkeys(found))

    def _chain(self) -> list[Description | Verbatim]:
        parts = [part for slot in self.slots for part in slot.parts]
        entry = int(bool(self.slots) and self.slots[0].path == "input")
        return [*parts[:entry], *self.before, *parts[entry:], *self.after]

    def code(self) -> list[str]:
        if self.is_chain:
            return [_sequential("model", self._chain(), one_a_line=True)]
        lines = []
        for slot in self.slots:
            if len(slot.parts) > 1:
                lines.append(_sequential(slot.code, slot.parts))
            elif slot.is_changed:
                lines.append(f"{slot.code} = {written(slot.parts[0])}")
        if self._is_wrapped:
            parts = *self.before, Verbatim(self.model, "model"), *self.after
            return [*lines, _sequential("model", parts)]
        return [*lines, "model.random = nl.random.Generator()"]

    def build(self) -> Model:
        """Do what `code` says. It uses up the spec."""
        if self.is_chain:
            return Sequential(made(self._chain()))
        for slot in [each for each in self.slots if each.is_changed]:
            layers = made(slot.parts)
            slot.holder[slot.key] = layers[0] if len(layers) == 1 else Sequential(layers)
        if self._is_wrapped:
            return Sequential([*made(self.before), self.model, *made(self.after)])
        self.model.random = Generator()  # so that it does not matter how far the user's has come
        return self.model


def _sequential(name: str, parts: Iterable[Any], one_a_line: bool = False) -> str:
    return statement(f"{name} = nl.Sequential([", list(map(written, parts)), "])", one_a_line)


def code_of_run(record: RunRecord) -> str:
    """The user's own layers, losses and callbacks appear by their names."""
    spec = ModelSpec(record, keeps_weights=False)
    model = spec.model
    if spec.is_chain:
        for slot in spec.slots:
            for name, value in vars(slot.layer).items():
                if name.endswith("_initializer") and value not in INITIALIZERS.values():
                    slot.settings[name] = named(value)
        lines = spec.code()
    else:
        lines = [f"# {line}" for line in summarize(model).splitlines()]
        lines.append(f"model = {type(model).__name__}(...)")
    if model.optimizer is not None:
        optimizer = described(model.optimizer) or named(model.optimizer)
        device = record.end.settings.device
        lines.append(
            compile_statement(optimizer, model.objective, device, lambda own, _: named(own).code)
        )
    return "\n".join([*lines, fit_statement(record, record.options, record.callbacks)])


def _places(holder: Any, path: str, code: str, are_attributes: bool = False) -> Iterator[Slot]:
    """Where layers are. Those of the user's own making are opened, and so are models."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        is_name = isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)
        if not (is_name if are_attributes else isinstance(key, str | int)):
            continue
        inner = f"{code}.{key}" if are_attributes else f"{code}[{written(key)}]"
        if isinstance(value, list | dict):
            yield from _places(value, f"{path}{key}.", inner)
        elif isinstance(value, Input) and not are_attributes:
            continue  # a functional model's, which its symbolic tensors refer to
        elif isinstance(value, Layer):
            is_open = isinstance(value, Model) or not value.trainable or not described(value)
            if is_open and value.parts(Layer) and value.trainable_weights:
                yield from _places(vars(value), f"{path}{key}.", inner, are_attributes=True)
            else:
                yield Slot(f"{path}{key}", inner, holder, key, value, [Verbatim(value, inner)])
