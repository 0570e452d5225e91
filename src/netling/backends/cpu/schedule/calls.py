"""The list of kernel calls that scheduling builds, with its temporaries, jumps and copies.

An array is copied where that suits a kernel better: transposed, padded or cut into panels.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from netling.backends.analysis import squeezed
from netling.backends.cpu.kernels import (
    Access,
    AnyKernel,
    Instruction,
    Kernel,
    Transposition,
    name_of,
)
from netling.backends.cpu.schedule import costs
from netling.backends.cpu.schedule.views import Buffer, View, constant, merged_shape, new_array
from netling.backends.cpu.target import L1_CACHE, CpuTarget
from netling.core.dtypes import ALIGNMENT, FLOAT32, DType, Shape
from netling.core.graph import Node

CACHE_LINE = ALIGNMENT // FLOAT32.itemsize  # elements
_USUAL_ITERATIONS = 20  # of a loop
_COLLIDING_ROW = 128  # elements; rows that lie a multiple of it apart share few places in a cache
_CACHE_WAYS = 8  # so many lines fit in each of those places


@dataclass
class KernelCall:
    """One call. If the kernel returns true, the program goes on at `jump` instead of `then`."""

    kernel: AnyKernel
    arguments: list[View | int]
    cycles: float  # 0 for a kernel that threads cannot share
    then: int = 0
    jump: int = 0
    shards: int = 0  # for a `ShardMap`, whose body runs from `jump` to `then`
    cold: bool = False  # it takes too little of a run's time to be worth optimizing

    @property
    def views(self) -> list[View]:
        return [each for each in self.arguments if isinstance(each, View)]


class _OpenLoop(NamedTuple):
    invariant: set[Buffer]  # those that it does not change
    hoisted: list[KernelCall]  # what is done before its first iteration


class Arguments(list[View | int]):
    """Collects a kernel's arguments while its accesses are described."""

    def read(self, view: View) -> Access:
        # The arena ends in spare bytes, so reading past the end of a row is harmless there.
        return self.access(view, not view.buffer.external)

    def access(self, view: View, padded: bool) -> Access:
        start = View(view.buffer, (), (), view.offset)
        if start not in self:
            self.append(start)
        strides = view.broadcast(view.shape).strides
        return Access(self.index(start), name_of(view.buffer.dtype), strides, padded)

    def body(self, instructions: Sequence[Instruction]) -> tuple[Instruction, ...]:
        return tuple(
            each._replace(detail=self.read(each.detail)) if each.operation == "load" else each
            for each in instructions
        )


def moved_last(axis: int, count: int) -> list[int]:
    return [*range(axis), *range(axis + 1, count), axis]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class KernelCalls(list[KernelCall]):
    """The calls so far, and the means to add the common ones.

    A run ends at position `len(calls)`, or at `len(calls) + 1 + i` if range check `i` fails.
    """

    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target
        self.checks: list[tuple[KernelCall, View, Node]] = []  # each with the value that it tests
        self.prologue = 0  # so many calls at the start only pack or transpose weights
        self._transposed: dict[tuple[Buffer, Hashable], View] = {}  # copies that are still valid
        self._padded: set[View] = set()
        self._loops: list[_OpenLoop] = []  # around the next call; the first is that over all runs

    def add(self, kernel: AnyKernel, arguments: Arguments, cycles: float = 0) -> KernelCall:
        self.append(KernelCall(kernel, arguments, cycles, then=len(self) + 1))
        return self[-1]

    def temporary(self, shape: Shape, dtype: DType) -> View:
        """A new array whose rows are padded to whole vectors, and do not collide in a cache."""
        lanes = self.target.lanes_for(shape[-1])
        row = -(-shape[-1] // lanes) * lanes
        if row % _COLLIDING_ROW == 0 and math.prod(shape) > max(L1_CACHE, _CACHE_WAYS * row):
            row += CACHE_LINE
        strides, size = [1], row
        for length in reversed(shape[:-1]):
            # A convolution's gradient sums along any axis of its images.
            if len(shape) >= 4 and size % (2 * _COLLIDING_ROW) == 0 and length > _CACHE_WAYS:
                size += CACHE_LINE
            strides.insert(0, size)
            size *= length
        view = View(Buffer(dtype, size), shape, tuple(strides))
        self._padded.add(view)
        return view

    def temporary_in_order(self, shape: Shape, dtype: DType, order: Sequence[int]) -> View:
        view = self.temporary(tuple(shape[axis] for axis in order), dtype)
        return view.transposed(inverse(order))

    def copy_of(self, source: View) -> View:
        copy = new_array(source.shape, source.buffer.dtype)
        self.transfer(source, copy)
        return copy

    def zero(self, view: View) -> None:
        self.fill(view, bytes(4))

    def fill(self, view: View, bits: bytes) -> None:
        view = view.transposed(view.memory_order())
        self.transfer(constant(bits, view.buffer.dtype).broadcast(view.shape), view)

    def jump_unless_less(self, value: View, limit: View, advance: bool = False) -> KernelCall:
        """A conditional jump. With `advance`, it first adds 1 to `value`, as a loop's counter."""
        arguments, name = Arguments(), name_of(value.buffer.dtype)
        access = arguments.read(value.split((1,)))
        body = (
            Instruction("load", name, (), access),
            Instruction("constant", name, (), np.int32(advance).tobytes()),
            Instruction("add", name, (0, 1)),
            Instruction("load", name, (), arguments.read(limit.split((1,)))),
            Instruction("less_equal", "bool", (3, 2)),
        )
        stores = ((2, access),) if advance else ()
        return self.add(Kernel((1,), body, stores, returns=True), arguments)

    @contextmanager
    def loop_body(self, invariant: set[Buffer]) -> Iterator[list[KernelCall]]:
        """Schedule a loop's body in the block. Yields the calls that are hoisted out of it."""
        start = len(self)
        hoisted = list[KernelCall]()
        self._loops.append(_OpenLoop(invariant, hoisted))
        self._transposed.clear()  # the body may change their sources, or never run
        yield hoisted
        self._transposed.clear()
        self._loops.pop()
        for call in self[start:]:
            call.then += len(hoisted)
            call.jump += len(hoisted)
        for following, call in enumerate(hoisted, start + 1):
            call.then = following
        self[start:start] = hoisted

    @contextmanager
    def _hoisting(self, source: View, copy: View) -> Iterator[None]:
        """The calls added in the block move before all loops that leave `source` as it is."""
        start = len(self)
        yield
        loops = list(takewhile(lambda loop: source.buffer in loop.invariant, reversed(self._loops)))
        if loops:
            loops[-1].hoisted.extend(self[start:])
            del self[start:]
        for loop in loops:
            loop.invariant.add(copy.buffer)

    def is_invariant(self, view: View) -> bool:
        return len(self._loops) > 1 and view.buffer in self._loops[-1].invariant

    def write(self, arguments: Arguments, view: View) -> Access:
        """The access for a store. Transposed copies of the buffer are stale from now on."""
        for key in [key for key in self._transposed if key[0] is view.buffer]:
            del self._transposed[key]
        return arguments.access(view, view in self._padded)

    def transfer(self, source: View, destination: View, as_source: bool = False) -> None:
        """Copy in the order in which the destination lies in memory, or else the source."""
        if not source.size or source.same_elements(destination):
            return
        padded = destination in self._padded
        if len(source.shape) > 2:
            order = (source if as_source else destination).memory_order()
            source = source.transposed(order)
            destination = destination.transposed(order)
            padded |= destination in self._padded
        shape = merged_shape([source, destination], 0, len(source.shape))
        unmerged = destination
        source = source.split(shape)
        destination = destination.split(shape)
        axis = destination.contiguous_axis()
        order = moved_last(len(shape) - 1 if axis is None else axis, len(shape))
        transposing = axis is not None and costs.worth_transposing(source, axis, self.target)
        if transposing:
            across = source.contiguous_axis()
            order = [*(each for each in order[:-1] if each != across), across or 0, order[-1]]
        source = source.transposed(order)
        destination = destination.transposed(order)
        arguments = Arguments()
        load = arguments.read(source)
        store = self.write(arguments, destination)
        store = store._replace(padded=padded and source.shape[-1] == unmerged.shape[-1])
        cycles = costs.vectors(source.shape, -1, self.target) * (6 if transposing else 3)
        if not transposing:
            body = (Instruction("load", load.dtype, (), load),)
            self.add(Kernel(source.shape, body, ((0, store),)), arguments, cycles)
            return
        for axis_facts in zip(source.shape, source.strides, destination.strides, strict=True):
            arguments += axis_facts
        rows, columns = (min(length, self.target.lanes) for length in source.shape[-2:])
        if rows > columns:  # vectors would outgrow the padding
            store = store._replace(padded=False)
        is_whole = rows == columns == self.target.lanes
        dtype = "uint8" if load.dtype == "bool" else load.dtype  # which has quicker shuffles
        load, store = (
            each._replace(dtype=dtype, strides=(), padded=each.padded or is_whole)
            for each in (load, store)
        )
        self.add(Transposition(len(shape), (rows, columns), load, store), arguments, cycles)

    def cost_along(self, view: View, axis: int) -> float:
        """The extra cycles that it takes to read the view in vectors along `axis`."""
        if not costs.strided(view, axis) or _key(view, axis)[0] in self._transposed:
            return 0
        target = self.target
        cycles = min(
            costs.transposition(view, axis, target), costs.lane_by_lane(view, axis, target)
        )
        return cycles / _USUAL_ITERATIONS if self.is_invariant(view) else cycles

    def contiguous_along(self, view: View, axis: int, always: bool = False) -> View:
        """The view, or a copy that is contiguous along `axis` if that pays or is demanded."""
        if not costs.strided(view, axis):
            return view
        key, order = _key(view, axis)
        source = view.transposed(order).unrepeated()
        if key not in self._transposed:
            if not always and not costs.worth_transposing(view, axis, self.target):
                return view
            copy = self.temporary(squeezed(source.shape), view.buffer.dtype)
            with self._hoisting(source, copy):
                self.transfer(source.split(copy.shape), copy)
            self._transposed[key] = copy
        copy = self._transposed[key].split(source.shape)
        return copy.transposed(inverse(order)).broadcast(view.shape)

    def zero_padded(
        self, view: View, axis: int, before: int, after: int, along: int | None
    ) -> View:
        """A copy with zeros at both ends of an axis, contiguous `along` one if that is given."""
        shape, order = list(view.shape), view.memory_order()
        end = before + shape[axis]
        shape[axis] = end + after
        order.sort(key=lambda each: each == along)
        copy = self.temporary_in_order(tuple(shape), view.buffer.dtype, order)
        self.zero(copy.rows(0, before, axis))
        self.zero(copy.rows(end, end + after, axis))
        self.transfer(view, copy.rows(before, end, axis))
        return copy

    def in_panels(self, view: View, width: int) -> tuple[View, int]:
        """A copy in which each `width` columns lie together: the first such panel, and its size.

        Rows that lie far apart compete for the same few places in a cache.
        """
        *outer, columns = view.shape
        whole, rest = divmod(columns, width)
        copy = self.temporary((-(-columns // width), *outer, width), view.buffer.dtype)
        last = len(outer)
        panels = view.rows(0, whole * width, last).split((*outer, whole, width))
        end = copy.row(copy.shape[0] - 1).rows(0, rest, last)
        with self._hoisting(view, copy):
            self.transfer(
                panels.transposed([last, *range(last), last + 1]), copy.rows(0, whole), True
            )
            self.transfer(view.rows(whole * width, columns, last), end)
        return copy.row(0)._replace(shape=view.shape), copy.strides[0]


def _key(view: View, axis: int) -> tuple[tuple[Buffer, Hashable], list[int]]:
    """What identifies a transposed copy however its axes are ordered, and the copy's order."""
    order = sorted(range(len(view.shape)), key=lambda n: (n == axis, -abs(view.strides[n])))
    axes = [pair for pair in view.transposed(order).long_axes() if pair[1]]
    return (view.buffer, (view.offset, *axes)), order
