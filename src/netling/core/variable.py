"""The only thing that changes: weights, optimizer moments, statistics and counters."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Self
from weakref import WeakMethod, ref

import numpy as np
from numpy.typing import DTypeLike

from netling.core.autodiff import BackwardPass, MultiOutput, VariableValue
from netling.core.changes import changes
from netling.core.creation import as_tensor, tensor, zeros_like
from netling.core.dtypes import FLOAT32, Array, aligned_empty
from netling.core.graph import Node
from netling.core.mode import mode
from netling.core.second_order import ASSIGNED, COMPILED, Gradient, accumulated, without_history
from netling.core.shapes import broadcast_to
from netling.core.tensor import Operand, Tensor, wrap
from netling.core.untracked import DeadEnd
from netling.errors import InputError

_layout = attrgetter("shape", "dtype")
_MOST_PASSES = 64  # or a list of gradients would keep any number of graphs alive


class Variable(Tensor):
    """A tensor whose value can be replaced. If it is trainable, `backward` fills its `.grad`."""

    __slots__ = (
        "_accumulator",
        "_gradient",
        "_gradient_tensor",
        "_passes",
        "_value",
        "buffer",
        "constraint",
        "donatable",
        "has_gradient",
        "learns",
        "name",
        "path",
        "writable",
    )

    def __init__(self, value: Operand, trainable: bool = True, dtype: DTypeLike = FLOAT32) -> None:
        start = tensor(value, dtype)
        super().__init__(start.data, copy=False)
        self.learns = False  # whether it was ever trainable; unfreezing skips moving averages
        self.trainable = trainable
        self.name = self.path = ""  # for people to read, as in Keras
        self.constraint: Callable[[Tensor], Tensor] | None = None  # applied after each step
        self._value: VariableValue | None = None
        self._gradient: Variable | None = None
        self._gradient_tensor: Tensor | None = None  # what eager code put there, with its history
        self.has_gradient = False
        self._accumulator: WeakMethod[Any] = WeakMethod(self._accumulate)
        self._passes: list[ref[BackwardPass]] = []  # those that reached the present value
        # Compiled code works on the value in place. `buffer` is the value once it is laid out for
        # that, and `writable` is the same while no tensor shares it.
        self.buffer: Array | None = None
        self.writable: Array | None = None
        # After code has run on a device, `data` is that device's kind of array. Its memory may go
        # to the next value, unless someone holds on to this one.
        self.donatable = False
        if mode.trace is not None and isinstance(start.data, Node):
            mode.trace.declare(self)

    @property
    def trainable(self) -> bool:
        """Whether gradients are computed for this variable. Set it to False to freeze it."""
        return self.requires_grad

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.requires_grad = bool(trainable) and self.dtype.kind == "f"
        self.learns |= self.requires_grad

    def read(self) -> Tensor:
        if mode.trace is not None:
            value: Tensor = mode.trace.read(self)
            return value
        if self._value is None or self._value.requires_grad != self.requires_grad:
            data = self.data
            self._value = self.value_of(data if isinstance(data, Node) else self.snapshot())
        return self._value

    def value_of(self, data: Array | Node) -> VariableValue:
        """A tensor with the given value whose gradient goes to this variable."""
        value = VariableValue(data, copy=False)
        value.requires_grad = self.requires_grad
        value.accumulate_gradient = self._accumulator
        return value

    def owns(self, value: VariableValue) -> bool:
        """Whether a tensor is this variable's value, now or at an earlier moment."""
        return value.accumulate_gradient is self._accumulator

    def assign(self, value: Operand) -> None:
        """Replace the value with one of the same shape, or with one number everywhere."""
        new = self._conform(value)
        if mode.trace is not None:
            self._release_passes()
            mode.trace.assign(self, new)
        else:
            self.restore(new.numpy() if isinstance(new.data, Node) else new.data)

    def assign_add(self, value: Operand) -> None:
        self.assign(self + value)

    def assign_sub(self, value: Operand) -> None:
        self.assign(self - value)

    def _conform(self, value: Operand) -> Tensor:
        if type(value) is Tensor and _layout(value.data) == _layout(self.data):
            return wrap(value.data)
        new = as_tensor(value, self.dtype).detach()
        if new.shape not in ((), self.shape):
            raise InputError(
                f"A variable of shape {self.shape} cannot take a value of shape {new.shape}."
            )
        if not isinstance(value, Tensor) and new.dtype != self.dtype:
            new = tensor(value, self.dtype).detach()  # directly, as float32 may have rounded it
        new = new if new.dtype == self.dtype else new.astype(self.dtype)
        return new if new.shape == self.shape else broadcast_to(new, self.shape)

    def snapshot(self) -> Array:
        """The value as a NumPy array that will never change. It is copied only if it has to be."""
        self._make_read_only()
        return self.data if isinstance(self.data, np.ndarray) else np.array(self.data)

    def hold(self) -> Any:
        """Like `snapshot`, but only good for `restore`: a value on a device stays there."""
        self._make_read_only()
        self.donatable = False
        return self.data

    def _make_read_only(self) -> None:
        if self.writable is not None:
            self.writable = None
            changes.note()

    def restore(self, snapshot: Array) -> None:
        """Set the value, without a copy, to an array that will never change."""
        if self._passes:
            self._release_passes()
        self.data, self.donatable = snapshot, False
        self._value = self.buffer = self.writable = None
        changes.note()

    def keep_on_device(self, array: Any, donatable: bool) -> None:
        """Set the value to an array on a device. Reading the variable then fetches a copy."""
        self.restore(array)
        self.donatable = donatable

    def lay_out(self, writing: bool) -> Array:
        """The value as a contiguous array that compiled code may read, or write as well."""
        array = self.writable if writing else self.buffer
        if array is None:
            if writing:
                self._release_passes()
            array = aligned_empty(self.shape, self.dtype)
            array[...] = self.data
            self._value = None
            self.data = self.buffer = self.writable = array
            changes.note()
        return array

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients since they were last cleared, or None.

        A loss may depend on it, as a gradient penalty does. `.grad.detach()` is a constant.
        """
        gradient = self._current_gradient()
        return gradient if gradient is None or mode.recording else gradient.detach()

    @grad.setter
    def grad(self, gradient: Operand | None) -> None:
        new = None if gradient is None else self._conform_gradient(gradient)
        if mode.trace is not None:
            mode.trace.gradients[self] = new
            return
        if new is not None:
            self.gradient_store().restore(new.numpy() if isinstance(new.data, Node) else new.data)
        self._gradient_tensor, self.has_gradient = new, new is not None

    def _conform_gradient(self, gradient: Operand) -> Tensor:
        if not isinstance(gradient, Tensor) or not gradient.requires_grad:
            return self._conform(gradient)
        if type(gradient) in (Gradient, DeadEnd) and _layout(gradient.data) == _layout(self.data):
            return gradient
        return without_history(self._conform(gradient), ASSIGNED)

    def _current_gradient(self) -> Tensor | None:
        if mode.trace is not None:
            gradient: Tensor | None = mode.trace.gradient(self)
            is_from_outside = isinstance(gradient, VariableValue)
        else:
            if not self.has_gradient:
                return None
            store, known = self.gradient_store(), self._gradient_tensor
            if known is not None and known.data is store.data:
                return known
            gradient, is_from_outside = store.read(), True
        if gradient is not None and is_from_outside:
            return without_history(gradient, COMPILED)
        return gradient

    def gradient_store(self) -> Variable:
        """Where `.grad` is kept. It is a variable itself, so that compiled code can share it."""
        if self._gradient is None:
            self._gradient = Variable(zeros_like(self), trainable=False, dtype=self.dtype)
        return self._gradient

    def _accumulate(self, gradient: Tensor, backward_pass: BackwardPass, value: Tensor) -> None:
        self.grad = accumulated(self._current_gradient(), gradient, (backward_pass, value))
        backward_pass.unchanged += 1
        self._passes.append(ref(backward_pass))
        if len(self._passes) > _MOST_PASSES and (oldest := self._passes.pop(0)()):
            oldest.release()

    def _release_passes(self) -> None:
        """The value changes, so a step is over. No graph is to stay in memory for the next."""
        while self._passes:
            if backward_pass := self._passes.pop()():
                backward_pass.unchanged -= 1
                backward_pass.release()

    # `w -= step` changes the variable instead of leaving `w` a plain tensor.
    def __iadd__(self, other: Operand) -> Self:
        self.assign_add(other)
        return self

    def __isub__(self, other: Operand) -> Self:
        self.assign_sub(other)
        return self

    def __imul__(self, other: Operand) -> Self:
        self.assign(self * other)
        return self

    def __itruediv__(self, other: Operand) -> Self:
        self.assign(self / other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        state = None, {"requires_grad": self.requires_grad, "name": self.name, "path": self.path}
        return Variable, (self.snapshot(), self.learns, self.dtype), state


def variable_behind(tensor: Tensor) -> Variable | None:
    """A trainable variable that the tensor was computed from, and one of the last to enter it."""
    while type(tensor) in (Tensor, MultiOutput) and tensor.origin:
        inputs = [each for each in tensor.origin.inputs if each.requires_grad]
        for each in reversed(inputs):
            if isinstance(each, VariableValue):
                return getattr(each.accumulate_gradient(), "__self__", None)
        if not inputs:
            break
        tensor = inputs[0]
    return None
