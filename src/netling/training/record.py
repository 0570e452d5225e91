"""What `fit` keeps of a run, so that it can be examined afterwards.

The first and last weights and a few rows are enough to work out each layer's statistics when they
are asked for, so those cost a run no time and cannot change it.
"""

from dataclasses import dataclass, field
from typing import Any

from netling.core.variable import Variable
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

    @property
    def end(self) -> ModelState[Any]:
        """The model as the run left it, or as it is now while the run goes on."""
        return self._end or ModelState(self.model)

    def close(self) -> None:
        """Keep the model as it is now, so that nothing done to it later changes the run."""
        with self.model._locks.use:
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
