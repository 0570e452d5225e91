"""What `fit` notes about a run, so that it can be examined afterwards.

Nothing is computed here. The first and last weights and a few rows are enough to work out each
layer's statistics when they are asked for, so they cost a run no time and cannot change it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from netling.core.variable import Variable
from netling.data.arrays import Rows
from netling.training.samples import Examples

if TYPE_CHECKING:
    from netling.training.callbacks import Callback
    from netling.training.model import Model


@dataclass(eq=False, repr=False)
class RunRecord:
    """`options` are those of `fit`. Weights are held, so they are copied only if they change."""

    model: Model
    training: Examples
    validation: Examples | None
    options: dict[str, Any]
    callbacks: list[Callback]
    start: dict[Variable, Any] = field(default_factory=dict)
    end: dict[Variable, Any] = field(default_factory=dict)
    frozen: set[Variable] = field(default_factory=set)
    attributes: list[tuple[object, dict[str, Any]]] = field(default_factory=list)

    @property
    def of_model(self) -> dict[str, Any]:
        """The model's attributes when the run ended."""
        return self.attributes[0][1]

    @property
    def device(self) -> str:
        return str(self.of_model["_device"])

    def let_go(self) -> None:
        for examples in filter(None, (self.training, self.validation)):
            examples.let_go()

    def see_batch(self, batch: Rows, place: int) -> None:
        if not self.training.count:  # a model without an Input has only now got its weights
            self.start = {weight: weight.hold() for weight in self.model.weights} | self.start
        self.training.see(batch, place)

    def close(self) -> None:
        """Note the model as it is now, so that nothing done to it later changes the run."""
        model = self.model
        self.attributes, self.end = [], {}
        for part in *model.walk().values(), *model.optimizers().values(), model.random:
            attributes = dict(vars(part))
            for name, value in attributes.items():
                if isinstance(value, Variable):
                    self.end[value] = value.hold()
                elif type(value) in (list, dict):
                    attributes[name] = value.copy()
            self.attributes.append((part, attributes))
        self.end |= {each: each.hold() for each in self.start.keys() - self.end.keys()}
        self.frozen = {each for each in self.end if not each.requires_grad}
        # Each run would otherwise keep the one before it alive, and the compiled code.
        self.of_model.update(history=None, _kept=None)
