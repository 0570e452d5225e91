"""One step of a recurrent network. Weights have Keras's layouts."""

from typing import Any

import numpy as np

from netling.core.dtypes import Array, Shape
from netling.core.tensor import Tensor
from netling.errors import whole_number
from netling.nn import activations, initializers
from netling.nn.activations import sigmoid
from netling.nn.layer import Layer
from netling.nn.pytorch_layout import PyTorchLayout, Source

State = tuple[Tensor, ...]


class _Cell(Layer):
    """Both kernels have `units` columns for each of the gates, side by side."""

    gates = 1
    pytorch_layout = PyTorchLayout(
        {
            "kernel": Source("weight_ih", convert=np.transpose),
            "recurrent_kernel": Source("weight_hh", convert=np.transpose),
            "bias": Source("bias_ih", "bias_hh", convert=np.add),
        },
        ("kernel", 0),
    )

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
        bias = self._first_bias()
        self.bias = self.add_weight(bias.shape, lambda shape: bias) if self.use_bias else None

    def _first_bias(self) -> Array:
        return np.zeros(self.units)

    def _sums(self, x: Tensor, output: Tensor) -> Tensor:
        self.check_features(x, len(self.kernel))
        sums = x @ self.kernel + output @ self.recurrent_kernel
        return sums if self.bias is None else sums + self.bias

    def _by_gate(self, x: Tensor) -> list[Tensor]:
        return [x[:, gate * self.units : (gate + 1) * self.units] for gate in range(self.gates)]


class SimpleRNNCell(_Cell):
    """A dense layer that also sees its own last output."""

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        output = self.activation(self._sums(x, state[0]))
        return output, (output,)


class LSTMCell(_Cell):
    """Keeps a memory, and learns what to write to it, what to forget and what to show."""

    gates = 4

    @property
    def state_size(self) -> Shape:
        return self.units, self.units

    def _first_bias(self) -> Array:
        return np.repeat([0.0, 1.0, 0.0, 0.0], self.units)  # at first, it mostly remembers

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        output, memory = state
        write, keep, news, show = self._by_gate(self._sums(x, output))
        memory = sigmoid(keep) * memory + sigmoid(write) * self.activation(news)
        output = sigmoid(show) * self.activation(memory)
        return output, (output, memory)


def _in_gate_order(*parts: Array) -> Array:
    """PyTorch has a GRU's reset gate first."""
    reset, keep, news = np.array_split(np.stack(parts, -1), 3)
    return np.concatenate([keep, reset, news]).reshape(len(parts[0]), -1).T


class GRUCell(_Cell):
    """Learns how much of its last output to keep, and how much of it to use for the next."""

    gates = 3
    pytorch_layout = PyTorchLayout(
        {
            "kernel": Source("weight_ih", convert=_in_gate_order),
            "recurrent_kernel": Source("weight_hh", convert=_in_gate_order),
            "bias": Source("bias_ih", "bias_hh", convert=_in_gate_order),
        },
        ("kernel", 0),
    )

    def _first_bias(self) -> Array:
        return np.zeros((2, self.gates * self.units))  # one row for each kernel

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        self.check_features(x, len(self.kernel))
        new, old = x @ self.kernel, state[0] @ self.recurrent_kernel
        if self.bias is not None:
            new, old = new + self.bias[0], old + self.bias[1]
        keep, reset, news = zip(self._by_gate(new), self._by_gate(old), strict=True)
        proposal = self.activation(news[0] + sigmoid(reset[0] + reset[1]) * news[1])
        output = proposal + sigmoid(keep[0] + keep[1]) * (state[0] - proposal)
        return output, (output,)
