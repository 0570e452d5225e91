"""A vector register with Python's operators, so that generated maths reads like maths."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

from llvmlite import ir

from netling.backends.cpu.target import IS_LLVM_15

ELEMENTS = {
    "bool": ir.IntType(1),
    "uint8": ir.IntType(8),
    "int32": ir.IntType(32),
    "uint32": ir.IntType(32),
    "int64": ir.IntType(64),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}

Other: TypeAlias = "Vector | float"


@cache
def vector_type(dtype: str, lanes: int) -> Any:
    return ir.VectorType(ELEMENTS[dtype], lanes)


def _suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_suffix(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else str(kind.intrinsic_name)


def intrinsic(code: Any, name: str, result: Any, arguments: Sequence[Any], *overloads: Any) -> Any:
    """Call `llvm.<name>`, in the variant for the types in `overloads`."""
    name = ".".join(["llvm", name, *map(_suffix, overloads)])
    function = code.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(code.module, signature, name)
    return code.call(function, arguments)


class _Splat(ir.Constant):  # type: ignore[misc]
    """One number in every lane, in LLVM's short notation, which is much quicker to parse."""

    def __init__(self, kind: Any, element: Any) -> None:
        self.type, self.constant = kind, element

    def _get_reference(self) -> str:
        if IS_LLVM_15:
            return f"<{', '.join([str(self.constant)] * self.type.count)}>"
        return f"splat ({self.constant})"


@lru_cache(256)  # each new number of rows brings new constants
def _splat(dtype: str, lanes: int, bits: bytes) -> Any:
    number = struct.unpack("d", bits)[0]
    element = ir.Constant(ELEMENTS[dtype], number if dtype.startswith("float") else int(number))
    return _Splat(vector_type(dtype, lanes), element)


@lru_cache(256)
def _lane_numbers(numbers: tuple[int, ...]) -> Any:
    return ir.Constant(vector_type("int32", len(numbers)), list(numbers) if any(numbers) else None)


def _operator(instruction: str) -> Callable[[Vector, Other], Vector]:
    return lambda a, b: a.binary(instruction, b)


def _comparison(relation: str) -> Callable[[Vector, Other], Vector]:
    def compare(a: Vector, b: Other) -> Vector:
        for_integers = a.code.icmp_signed if a.is_signed else a.code.icmp_unsigned
        instruction = a.code.fcmp_ordered if a.is_float else for_integers
        return Vector(a.code, instruction(relation, a.value, a.like(b).value), "bool")

    return compare


class Vector:
    """A product of floats remembers its `factors`, so that an addition can be fused with it.

    LLVM is allowed no liberty of its own, so the bits do not depend on how it optimizes, and
    infinities and NaN keep their meaning.
    """

    __slots__ = ("code", "dtype", "factors", "value")

    def __init__(self, code: Any, value: Any, dtype: str) -> None:
        self.code, self.value, self.dtype = code, value, dtype
        self.factors: tuple[Vector, Vector] | None = None

    @classmethod
    def full(cls, code: Any, dtype: str, lanes: int, number: float) -> Vector:
        return cls(code, _splat(dtype, lanes, struct.pack("d", number)), dtype)

    @classmethod
    def lane_numbers(cls, code: Any, lanes: int) -> Vector:
        return cls(code, _lane_numbers(tuple(range(lanes))), "int32")

    @classmethod
    def from_memory(cls, code: Any, value: Any, dtype: str) -> Vector:
        return ~cls(code, value, "uint8").equals(0) if dtype == "bool" else cls(code, value, dtype)

    def for_memory(self) -> Any:
        return self.converted("zext", "uint8").value if self.dtype == "bool" else self.value

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.dtype[0] == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype[0] == "i"

    def like(self, other: Other) -> Vector:
        if isinstance(other, Vector):
            return other
        return Vector.full(self.code, self.dtype, self.lanes, other)

    def binary(self, instruction: str, other: Other) -> Vector:
        value = getattr(self.code, instruction)(self.value, self.like(other).value)
        return Vector(self.code, value, self.dtype)

    def __mul__(self, other: Other) -> Vector:
        if not self.is_float:
            return self.binary("mul", other)
        product = self.binary("fmul", other)
        product.factors = self, self.like(other)
        return product

    def __add__(self, other: Other) -> Vector:
        other = self.like(other)
        for term, rest in (self, other), (other, self):
            if term.factors:
                return term.factors[0].call("fmuladd", term.factors[1], rest)
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Other) -> Vector:
        other = self.like(other)
        if self.factors:
            return self + -other
        if other.factors:
            return (-other.factors[0]).call("fmuladd", other.factors[1], self)
        return self.binary("fsub" if self.is_float else "sub", other)

    __truediv__ = _operator("fdiv")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __invert__(self) -> Vector:
        return self ^ 1

    def __rshift__(self, other: Other) -> Vector:
        return self.binary("ashr" if self.is_signed else "lshr", other)

    def __neg__(self) -> Vector:
        if self.is_float:
            return Vector(self.code, self.code.fneg(self.value), self.dtype)
        return self.like(0) - self

    def __abs__(self) -> Vector:
        return self.call("fabs") if self.is_float else (-self).where(self < 0, self)

    def where(self, condition: Vector, otherwise: Other) -> Vector:
        """This vector where the condition holds, else the other."""
        value = self.code.select(condition.value, self.value, self.like(otherwise).value)
        return Vector(self.code, value, self.dtype)

    def unless(self, condition: Vector, instead: Other) -> Vector:
        return self.like(instead).where(condition, self)

    def clamped(self, low: float, high: float) -> Vector:
        """Held between two bounds. NaN stays."""
        raised = self.unless(self < low, low)
        return raised.unless(raised > high, high)

    def call(self, name: str, *others: Vector) -> Vector:
        arguments = [self.value, *(other.value for other in others)]
        value = intrinsic(self.code, name, self.value.type, arguments, self.value.type)
        return Vector(self.code, value, self.dtype)

    def converted(self, instruction: str, dtype: str) -> Vector:
        value = getattr(self.code, instruction)(self.value, vector_type(dtype, self.lanes))
        return Vector(self.code, value, dtype)

    def shuffled(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """The given lanes. Numbers past this vector's own count those of `other`."""
        if other is None and list(lanes) == list(range(self.lanes)):
            return self
        second = ir.Constant(self.value.type, None) if other is None else other.value
        value = self.code.shuffle_vector(self.value, second, _lane_numbers(tuple(lanes)))
        return Vector(self.code, value, self.dtype)

    def across(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """All lanes combined into one."""
        total = self
        while half := total.lanes // 2:
            total = combine(total.resized(half), total.shuffled(range(half, 2 * half)))
        return total

    def resized(self, lanes: int) -> Vector:
        """The first lanes, or all of them followed by zeros."""
        own = self.lanes
        return self if lanes == own else self.shuffled([min(lane, own) for lane in range(lanes)])
