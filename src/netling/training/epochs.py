"""Running epochs, in calls of compiled code that are short enough for Python to look in between.

Arrays are batched inside compiled code, many epochs at a time if they are short. A stream of
batches is fed from Python. The fit loop sees no difference: a runner's `advance` works for about
`CALL_SECONDS` and returns the logs of the epochs that it completed, and `restart` forgets the
current epoch. `batches`, `rows` and `share` tell how much of that is done, and `running_logs` how
well. `close` gives its compiled code, which holds its sums, back to the model.
"""

import time
from collections.abc import Callable, Hashable
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from netling.backends.interface import backend_for
from netling.core.creation import arange, zeros
from netling.core.dtypes import INT32
from netling.core.indexing import gather
from netling.core.loop import loop
from netling.core.pytree import leaves, leaves_by_path, map_leaves
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.data.arrays import Rows
from netling.data.batches import for_compiled_code
from netling.data.streams import Stream
from netling.training.accumulator import EPOCH_SLOTS, MetricAccumulator
from netling.training.base import BaseModel
from netling.training.callbacks import Logs, validation_logs
from netling.training.chunks import Chunks, chunk_lengths, placed
from netling.training.prediction import all_at_once

CALL_SECONDS = 0.02  # Ctrl-C is noticed, and the use of threads adjusted, only between calls
_DEVICE_CALL_SECONDS = 0.1  # a call to a device costs more, and tunes no threads
# A device takes an epoch in one call if it has at most so many batches, and weights times inputs.
_SHORT_EPOCH_BATCHES, _SHORT_EPOCH_WORK = 10_000, 10**13
EVALUATION_BATCH = 256
_MANY_BATCHES = 400  # after so many, the speed of a short last batch no longer matters


class _Phase(NamedTuple):
    """A part of an epoch: `iterations` calls of `act(model, sets, epoch, iteration)`."""

    iterations: int
    act: Callable[[BaseModel, list[Any], Tensor, Tensor], None]
    cost: int = 0  # of one iteration, in rows of training
    rows: int = 0  # that one iteration adds to the first set's accumulator
    rare: bool = False
    reads: tuple[int, range] | None = None  # which set, and where in its order each batch starts


class _Batching(NamedTuple):
    rows: int
    batch_size: int
    training: bool
    shuffle: bool
    chunk: int  # the rows that the device holds at a time, or 0 for all


class _Epoch:
    """The code of an epoch over sets of given sizes. A model keeps it for its next `fit`."""

    def __init__(self, model: BaseModel, batchings: tuple[_Batching, ...]) -> None:
        self.accumulators = [MetricAccumulator(batching.training) for batching in batchings]
        self.orders = [
            Variable(zeros(each.rows), trainable=False, dtype=INT32) if each.shuffle else None
            for each in batchings
        ]
        self.phases = [phase for pair in enumerate(batchings) for phase in self._phases(*pair)]
        self.run = model.compiled(self._run)
        # What fits in one call, learnt as they go by; and for which device and shapes of inputs.
        self.budget, self.budget_key = 0.0, list[Hashable]()

    def _phases(self, number: int, batching: _Batching) -> list[_Phase]:
        rows, size, training, _, chunk = batching
        accumulator, (whole, rest) = self.accumulators[number], divmod(rows, size)
        shuffled = self.orders[number]

        def begin(model: BaseModel, sets: list[Any], *_: Tensor) -> None:
            model.reset_metrics()
            if shuffled is not None:
                shuffled.assign(gather(sets[number].chosen, model.random.permutation(rows)))

        def batch(
            model: BaseModel, sets: list[Any], _: Tensor, iteration: Tensor, is_short: bool
        ) -> None:
            order = sets[number].chosen if shuffled is None else shuffled
            order = arange(rows) % chunk if chunk else order  # a chunk comes in order
            if is_short:
                picked = order[rows - rest :]
            else:
                picked = gather(order[: rows - rest].reshape(whole, size), iteration)
            x, y, weights = map_leaves(lambda array: gather(array, picked), sets[number][:3])
            accumulator.add_batch(model, x, y, weights)

        starts = range(0, rows, size)
        whole_rows, last_rows = (size, rest) if number == 0 else (0, 0)
        cost, rare = size if training else -(-size // 3), whole >= _MANY_BATCHES
        whole_batch, last_batch = partial(batch, is_short=False), partial(batch, is_short=True)
        phases = [
            _Phase(1, begin),
            _Phase(whole, whole_batch, cost, whole_rows, False, (number, starts[:whole])),
            _Phase(int(rest > 0), last_batch, rest, last_rows, rare, (number, starts[whole:])),
            _Phase(1, lambda model, sets, epoch, iteration: accumulator.close_epoch(epoch)),
        ]
        return [phase for phase in phases if phase.iterations]

    def _run(self, model: BaseModel, sets: list[Any], epochs: Tensor, spans: Tensor | None) -> None:
        """`spans` has the first iteration and the number of iterations to take in each phase.

        Without it, epochs are whole and their loops have static counts, which a GPU runs without
        waiting for the host.
        """

        def run_phase(epoch: Tensor, number: int) -> None:
            phase = self.phases[number]
            first = 0 if spans is None else spans[number, 0]
            count = phase.iterations if spans is None else spans[number, 1]
            loop(count, lambda n: phase.act(model, sets, epoch, first + n), phase.rare)

        def run_phases(epoch: Tensor) -> None:
            for number in range(len(self.phases)):
                run_phase(epoch, number)

        loop(epochs, run_phases)


class ArrayRunner:
    """Over one set of arrays, and then over `validation` if that is given."""

    def __init__(
        self,
        model: BaseModel,
        data: Rows,
        batch_size: int,
        training: bool,
        shuffle: bool = False,
        validation: Rows | None = None,
        validation_batch_size: int | None = None,
    ) -> None:
        self.model, self.sets = model, [data] if validation is None else [data, validation]
        backend, self._batch_size = backend_for(model.device), batch_size
        sizes = [batch_size, validation_batch_size or max(batch_size, EVALUATION_BATCH)]
        lengths = chunk_lengths(self.sets, sizes[: len(self.sets)], backend.capacity())
        batchings = (_Batching(data.size, batch_size, training, shuffle, lengths[0]),)
        if validation is not None:
            batchings += (_Batching(validation.size, sizes[1], False, False, lengths[1]),)  # type: ignore[assignment]
        targets = [(path, each.shape[1:]) for path, each in leaves_by_path(data.y).items()]
        key = batchings, data.weights is None, *targets
        self.epoch, self.close = model.borrow(key, lambda: _Epoch(model, batchings))
        self.accumulator = self.epoch.accumulators[0]
        self._chunks = [
            Chunks(rows, length, order, backend)
            for rows, length, order in zip(self.sets, lengths, self.epoch.orders, strict=True)
            if length
        ]
        self._placed = [] if self._chunks else placed(self.sets, backend)
        self._epoch_cost = sum(phase.iterations * phase.cost for phase in self.epoch.phases)
        self._seconds = CALL_SECONDS if model.device == "cpu" else _DEVICE_CALL_SECONDS
        budget_key = [model.device, *(x.shape for rows in self.sets for x in leaves(rows.x))]
        if budget_key != self.epoch.budget_key:
            self.epoch.budget, self.epoch.budget_key = 0.0, budget_key
        self._is_static = model.device != "cpu" and not self._chunks and self._is_short()
        self.restart()

    def _is_short(self) -> bool:
        """Whether Ctrl-C can wait for an epoch. No clock decides, or both forms would compile."""
        batches = sum(phase.iterations for phase in self.epoch.phases if phase.cost)
        inputs = sum(rows.size * x[:1].size for rows in self.sets for x in leaves(rows.x))
        weights = sum(weight.size for weight in self.model.weights)
        return batches <= _SHORT_EPOCH_BATCHES and weights * inputs <= _SHORT_EPOCH_WORK

    def first_batch(self) -> Rows:
        return self.sets[0].take(self.sets[0].chosen[: self._batch_size])

    def has_next_batch(self) -> bool:
        return self.rows < self.sets[0].size

    def running_logs(self) -> Logs:
        last_batch = max(number for number, each in enumerate(self.epoch.phases) if each.rows)
        if self._taken[last_batch + 1]:  # its sums have been put away, and validation is under way
            return self.accumulator.logs(1, self.rows)[0]
        return self.accumulator.running_logs(self.rows)

    def restart(self) -> None:
        for accumulator in self.epoch.accumulators:
            accumulator.reset()
        self._begin_epoch()

    def _begin_epoch(self) -> None:
        self._taken = [0] * len(self.epoch.phases)
        self.batches, self.rows, self.share = 0, 0, 0.0

    def _next_iterations(self, budget: float, one_batch: bool) -> list[int]:
        """As many iterations of each phase as the budget allows, and at least one that costs."""
        iterations = [0] * len(self._taken)
        spent = 0
        for number, phase in enumerate(self.epoch.phases):
            left = phase.iterations - self._taken[number]
            affordable = int((budget - spent) // phase.cost) if phase.cost else left
            if one_batch and phase.rows:
                affordable = 0
            iterations[number] = min(left, max(affordable, int(not spent)))
            spent += iterations[number] * phase.cost
            if iterations[number] < left or (one_batch and phase.rows and iterations[number]):
                break
        return iterations

    def _load_chunk(self, iterations: list[int]) -> list[int]:
        """Bring the next batch's chunk to the device. Returns the iterations that need no other."""
        number, count = next((number, count) for number, count in enumerate(iterations) if count)
        if reads := self.epoch.phases[number].reads:
            chunks, starts = self._chunks[reads[0]], reads[1][self._taken[number] :]
            chunks.move_to(starts[0])
            count = min(count, (chunks.length - starts[0] % chunks.length) // starts.step)
        return [count if each == number else 0 for each in range(len(iterations))]

    def advance(self, most_epochs: int, one_batch: bool = False) -> list[Logs]:
        phases = self.epoch.phases
        whole, sets = [phase.iterations for phase in phases], self._placed
        is_static = self._is_static and not one_batch and not any(self._taken)
        iterations = whole if is_static else self._next_iterations(self.epoch.budget, one_batch)
        if self._chunks:
            iterations = self._load_chunk(iterations)
            sets = [each.current for each in self._chunks]
        cost = sum(count * phase.cost for count, phase in zip(iterations, phases, strict=True))
        epochs = 1
        if iterations == whole:
            epochs = max(1, min(most_epochs, EPOCH_SLOTS, int(self.epoch.budget // cost)))
        spans = None if is_static else np.array([self._taken, iterations], INT32).T
        for accumulator in self.epoch.accumulators:
            accumulator.is_within_epoch = True
        with self.model._locks.use:
            started = time.perf_counter()
            self.epoch.run(self.model, sets, np.array(epochs, INT32), spans)
        if cost:
            affordable = cost * epochs * self._seconds / (time.perf_counter() - started + 1e-9)
            self.epoch.budget = min(affordable, 1024 * max(self.epoch.budget, cost))
        for number, (count, phase) in enumerate(zip(iterations, phases, strict=True)):
            self._taken[number] += count
            self.batches += count if phase.rows else 0
            self.rows += count * phase.rows
        self.share += cost / self._epoch_cost
        if not self._taken[-1]:
            return []
        for accumulator in self.epoch.accumulators:
            accumulator.is_within_epoch = False
        self._begin_epoch()
        first, *others = (
            accumulator.logs(epochs, rows.size)
            for rows, accumulator in zip(self.sets, self.epoch.accumulators, strict=True)
        )
        for more in others:
            first = [logs | validation_logs(extra) for logs, extra in zip(first, more, strict=True)]
        return first


class StreamRunner:
    """Over batches that come from Python, with one call of compiled code for each."""

    def __init__(
        self, model: BaseModel, stream: Stream, training: bool, is_look: bool = False
    ) -> None:
        self.model, self.stream, self._is_look = model, stream, is_look
        (self.accumulator, self._add_batch), self.close = model.borrow(
            training, lambda: _batch_step(model, training)
        )
        self.restart()

    def restart(self) -> None:
        self.accumulator.reset()
        self._batches = iter(self.stream)
        self._ahead: Rows | None = None
        self.batches, self.rows, self.share = 0, 0, 0.0

    def first_batch(self) -> Rows:
        """Read it ahead of `advance`, which still gets it."""
        self._ahead = self._ahead or next(self._batches)
        return self._ahead

    def has_next_batch(self) -> bool:
        self._ahead = self._ahead or next(self._batches, None)
        return self._ahead is not None

    def running_logs(self) -> Logs:
        return self.accumulator.running_logs(self.rows)

    def advance(self, most_epochs: int, one_batch: bool = False) -> list[Logs]:
        deadline = time.perf_counter() + (0 if one_batch else CALL_SECONDS)
        self.accumulator.is_within_epoch = True
        ahead, self._ahead = self._ahead, None
        for batch in chain([ahead] if ahead else [], self._batches):
            self.stream.on_batch(batch, self.rows)
            with self.model._looking() if self._is_look else self.model._locks.use:
                if not self.batches:
                    self.model.reset_metrics()
                self._add_batch(self.model, *map(for_compiled_code, batch[:3]))
            self.batches, self.rows = self.batches + 1, self.rows + batch.size
            if time.perf_counter() > deadline:
                self.share = min(self.batches / (self.stream.length or np.inf), 1)
                return []
        self.accumulator.close_epoch(zeros((), INT32))
        logs = self.accumulator.logs(1, self.rows)
        self.restart()
        return logs


def _batch_step(model: BaseModel, training: bool) -> tuple[MetricAccumulator, Callable[..., None]]:
    accumulator = MetricAccumulator(training)
    return accumulator, model.compiled(accumulator.add_batch)


def run_batch(model: BaseModel, batch: Rows, training: bool) -> Logs:
    """One step on one batch, and its logs."""

    def make() -> tuple[MetricAccumulator, Callable[..., Any]]:
        accumulator = MetricAccumulator(training)
        return accumulator, model.compiled(accumulator.only_batch)

    (accumulator, step), give_back = model.borrow(("only batch", training), make)
    try:
        with model._locks.use if training else model._looking():
            sums = step(model, *map(for_compiled_code, batch[:3]))
        return accumulator.logs_of_batch(sums, batch.size)
    finally:
        give_back()


EpochRunner = ArrayRunner | StreamRunner


def run_epoch(runner: EpochRunner) -> Logs:
    """Go through one whole epoch."""
    while not (logs := runner.advance(1)):
        pass
    return logs[0]


def evaluate(model: BaseModel, source: Rows | Stream, batch_size: int | None) -> Logs:
    """The logs of all rows. Without a `batch_size`, a model that mixes rows gets them at once."""
    if isinstance(source, Stream):
        with closing(StreamRunner(model, source, training=False, is_look=True)) as stream_runner:
            return run_epoch(stream_runner)
    with model._looking():
        is_whole = not batch_size and source.size > EVALUATION_BATCH and model._mixes_rows(source.x)
        size = source.size if is_whole else batch_size or EVALUATION_BATCH
        with (
            all_at_once(size) if is_whole else nullcontext(),
            closing(ArrayRunner(model, source, size, training=False)) as runner,
        ):
            return run_epoch(runner)


def runner_for(
    model: BaseModel, source: Rows | Stream, batch_size: int, training: bool = False, **more: Any
) -> EpochRunner:
    """`more` is for an `ArrayRunner`; batches from Python come as they are."""
    if isinstance(source, Rows):
        return ArrayRunner(model, source, batch_size, training, **more)
    return StreamRunner(model, source, training)
