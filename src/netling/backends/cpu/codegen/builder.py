"""Loops, addresses, loads and stores: the building blocks of kernels in LLVM IR."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

from llvmlite import ir

from netling.backends.cpu.codegen.vectors import ELEMENTS, Vector, intrinsic, vector_type
from netling.backends.cpu.kernels import Access
from netling.backends.cpu.target import CpuTarget

Index: TypeAlias = Any  # a Python integer, or a 64-bit value known at run time

BYTE = ir.IntType(8)
INT = ir.IntType(32)
LONG = ir.IntType(64)
POINTER = ir.PointerType()
# (its arguments, the addresses of all buffers, this part, how many parts) -> whether to jump
KERNEL_TYPE = ir.FunctionType(INT, [POINTER, POINTER, LONG, LONG])


def long(index: Index) -> Any:
    return LONG(index) if isinstance(index, int) else index


def stored_type(dtype: str) -> Any:
    return BYTE if dtype == "bool" else ELEMENTS[dtype]


class _VolatileStore(ir.StoreInstr):  # type: ignore[misc]
    """Keeps LLVM from turning `x = where(condition, new, x)` into a masked store, slow on AMD."""

    def descr(self, parts: list[str]) -> None:
        super().descr(parts)
        parts[-1] = parts[-1].replace("store", "store volatile", 1)


class DoWhile:
    """Opens a loop that runs at least once, unless `enter` is given and false.

    `values` are what it carries from one iteration to the next. They start as `first`.
    """

    def __init__(self, code: Any, first: Sequence[Any], enter: Any = None) -> None:
        self.code = code
        self.first = first
        self.enter = enter
        self.before = code.block
        self.top = code.append_basic_block()
        self.after = code.append_basic_block()
        code.branch(self.top) if enter is None else code.cbranch(enter, self.top, self.after)
        code.position_at_end(self.top)
        self.values = list(map(self._phi, first))

    def repeat_if(self, condition: Any, results: list[Any]) -> list[Any]:
        """Close the loop with the next `values`. Returns those with which it ends."""
        last = self.code.block
        self.code.cbranch(condition, self.top, self.after)
        self.code.position_at_end(self.after)
        exits = [] if self.enter is None else list(map(self._phi, self.first))
        for phis in self.values, exits:
            for phi, initial, result in zip(phis, self.first, results, strict=False):
                _plain(phi).add_incoming(_plain(initial), self.before)
                _plain(phi).add_incoming(_plain(result), last)
        return exits or results

    def _phi(self, like: Any) -> Any:
        phi = self.code.phi(_plain(like).type)
        return Vector(self.code, phi, like.dtype) if isinstance(like, Vector) else phi


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Vector) else value


class FunctionBuilder:
    """Writes one function. `entry` takes what is computed once, at its top."""

    def __init__(self, module: Any, name: str, signature: Any, target: CpuTarget) -> None:
        self.target = target
        self.function = ir.Function(module, signature, name)
        self.function.attributes.add("nounwind")
        self.entry = ir.IRBuilder(self.function.append_basic_block())
        self.code = ir.IRBuilder(self.function.append_basic_block())
        self.entry.position_before(self.entry.branch(self.code.block))

    def add(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and (isinstance(b, int) or a == 0):
            return a + b if isinstance(b, int) else b
        return a if isinstance(b, int) and b == 0 else self.code.add(long(a), long(b))

    def subtract(self, a: Index, b: Index) -> Index:
        return self.add(a, -b) if isinstance(b, int) else self.code.sub(long(a), b)

    def times(self, a: Index, b: Index) -> Index:
        if isinstance(a, int):
            a, b = b, a
        if not isinstance(b, int):
            return self.code.mul(a, b)
        if isinstance(a, int) or b == 0:
            return a * b if b else 0
        return a if b == 1 else self.code.mul(a, long(b))

    def product(self, factors: Sequence[Index]) -> Index:
        return reduce(self.times, factors, 1)

    def divmod(self, a: Index, divisor: int) -> tuple[Index, Index]:
        if isinstance(a, int):
            return divmod(a, divisor)
        if divisor == 1:
            return a, 0
        return self.code.udiv(a, long(divisor)), self.code.urem(a, long(divisor))

    def compare(self, a: Index, relation: str, b: Index) -> Any:
        return self.code.icmp_signed(relation, long(a), long(b))

    def minimum(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.code.select(self.compare(a, "<", b), long(a), long(b))

    def maximum(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.code.select(self.compare(a, ">", b), long(a), long(b))

    def unravel(self, index: Index, lengths: Sequence[Index]) -> list[Index]:
        """A flat index as one index for each axis."""
        indices: list[Index] = []
        for axis in reversed(range(len(lengths))):
            if lengths[axis] == 1 or all(length == 1 for length in lengths[:axis]):
                indices.append(0 if lengths[axis] == 1 else index)
            else:
                indices.append(self.code.urem(long(index), long(lengths[axis])))
                index = self.code.udiv(long(index), long(lengths[axis]))
        return indices[::-1]

    def range(
        self, start: Index, stop: Index, carried: list[Any] | None = None, maybe_never: bool = False
    ) -> Iterator[Index]:
        """A native loop: Python runs the body of the `for` once, and so writes the loop's body.

        The body replaces the items of `carried` with their values for the next iteration. A loop
        whose bounds are known only at run time runs at least once, unless `maybe_never`.
        """
        is_fixed = isinstance(start, int) and isinstance(stop, int)
        if is_fixed and stop - start <= 1:
            yield from range(start, stop)
            return
        carried = carried or []
        enter = self.compare(start, "<", stop) if maybe_never and not is_fixed else None
        loop = DoWhile(self.code, [long(start), *carried], enter)
        index, carried[:] = loop.values[0], loop.values[1:]
        yield index
        following = self.add(index, 1)
        carried[:] = loop.repeat_if(self.compare(following, "<", stop), [following, *carried])[1:]

    def loop(self, start: int, stop: int, step: Callable[..., Any], first: list[Any]) -> list[Any]:
        """The last values of a `range` in which `step(index, *values)` gives the next."""
        values = list(first)
        for index in self.range(start, stop, values):
            values[:] = step(index, *values)
        return values

    def blocks(self, length: int, size: int) -> Iterator[tuple[Index, int]]:
        """The number and size of each block: a loop over the whole ones, then any short one."""
        whole, rest = divmod(length, size)
        for number in self.range(0, whole):
            yield number, size
        if rest:
            yield whole, rest

    def branches(self, condition: Any) -> Iterator[bool]:
        """A native `if`: the body of the `for` writes both branches, each for its truth value."""
        with self.code.if_else(condition) as (yes, no):
            with yes:
                yield True
            with no:
                yield False

    def splat(self, index: Index, lanes: int) -> Vector:
        """An index as int32, in every lane."""
        number = self.code.bitcast(self.code.trunc(long(index), INT), vector_type("int32", 1))
        return Vector(self.code, number, "int32").shuffled([0] * lanes)

    def lanes_for(self, length: Index) -> int:
        return self.target.lanes_for(length) if isinstance(length, int) else self.target.lanes

    def first_lanes(self, count: Index, lanes: int) -> Vector:
        """A mask that is true in so many lanes."""
        if isinstance(count, int):
            mask = vector_type("bool", lanes)([lane < count for lane in range(lanes)])
            return Vector(self.code, mask, "bool")
        return Vector.lane_numbers(self.code, lanes) < self.splat(count, lanes)

    def moved(self, pointer: Any, offset: Index, element: Any) -> Any:
        """A pointer, advanced by `offset` elements."""
        if isinstance(offset, int) and offset == 0:
            return pointer
        return self.code.gep(pointer, [long(offset)], source_etype=element)


class KernelBuilder(FunctionBuilder):
    """Writes a kernel. Each thread calls it with its part number, and writes its own outputs."""

    def __init__(
        self, module: Any, name: str, target: CpuTarget, signature: Any = KERNEL_TYPE
    ) -> None:
        super().__init__(module, name, signature, target)
        self._pointers: dict[int, Any] = {}
        self._numbers: dict[tuple[Access, int], Any] = {}

    def _word(self, place: int) -> Any:
        word = self.entry.gep(self.function.args[0], [long(place)], source_etype=LONG)
        return self.entry.load(word, typ=LONG)

    def number(self, argument: int) -> Any:
        """An argument is two words: a buffer and a byte offset, or nothing and a number."""
        return self._word(2 * argument + 1)

    def slot(self, argument: int) -> Any:
        """Where the address of an argument's buffer is kept."""
        table = self.function.args[1]
        return self.entry.gep(table, [self._word(2 * argument)], source_etype=POINTER)

    def pointer(self, argument: int) -> Any:
        if argument not in self._pointers:
            entry = self.entry
            start = entry.load(self.slot(argument), typ=POINTER)
            self._pointers[argument] = entry.gep(start, [self.number(argument)], source_etype=BYTE)
        return self._pointers[argument]

    def parallel_range(self, count: Index) -> Iterator[Index]:
        """A `range` over this thread's share of `count` indices, which may be empty."""
        if isinstance(count, int) and count == 1:
            with self.code.if_then(self.compare(self.function.args[2], "==", 0)):
                yield 0
            return
        for start, stop in self._share(count):
            yield from self.range(start, stop)

    def parallel_indices(self, lengths: Sequence[int]) -> Iterator[list[Index]]:
        """`parallel_range` and `unravel`, with a loop of its own in place of the last division."""
        *outer, inner = lengths
        for start, stop in self._share(math.prod(lengths)):
            first, _ = self.divmod(start, inner)
            end, _ = self.divmod(self.add(stop, inner - 1), inner)
            for number in self.range(first, end):
                indices, passed = self.unravel(number, outer), self.times(number, inner)
                low = self.maximum(self.subtract(start, passed), 0)
                for index in self.range(low, self.minimum(self.subtract(stop, passed), inner)):
                    yield [*indices, index]

    def share_of(self, count: Index, part: Any) -> tuple[Any, Any]:
        """Where a part's share of `count` indices starts and stops."""
        first, parts = self.code.mul(part, long(count)), self.function.args[3]
        return self.code.udiv(first, parts), self.code.udiv(self.add(first, count), parts)

    def _share(self, count: Index) -> Iterator[tuple[Index, Index]]:
        """Where this thread's indices start and stop, in a block that runs if it has any."""
        start, stop = self.share_of(count, self.function.args[2])
        with self.code.if_then(self.compare(start, "<", stop)):
            yield start, stop

    def address(self, access: Access, indices: Sequence[Index], start: Any = None) -> Any:
        pointer = self.pointer(access.argument) if start is None else start
        varying: Index = 0
        fixed = 0
        for index, stride in zip(indices, access.strides, strict=True):
            if isinstance(offset := self.times(index, stride), int):
                fixed += offset
            else:
                varying = self.add(varying, offset)
        element = stored_type(access.dtype)
        return self.moved(self.moved(pointer, varying, element), fixed, element)

    def load(self, access: Access, pointer: Any, stride: Index, lanes: int, count: Index) -> Vector:
        """A vector from `count` elements that lie `stride` apart. Further lanes hold anything."""
        element = stored_type(access.dtype)
        if stride == 0 or lanes == 1:
            return _repeated(self.code, access.dtype, pointer, lanes)
        if stride == 2 and isinstance(count, int):  # as pooling reads; a gather is much slower
            halves = pointer, self.moved(pointer, count - 1, element)  # they end at the last lane
            first, second = (self.load(access, each, 1, lanes, count) for each in halves)
            places = [*range(count), *range(lanes + 1, lanes + count)][::2]
            return first.shuffled(places + [0] * (lanes - count), second)
        if stride != 1:
            return self.gather(access.dtype, pointer, self._steps(stride, lanes), count)
        width = lanes if access.padded else count
        if not isinstance(width, int):
            return self._masked_load("masked.load", access.dtype, pointer, lanes, count)
        value = self.code.load(pointer, typ=ir.VectorType(element, width), align=_size(element))
        return Vector.from_memory(self.code, value, access.dtype).resized(lanes)

    def load_once(self, access: Access, lanes: int) -> Vector:
        """A single number in every lane, loaded before any loop."""
        if (access, lanes) not in self._numbers:
            pointer = self.pointer(access.argument)
            self._numbers[access, lanes] = _repeated(self.entry, access.dtype, pointer, lanes).value
        return Vector(self.code, self._numbers[access, lanes], access.dtype)

    def gather(self, dtype: str, pointer: Any, offsets: Any, count: Index) -> Vector:
        pointers = self._scattered(dtype, pointer, offsets)
        return self._masked_load("masked.gather", dtype, pointers, offsets.type.count, count)

    def store(
        self, access: Access, pointer: Any, stride: Index, vector: Vector, count: Index
    ) -> None:
        if stride != 1 and count != 1:
            pointers = self._scattered(access.dtype, pointer, self._steps(stride, vector.lanes))
            self._masked_store("masked.scatter", vector, pointers, count)
            return
        width = vector.lanes if access.padded and stride == 1 else count
        if not isinstance(width, int):
            self._masked_store("masked.store", vector, pointer, count)
            return
        value = vector.resized(width).for_memory()
        store = self.code.store(value, pointer, align=_size(stored_type(access.dtype)))
        if isinstance(value, ir.SelectInstr) and ir.LoadInstr in map(type, value.operands):
            store.__class__ = _VolatileStore

    def _steps(self, stride: Index, lanes: int) -> Any:
        """The offset of each lane."""
        if isinstance(stride, int):
            return vector_type("int64", lanes)([lane * stride for lane in range(lanes)])
        single = Vector(self.code, self.code.bitcast(stride, vector_type("int64", 1)), "int64")
        return self.code.mul(self._steps(1, lanes), single.shuffled([0] * lanes).value)

    def _scattered(self, dtype: str, pointer: Any, offsets: Any) -> Any:
        """An address for each lane."""
        pointers = self.code.gep(pointer, [offsets], source_etype=stored_type(dtype))
        pointers.type = ir.VectorType(POINTER, offsets.type.count)  # llvmlite expects a single one
        return pointers

    def _masked_load(self, name: str, dtype: str, source: Any, lanes: int, count: Index) -> Vector:
        kind, mask = ir.VectorType(stored_type(dtype), lanes), self.first_lanes(count, lanes)
        arguments = [source, INT(_size(kind.element)), mask.value, ir.Constant(kind, None)]
        value = intrinsic(self.code, name, kind, arguments, kind, source.type)
        return Vector.from_memory(self.code, value, dtype)

    def _masked_store(self, name: str, vector: Vector, target: Any, count: Index) -> None:
        value, mask = vector.for_memory(), self.first_lanes(count, vector.lanes)
        arguments = [value, target, INT(_size(value.type.element)), mask.value]
        intrinsic(self.code, name, ir.VoidType(), arguments, value.type, target.type)

    def prefetch(self, pointer: Any, near: bool = True, to_write: bool = False) -> None:
        """Into the first cache if `near`, else the second. `to_write` takes it from other cores."""
        settings = INT(int(to_write)), INT(3 if near else 2), INT(1)  # the last one means data
        intrinsic(self.code, "prefetch", ir.VoidType(), [pointer, *settings], POINTER)


def _repeated(code: Any, dtype: str, pointer: Any, lanes: int) -> Vector:
    element = stored_type(dtype)
    value = code.load(pointer, typ=ir.VectorType(element, 1), align=_size(element))
    return Vector.from_memory(code, value, dtype).shuffled([0] * lanes)


def _size(element: Any) -> int:
    return 1 if element == BYTE else 4
