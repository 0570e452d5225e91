"""EpochRunner over data, in stretches short enough for Python to look in between.

Arrays are batched inside compiled code, many epochs at a time if they are short. A stream of
batches is fed from Python. The fit loop sees no difference.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from netling.backends.interface import backend_for
from netling.core.creation import arange, zeros
from netling.core.dtypes import FLOAT64, INT32, Array
from netling.core.indexing import gather
from netling.core.loop import loop
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.data.arrays import Rows
from netling.data.streams import Stream
from netling.errors import InputError
from netling.training.accumulator import EPOCHS_KEPT, MetricAccumulator
from netling.training.chunks import Chunks, chunk_lengths, placed
from netling.training.logs import Logs, validation_logs

if TYPE_CHECKING:
    from netling.training.model import Model

STRETCH_SECONDS = 0.02  # Ctrl-C is noticed, and the use of threads adjusted, only between stretches
_DEVICE_STRETCH = 5  # times as long: a call to a device costs more, and tunes no threads
EVALUATION_BATCH = 256
_MANY_BATCHES = 400  # after so many, the speed of a short last batch no longer matters


class EpochRunner(Protocol):
    """Epochs of training, of evaluation, or of one followed by the other."""

    batches: int  # how many are done in the current epoch
    rows: int  # the same, in rows
    share: float  # the same as a share of the epoch, or 0 if its length is unknown
    tally: MetricAccumulator

    def advance(self, most_epochs: int, one_batch: bool = False) -> list[Logs]:
        """Do a stretch of work, and return the logs of the epochs that it completed."""

    def restart(self) -> None:
        """Forget the current epoch."""


class _Phase(NamedTuple):
    """A part of an epoch: `turns` calls of `act(model, sets, epoch, turn)`."""

    turns: int
    act: Callable[[Model, list[Any], Tensor, Tensor], None]
    cost: int = 0  # of one turn, in rows of training
    rows: int = 0  # that one turn adds to the first set's tally
    rare: bool = False
    reads: tuple[int, range] | None = None  # which set, and where in its order each batch starts


class _Layout(NamedTuple):
    rows: int
    batch_size: int
    training: bool
    shuffle: bool
    chunk: int  # the rows that the device holds at a time, or 0 for all


class _Epoch:
    """The code of an epoch over sets of given sizes. A model keeps it for its next `fit`."""

    def __init__(self, model: Model, layouts: tuple[_Layout, ...]) -> None:
        self.tallies = [MetricAccumulator(layout.training) for layout in layouts]
        self.orders = [
            Variable(zeros(each.rows), trainable=False, dtype=INT32) if each.shuffle else None
            for each in layouts
        ]
        self.phases = [phase for pair in enumerate(layouts) for phase in self._phases(*pair)]
        self.run = model.compiled(self._run)

    def _phases(self, number: int, layout: _Layout) -> list[_Phase]:
        rows, size, training, shuffle, chunk = layout
        tally, (whole, rest) = self.tallies[number], divmod(rows, size)
        shuffled = self.orders[number]

        def reshuffle(model: Model, sets: list[Any], *_: Tensor) -> None:
            assert shuffled is not None
            shuffled.assign(gather(sets[number].chosen, model.random.permutation(rows)))

        def batch(model: Model, sets: list[Any], pick: Callable[[Tensor], Tensor]) -> None:
            x, y, weights, chosen = sets[number]
            order = chosen if shuffled is None else shuffled
            picked = pick(arange(rows) % chunk if chunk else order)  # a chunk comes in order
            weights = None if weights is None else gather(weights, picked)
            tally.add_batch(model, gather(x, picked), gather(y, picked), weights)

        def whole_batch(model: Model, sets: list[Any], epoch: Tensor, turn: Tensor) -> None:
            batch(
                model, sets, lambda order: gather(order[: rows - rest].reshape(whole, size), turn)
            )

        def last_batch(model: Model, sets: list[Any], *_: Tensor) -> None:
            batch(model, sets, lambda order: order[rows - rest :])

        starts, counted = range(0, rows, size), number == 0
        cost, rare = size if training else -(-size // 3), whole >= _MANY_BATCHES
        phases = [
            _Phase(int(shuffle), reshuffle),
            _Phase(whole, whole_batch, cost, size * counted, False, (number, starts[:whole])),
            _Phase(int(rest > 0), last_batch, rest, rest * counted, rare, (number, starts[whole:])),
            _Phase(1, lambda model, sets, epoch, turn: tally.close_epoch(epoch)),
        ]
        return [phase for phase in phases if phase.turns]

    def _run(self, model: Model, sets: list[Any], epochs: Tensor, spans: Tensor) -> None:
        """`spans` has the first turn and the number of turns to take in each phase."""

        def run_phase(epoch: Tensor, number: int) -> None:
            phase, first = self.phases[number], spans[number, 0]
            loop(spans[number, 1], lambda n: phase.act(model, sets, epoch, first + n), phase.rare)

        def run_epoch(epoch: Tensor) -> None:
            for number in range(len(self.phases)):
                run_phase(epoch, number)

        loop(epochs, run_epoch)


class ArrayRunner:
    """Over one set of arrays, and then over `validation` if that is given."""

    def __init__(
        self,
        model: Model,
        data: Rows,
        batch_size: int,
        training: bool,
        shuffle: bool = False,
        validation: Rows | None = None,
    ) -> None:
        self.model, self.sets = model, [data] if validation is None else [data, validation]
        backend = backend_for(model.device)
        sizes = [batch_size, max(batch_size, EVALUATION_BATCH)][: len(self.sets)]
        lengths = chunk_lengths(self.sets, sizes, backend.capacity())
        layouts = (_Layout(len(data.chosen), batch_size, training, shuffle, lengths[0]),)
        if validation is not None:
            layouts += (_Layout(len(validation.chosen), sizes[1], False, False, lengths[1]),)  # type: ignore[assignment]
        key = layouts, data.weights is None
        self.epoch: _Epoch = model.remembered(key, lambda: _Epoch(model, layouts))
        self.tally = self.epoch.tallies[0]
        self._chunks = [
            Chunks(rows, length, order, backend)
            for rows, length, order in zip(self.sets, lengths, self.epoch.orders, strict=True)
            if length
        ]
        self._placed = [] if self._chunks else placed(self.sets, backend)
        self._variances = [cache(each.target_variance) for each in self.sets]
        self._epoch_cost = sum(phase.turns * phase.cost for phase in self.epoch.phases)
        self._seconds = STRETCH_SECONDS * (1 if model.device == "cpu" else _DEVICE_STRETCH)
        self._budget = 0.0  # what fits in a stretch, learnt as they go by
        self.restart()

    def restart(self) -> None:
        for tally in self.epoch.tallies:
            tally.reset()
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._taken = [0] * len(self.epoch.phases)
        self.batches, self.rows, self.share = 0, 0, 0.0

    def _next_turns(self, budget: float, one_batch: bool) -> list[int]:
        """As many turns of each phase as the budget allows, and at least one that costs."""
        turns = [0] * len(self._taken)
        spent = 0
        for number, phase in enumerate(self.epoch.phases):
            left = phase.turns - self._taken[number]
            affordable = int((budget - spent) // phase.cost) if phase.cost else left
            if one_batch and phase.rows:
                affordable = 0
            turns[number] = min(left, max(affordable, int(not spent)))
            spent += turns[number] * phase.cost
            if turns[number] < left or (one_batch and phase.rows and turns[number]):
                break
        return turns

    def _load_chunk(self, turns: list[int]) -> list[int]:
        """Bring the next batch's chunk to the device. Returns the turns that need no other."""
        number, count = next((number, count) for number, count in enumerate(turns) if count)
        if reads := self.epoch.phases[number].reads:
            chunks, starts = self._chunks[reads[0]], reads[1][self._taken[number] :]
            chunks.move_to(starts[0])
            count = min(count, (chunks.length - starts[0] % chunks.length) // starts.step)
        return [count * (each == number) for each in range(len(turns))]

    def advance(self, most_epochs: int, one_batch: bool = False) -> list[Logs]:
        phases = self.epoch.phases
        turns, sets = self._next_turns(self._budget, one_batch), self._placed
        if self._chunks:
            turns = self._load_chunk(turns)
            sets = [each.current for each in self._chunks]
        cost = sum(count * phase.cost for count, phase in zip(turns, phases, strict=True))
        epochs = 1
        if turns == [phase.turns for phase in phases]:
            epochs = max(1, min(most_epochs, EPOCHS_KEPT, int(self._budget // cost)))
        spans = np.array([self._taken, turns], INT32).T
        started = time.perf_counter()
        self.epoch.run(self.model, sets, np.array(epochs, INT32), spans)
        if cost:
            affordable = cost * epochs * self._seconds / (time.perf_counter() - started + 1e-9)
            self._budget = min(affordable, 1024 * max(self._budget, cost))
        for number, (count, phase) in enumerate(zip(turns, phases, strict=True)):
            self._taken[number] += count
            self.batches += count * bool(phase.rows)
            self.rows += count * phase.rows
        self.share += cost / self._epoch_cost
        if not self._taken[-1]:
            return []
        self._begin_epoch()
        first, *others = (
            tally.logs(self.model, epochs, len(rows.chosen), variance)
            for tally, rows, variance in zip(
                self.epoch.tallies, self.sets, self._variances, strict=True
            )
        )
        for more in others:
            first = [logs | validation_logs(extra) for logs, extra in zip(first, more, strict=True)]
        return first


class StreamRunner:
    def __init__(self, model: Model, stream: Stream, training: bool) -> None:
        self.model, self.stream = model, stream
        self.on_batch: Callable[[Rows, int], None] = lambda batch, place: None
        self.tally, self._add_batch = model.remembered(
            training, lambda: _batch_step(model, training)
        )
        self._needs_variance = any(each.needs_variance for each in model.objective.metrics.values())
        self.restart()

    def restart(self) -> None:
        self.tally.reset()
        self._batches: Iterator[Rows] | None = None
        self._moments = np.zeros((2, 1))
        self.batches, self.rows, self.share = 0, 0, 0.0

    def advance(self, most_epochs: int, one_batch: bool = False) -> list[Logs]:
        self._batches = self._batches or iter(self.stream)
        deadline = time.perf_counter() + (0 if one_batch else STRETCH_SECONDS)
        for batch in self._batches:
            self.on_batch(batch, self.rows)
            x, y, weights, _ = batch
            self._add_batch(self.model, x, y, weights)
            self.batches, self.rows = self.batches + 1, self.rows + len(x)
            if self._needs_variance:
                targets = y.reshape(len(y), -1).astype(FLOAT64)
                self._moments = self._moments + np.stack([targets, targets**2]).sum(1)
            if time.perf_counter() > deadline:
                self.share = min(self.batches / (self.stream.length or np.inf), 1)
                return []
        if not self.rows:
            raise InputError("There are no batches. Is the iterable empty, or already used up?")
        self.tally.close_epoch(zeros((), INT32))
        logs = self.tally.logs(self.model, 1, self.rows, self._variance)
        self.restart()
        return logs

    def _variance(self) -> Array:
        mean, mean_square = self._moments / self.rows
        return np.where(mean_square - mean**2 > 1e-13 * mean_square, mean_square - mean**2, 0)


def _batch_step(model: Model, training: bool) -> tuple[MetricAccumulator, Callable[..., None]]:
    tally = MetricAccumulator(training)
    return tally, model.compiled(tally.add_batch)


def complete(passes: EpochRunner) -> Logs:
    """Go through one whole epoch."""
    while not (logs := passes.advance(1)):
        pass
    return logs[0]
