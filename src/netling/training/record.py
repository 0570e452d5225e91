"""What `fit` keeps of a run, so that it can be examined afterwards.

The first and last weights and a few rows are enough to work out each layer's statistics when they
are asked for, so those cost a run no time and cannot change it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from netling.core.dtypes import FLOAT32, INT32, Array
from netling.core.mode import switched
from netling.core.pytree import map_leaves
from netling.core.tensor import Tensor
from netling.core.tracing import Trace
from netling.core.variable import Variable
from netling.data.arrays import Rows
from netling.nn.layer import Layer
from netling.training.base import BaseModel, call_with_batch
from netling.training.cloning import ModelState
from netling.training.samples import Examples


@dataclass(eq=False, repr=False)
class RunRecord:
    """`options` are those of `fit`. Weights are held, so they are copied only if they change."""

    model: Any
    training: Examples
    validation: Examples | None
    options: dict[str, Any]
    callbacks: list[Any]
    start: dict[Variable, Any] = field(default_factory=dict)  # the values before the first step
    _end: ModelState[Any] | None = None

    def __post_init__(self) -> None:
        if not self.model.has_standard_steps and (sample := self.training.sample()):
            _build_layers(self.model, sample, min(self.options["batch_size"], self.training.count))

    @property
    def end(self) -> ModelState[Any]:
        """The model as the run left it, or as it is now while the run goes on."""
        return self._end or ModelState(self.model)

    def close(self) -> None:
        """Keep the model as it is now, so that nothing done to it later changes the run."""
        self._end = ModelState(self.model)

    def clone(self, at_start: bool = False, kind: type[Variable] = Variable) -> Any:
        """The model as the run found or left it, on the CPU, with optimizers that start afresh."""
        model = self.end.clone(self.start if at_start else None, kind)
        model.device = "cpu"
        return model

    def let_go(self) -> None:
        """Keep samples in place of the data, which nobody else needs any more."""
        for examples in filter(None, (self.training, self.validation)):
            examples.let_go()

    def see_batch(self, batch: Rows, place: int) -> None:
        if not self.training.count:  # a model without an Input has only now got its weights
            self.start = {weight: weight.hold() for weight in self.model.weights} | self.start
        self.training.see(batch, place)


def _build_layers(model: BaseModel, rows: Rows, batch_size: int) -> None:
    """Layers that only the model's own `train_step` calls have no first weights to keep yet.

    Tracing the step builds them, and computes and changes nothing else.
    """
    layers = model.walk().values()
    if model.run_eagerly or all(each.built or type(each).build is Layer.build for each in layers):
        return
    trace = Trace()

    def placeholder(array: Array) -> Tensor:
        dtype = INT32 if array.dtype == INT32 else FLOAT32
        return Tensor(trace.add_input((batch_size, *array.shape[1:]), dtype))

    with (
        switched("trace", trace),
        switched("recording", True),
        switched("training", None),
        switched("generator", model.random),
    ):
        call_with_batch(model.train_step, *map_leaves(placeholder, rows[:3]))
