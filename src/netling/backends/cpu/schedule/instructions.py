"""A kernel's element-wise work, while its axes can still be reordered and merged."""

from collections.abc import Callable, Sequence

from netling.backends.cpu.kernels import Instruction
from netling.backends.cpu.passes.fusion import skip_trivial_views
from netling.backends.cpu.schedule.views import View
from netling.core.dtypes import Shape
from netling.core.graph import Node


class KernelBody:
    """Element-wise instructions. Their loads still refer to views, which all have one shape."""

    def __init__(self, view_of: Callable[[Node], View], shape: Shape) -> None:
        self.view_of = view_of
        self.shape = shape
        self.instructions: list[Instruction] = []
        self.registers: dict[Node, int] = {}
        self._numbers: dict[Instruction, int] = {}

    @classmethod
    def loading(cls, view: View) -> "KernelBody":
        code = cls(lambda node: view, view.shape)
        code._append(Instruction("load", view.buffer.dtype.name, (), view))
        return code

    def _append(self, instruction: Instruction) -> int:
        if instruction not in self._numbers:
            self._numbers[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return self._numbers[instruction]

    def add(self, nodes: Sequence[Node], anchor: Node | None = None) -> None:
        if anchor is not None:
            self.registers[anchor] = self._append(Instruction("anchor", anchor.dtype.name))
        for node in nodes:
            arguments = tuple(self.operand(value, node.shape) for value in node.inputs)
            self.registers[node] = self._append(
                Instruction(node.operation, node.dtype.name, arguments)
            )

    def operand(self, value: Node, shape: Shape) -> int:
        source = skip_trivial_views(value)
        if source in self.registers:
            return self.registers[source]
        if source.operation == "constant":
            bits = source.attributes["bits"]
            return self._append(Instruction("constant", value.dtype.name, (), bits))
        view = self.view_of(value).broadcast(shape).split(self.shape)
        return self._append(Instruction("load", value.dtype.name, (), view))

    @property
    def loads(self) -> list[View]:
        return [each.detail for each in self.instructions if each.operation == "load"]

    def change_loads(self, change: Callable[[View], View]) -> None:
        self.instructions = [
            each._replace(detail=change(each.detail)) if each.operation == "load" else each
            for each in self.instructions
        ]

    def reshape(self, shape: Shape) -> None:
        self.shape = shape
        self.change_loads(lambda view: view.split(shape))

    def transpose(self, order: Sequence[int]) -> None:
        self.shape = tuple(self.shape[axis] for axis in order)
        self.change_loads(lambda view: view.transposed(order))
