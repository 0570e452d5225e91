"""One step of a recurrent network. Weights have Keras's layouts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netling.core.dtypes import Array, Shape
from netling.core.tensor import Tensor
from netling.errors import whole_number
from netling.nn import activations, initializers
from netling.nn.activations import sigmoid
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


class _Cell(Layer):
    """Both kernels have `units` columns for each of the gates, side by side."""

    gates = 1
    pytorch_layout = _pytorch_layout(np.transpose, np.add)

    def __init__(
        self,
        units: int,
        activation: str | activations.Activation | None = "tanh",
        use_bias: bool = True,
        kernel_initializer: str | initializers.Initializer = "glorot_uniform",
        recurrent_initializer: str | initializers.Initializer = "orthogonal",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = whole_number("A recurrent layer's units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)

    @property
    def state_size(self) -> Shape:
        return (self.units,)

    def build(self, input_shape: Shape) -> None:
        width = self.gates * self.units
        self.kernel = self.add_weight((input_shape[-1], width), self.kernel_initializer)
        self.recurrent_kernel = self.add_weight((self.units, width), self.recurrent_initializer)
        bias = self._initial_bias()
        self.bias = self.add_weight(bias.shape, lambda shape: bias) if self.use_bias else None

    def _initial_bias(self) -> Array:
        return np.zeros(self.units)

    def _preactivations(self, x: Tensor, output: Tensor) -> Tensor:
        self.check_features(x, len(self.kernel))
        sums = x @ self.kernel + output @ self.recurrent_kernel
        return sums if self.bias is None else sums + self.bias

    def _split_gates(self, x: Tensor) -> list[Tensor]:
        return [x[:, gate * self.units : (gate + 1) * self.units] for gate in range(self.gates)]


class SimpleRNNCell(_Cell):
    """A dense layer that also sees its own last output."""

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        output = self.activation(self._preactivations(x, state[0]))
        return output, (output,)


class LSTMCell(_Cell):
    """Long short-term memory: gates learn what to add to a cell state, forget and output."""

    gates = 4

    @property
    def state_size(self) -> Shape:
        return self.units, self.units

    def _initial_bias(self) -> Array:
        return np.repeat([0.0, 1.0, 0.0, 0.0], self.units)  # the forget gate starts open

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        hidden, cell = state
        gates = self._split_gates(self._preactivations(x, hidden))
        input_gate, forget_gate, candidate, output_gate = gates
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * self.activation(candidate)
        hidden = sigmoid(output_gate) * self.activation(cell)
        return hidden, (hidden, cell)


def _in_gate_order(*parts: Array) -> Array:
    """PyTorch has a GRU's reset gate first."""
    reset, update, candidate = np.array_split(np.stack(parts, -1), 3)
    return np.concatenate([update, reset, candidate]).reshape(len(parts[0]), -1).T


class GRUCell(_Cell):
    """Gated recurrent unit: gates learn how much of the last output to keep, and to build on."""

    gates = 3
    pytorch_layout = _pytorch_layout(_in_gate_order, _in_gate_order)

    def _initial_bias(self) -> Array:
        return np.zeros((2, self.gates * self.units))  # one row for each kernel

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        self.check_features(x, len(self.kernel))
        from_input, from_state = x @ self.kernel, state[0] @ self.recurrent_kernel
        if self.bias is not None:
            from_input, from_state = from_input + self.bias[0], from_state + self.bias[1]
        pairs = zip(self._split_gates(from_input), self._split_gates(from_state), strict=True)
        update, reset, candidate = pairs
        proposal = self.activation(candidate[0] + sigmoid(reset[0] + reset[1]) * candidate[1])
        output = proposal + sigmoid(update[0] + update[1]) * (state[0] - proposal)
        return output, (output,)
