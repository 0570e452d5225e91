"""Moving averages that change when their layer learns, and not when someone only looks.

A batch's statistics travel as its gradients do. They ride on the result, are pending once
`backward` has passed through that, and enter the averages when one of the layer's weights is
stepped. Clearing the gradients drops them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from netling.core.creation import zeros
from netling.core.graph import Node
from netling.core.mode import mode, no_grad
from netling.core.tensor import Operand, Origin, Tensor
from netling.core.tracing import Trace
from netling.core.variable import Variable


@dataclass(eq=False)
class _Batch:
    momentum: float
    statistics: Sequence[Tensor] = ()
    number: int = field(default_factory=count().__next__)  # `backward` meets them in any order
    counted_in: object = None  # so that a second `backward` does not count it again

    def moved(self, averages: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(averages, self.statistics, strict=True)
        with no_grad():
            return [old + (1 - self.momentum) * (new - old) for old, new in pairs]


class _Pending:
    """The values that a layer's averages take at its next step."""

    def __init__(self, averages: Sequence[Variable]) -> None:
        self.averages = averages
        # They are kept as the `.grad` of these, which lasts from one compiled call to the next.
        self._holders = [Variable(zeros(each.shape), trainable=False) for each in averages]
        self._arrived: dict[_Batch, object] = {}  # in the current `backward`, each with its trace
        self._accumulation = object()  # stands for the gradients since they were last cleared

    @property
    def values(self) -> list[Tensor]:
        return [value for each in self._holders if (value := each.grad) is not None]

    def arrive(self, batch: _Batch) -> None:
        self._arrived[batch] = mode.trace

    def add(self, batch: _Batch) -> None:
        values = batch.moved(self.values or self.averages)
        for holder, value in zip(self._holders, values, strict=True):
            holder.grad = value

    def add_arrived(self) -> None:
        arrived, self._arrived = self._arrived, {}
        for batch in sorted(arrived, key=lambda each: each.number):
            if arrived[batch] is mode.trace and batch.counted_in is not self._accumulation:
                batch.counted_in = self._accumulation
                self.add(batch)

    def commit(self, values: Sequence[Tensor]) -> None:
        for average, value in zip(self.averages, values, strict=False):  # there may be none
            average.assign(value)
        self.clear()

    def clear(self) -> None:
        self._arrived, self._accumulation = {}, object()
        for holder in self._holders:
            holder.grad = None


class AveragingWeight(Variable):
    """A weight whose step, by an optimizer or by hand, also moves its layer's averages."""

    pending: _Pending | None = None  # shared with the layer's other weights
    # A loop may take the gradient, clear it, and only then step. So whoever takes it also gets
    # what was pending, for as long as the weight keeps the value that it had.
    _taken: tuple[Tensor, list[Tensor]] | None = None

    @property
    def grad(self) -> Tensor | None:
        if self.pending and (values := self.pending.values):
            self._taken = self.read(), values
        return super().grad

    @grad.setter
    def grad(self, gradient: Operand | None) -> None:
        Variable.grad.fset(self, gradient)  # type: ignore[attr-defined]
        if self.pending and gradient is None:
            self.pending.clear()

    def _accumulate(self, *arguments: Any) -> None:
        super()._accumulate(*arguments)
        self._taken = None
        if self.pending:
            self.pending.add_arrived()

    def assign(self, value: Operand) -> None:
        new = self._conform(value)  # which may refuse it
        self.move_averages()
        super().assign(new)

    def move_averages(self) -> None:
        """What comes with a step. It must precede the change of the weight."""
        taken = self._taken[1] if self._taken and self._taken[0] is self.read() else []
        self._taken = None
        if self.pending:
            self.pending.add_arrived()
            self.pending.commit(self.pending.values or taken)

    def __reduce__(self) -> tuple[Any, ...]:
        return AveragingWeight, *super().__reduce__()[1:]


class Averaging(NamedTuple):
    """A layer's weights and the averages that move with them, in one call."""

    weights: Sequence[Variable]
    averages: Sequence[Variable]
    momentum: float
    counts_at_once: bool  # without waiting for a step


class DeferringTrace(Trace):
    """Of a part of an eager step. Its caller tracks the statistics, as `backward` runs outside."""

    def __init__(self) -> None:
        super().__init__()
        self.deferred: list[tuple[Averaging, Sequence[Tensor]]] = []


def track(averaging: Averaging, statistics: Sequence[Tensor]) -> list[Tensor]:
    """Have the averages follow a batch's statistics. Returns the weights to compute with."""
    values = {weight: weight.read() for weight in averaging.weights}
    if isinstance(mode.trace, DeferringTrace):
        mode.trace.deferred.append((averaging, statistics))
    else:
        Tracker(averaging, values).finish(statistics)
    return list(values.values())


class Tracker:
    """`track` in two parts, for code that needs the weights before it has the statistics."""

    def __init__(self, averaging: Averaging, values: dict[Variable, Tensor]) -> None:
        """The weights' `values` are replaced by those to compute with."""
        weights, self._averages, momentum, counts_at_once = averaging
        self._batch, self._waits = _Batch(momentum), False
        self._pending: _Pending | None = None
        stepped = [each for each in weights if isinstance(each, AveragingWeight)]
        pending = next((each.pending for each in stepped if each.pending), None)
        can_wait = any(weight.trainable and not _is_in_scan(weight) for weight in stepped)
        if can_wait and (pending or not mode.step_follows):  # spares `fit` the bookkeeping
            self._pending = pending = pending or _Pending(self._averages)
            pending.averages = self._averages
            for weight in stepped:
                weight.pending = pending
            self._waits = not (counts_at_once or mode.step_follows)
            if self._waits:
                values |= {each: _carrying(values[each], self._batch, pending) for each in weights}

    def finish(self, statistics: Sequence[Tensor]) -> None:
        self._batch.statistics = statistics
        if self._waits:
            return
        if self._pending and self._pending.values:  # or the step would undo this call
            self._pending.add(self._batch)
        for average, value in zip(self._averages, self._batch.moved(self._averages), strict=True):
            average.assign(value)


def _is_in_scan(weight: Variable) -> bool:
    """A traced scan reads weights from outside, and its gradient is a loop that keeps no state."""
    data = weight.read().data
    return isinstance(data, Node) and data.graph is not mode.trace.graph


def _carrying(value: Tensor, batch: _Batch, pending: _Pending) -> Tensor:
    """The same value, which delivers the batch when a gradient passes through it."""

    def deliver(gradient: Tensor, *_: Tensor) -> Tensor:
        pending.arrive(batch)
        return gradient

    result = value.detach()
    if value.requires_grad:
        result.requires_grad, result.origin = True, Origin([deliver], [value], {})
    return result
