"""The cells of recurrent layers, which compute one step. Weights have Keras's layouts.

`kept` is recurrent dropout's factor for the last output, on its way into the recurrent kernel.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from netling.core.dtypes import Array, Shape
from netling.core.maths import where
from netling.core.tensor import Tensor
from netling.errors import whole_number
from netling.nn import activations, initializers
from netling.nn.layer import Layer
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource

State = tuple[Tensor, ...]


def _pytorch_layout(kernel: Callable[..., Array], bias: Callable[..., Array]) -> PyTorchLayout:
    """`kernel` converts each of PyTorch's two kernels, and `bias` makes one of its two biases."""
    sources = {
        "kernel": PyTorchSource("weight_ih", convert=kernel),
        "recurrent_kernel": PyTorchSource("weight_hh", convert=kernel),
        "bias": PyTorchSource("bias_ih", "bias_hh", convert=bias),
    }
    return PyTorchLayout(sources, ("kernel", 0))


def _dropped(output: Tensor, kept: Tensor | None) -> Tensor:
    return output if kept is None else output * kept


class Cell(Layer):
    """Both kernels have `units` columns for each of the gates, side by side."""

    _only_computes = True
    gates = 1
    pytorch_layout = _pytorch_layout(np.transpose, np.add)
    weight_options: ClassVar = {"kernel": "kernel", "recurrent": "recurrent_kernel", "bias": "bias"}

    def __init__(
        self,
        units: int,
        activation: str | activations.Activation | None = "tanh",
        use_bias: bool = True,
        kernel_initializer: str | initializers.Initializer = "glorot_uniform",
        recurrent_initializer: str | initializers.Initializer = "orthogonal",
        bias_initializer: str | initializers.Initializer = "zeros",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = whole_number("A recurrent layer's units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    @property
    def state_size(self) -> Shape:
        return (self.units,)

    def build(self, input_shape: Shape) -> None:
        width = self.gates * self.units
        self.kernel = self.add_weight((input_shape[-1], width), self.kernel_initializer)
        self.recurrent_kernel = self.add_weight((self.units, width), self.recurrent_initializer)
        self.bias = self._add_bias(width) if self.use_bias else None

    def _add_bias(self, width: int) -> Tensor:
        return self.add_weight((width,), self.bias_initializer)

    def _preactivations(self, x: Tensor, output: Tensor, kept: Tensor | None) -> Tensor:
        self.check_features(x, len(self.kernel))
        sums = x @ self.kernel + _dropped(output, kept) @ self.recurrent_kernel
        return sums if self.bias is None else sums + self.bias

    def _split_gates(self, x: Tensor) -> list[Tensor]:
        return [x[:, gate * self.units : (gate + 1) * self.units] for gate in range(self.gates)]


class SimpleRNNCell(Cell):
    """A dense layer that also sees its own last output."""

    def forward(self, x: Tensor, state: State, kept: Tensor | None = None) -> tuple[Tensor, State]:
        output = self.activation(self._preactivations(x, state[0], kept))
        return output, (output,)


class LSTMCell(Cell):
    """Long short-term memory: gates learn what to add to a cell state, forget and output.

    With `unit_forget_bias`, the forget gate starts open.
    """

    gates = 4

    def __init__(
        self,
        units: int,
        *arguments: Any,
        recurrent_activation: str | activations.Activation | None = "sigmoid",
        unit_forget_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, *arguments, **options)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias

    @property
    def state_size(self) -> Shape:
        return self.units, self.units

    def _add_bias(self, width: int) -> Tensor:
        def initializer(shape: Shape) -> Tensor:
            is_one = (np.arange(width) // self.units == 1) & self.unit_forget_bias
            return where(is_one, 1, self.bias_initializer(shape))

        return self.add_weight((width,), initializer)

    def forward(self, x: Tensor, state: State, kept: Tensor | None = None) -> tuple[Tensor, State]:
        (hidden, cell), gate = state, self.recurrent_activation
        sums = self._split_gates(self._preactivations(x, hidden, kept))
        input_gate, forget_gate, candidate, output_gate = sums
        cell = gate(forget_gate) * cell + gate(input_gate) * self.activation(candidate)
        hidden = gate(output_gate) * self.activation(cell)
        return hidden, (hidden, cell)


def _in_gate_order(*parts: Array) -> Array:
    """PyTorch has a GRU's reset gate first."""
    reset, update, candidate = np.array_split(np.stack(parts, -1), 3)
    return np.concatenate([update, reset, candidate]).reshape(len(parts[0]), -1).T


class GRUCell(Cell):
    """Gated recurrent unit: gates learn how much of the last output to keep, and to build on.

    With `reset_after`, as in PyTorch, the reset gate acts after the recurrent kernel.
    """

    gates = 3
    pytorch_layout = _pytorch_layout(_in_gate_order, _in_gate_order)

    def __init__(
        self,
        units: int,
        *arguments: Any,
        recurrent_activation: str | activations.Activation | None = "sigmoid",
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, *arguments, **options)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = reset_after

    def _add_bias(self, width: int) -> Tensor:
        shape = (2, width) if self.reset_after else (width,)  # one row for each kernel
        return self.add_weight(shape, self.bias_initializer)

    def forward(self, x: Tensor, state: State, kept: Tensor | None = None) -> tuple[Tensor, State]:
        self.check_features(x, len(self.kernel))
        sums = self._reset_after if self.reset_after else self._reset_before
        update, candidate = sums(x @ self.kernel, _dropped(state[0], kept))
        proposal = self.activation(candidate)
        output = proposal + self.recurrent_activation(update) * (state[0] - proposal)
        return output, (output,)

    def _reset_after(self, from_input: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        from_state = last @ self.recurrent_kernel
        if self.bias is not None:
            from_input, from_state = from_input + self.bias[0], from_state + self.bias[1]
        pairs = zip(self._split_gates(from_input), self._split_gates(from_state), strict=True)
        update, reset, candidate = pairs
        reset_gate = self.recurrent_activation(reset[0] + reset[1])
        return update[0] + update[1], candidate[0] + reset_gate * candidate[1]

    def _reset_before(self, from_input: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
        from_input = from_input if self.bias is None else from_input + self.bias
        update, reset, candidate = self._split_gates(from_input)
        for_update, for_reset, for_candidate = self._split_gates(self.recurrent_kernel)
        reset_gate = self.recurrent_activation(reset + last @ for_reset)
        return update + last @ for_update, candidate + (reset_gate * last) @ for_candidate
