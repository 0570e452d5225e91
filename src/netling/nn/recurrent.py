"""Recurrent layers, on shape (rows, steps, values), and their cells, which compute one step.

Weights have Keras's layouts.
"""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from netling.core.creation import arange, as_shape, as_tensor, ones, zeros
from netling.core.dtypes import FLOAT32, INT32, Array, Shape
from netling.core.loop import scan
from netling.core.maths import where
from netling.core.shapes import concatenate
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, one_of, whole_number
from netling.nn import activations, initializers, masking
from netling.nn.activations import sigmoid
from netling.nn.layer import Layer
from netling.nn.layers import Dropout
from netling.nn.mask import bare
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


class RNN(Layer):
    """Runs a cell over the steps, and returns its last output or with `return_sequences` all.

    A cell is a layer with a `state_size`, one length or several, whose `forward(x, state)` returns
    its output and the next state. `return_state` returns the last state after the output.
    `go_backwards` reverses the sequence first. `dropout` drops the same inputs in every step.
    """

    def __init__(
        self,
        cell: Layer,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(cell, Layer) or not hasattr(cell, "state_size"):
            raise InputError(f"RNN needs a layer with a `state_size`, but got {cell!r:.60}.")
        self.cell, self.dropout = cell, Dropout(dropout).rate
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards = go_backwards

    def forward(
        self,
        x: Tensor,
        initial_state: Sequence[Operand] | Operand | None = None,
        mask: Operand | None = None,
    ) -> Any:
        """`mask` is true at the real steps. At the others the state stays, and the output is 0."""
        x, mask = self._with_checked_mask(x, mask)
        state = self._initial_state(len(x), initial_state)
        if self.dropout:
            x = x * Dropout(self.dropout)(ones((len(x), 1, x.shape[2])))
        sequences = [x.transpose(1, 0, 2)]  # scan runs along the first axis
        if mask is not None:
            sequences.append(mask.T[..., None])
        state, stacked = scan(self._step, state, sequences, self.go_backwards)
        output = state[0]
        if stacked:
            output = stacked[0].transpose(1, 0, 2)
            if self.go_backwards:
                output = output[:, ::-1]
                mask = None if mask is None else mask[:, ::-1]
            if self.return_sequences:
                output = masking.with_mask(output, mask)
            else:
                output = _last_real_step(output, mask)
        return (output, *state) if self.return_state else output

    def _step(self, state: State, rows: State) -> tuple[State, State]:
        result = self.cell(rows[0], state)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(
                f"{type(self.cell).__name__}.forward must return its output and its next state, "
                f"as in `return output, [output]`, but gave {result!r:.60}."
            )
        output, given = result
        following = tuple(map(as_tensor, _as_list(given)))
        outputs: State = () if output is following[0] and not self.return_sequences else (output,)
        if len(rows) == 2:
            mask = rows[1]
            following = tuple(where(mask, *pair) for pair in zip(following, state, strict=True))
            outputs = tuple(where(mask, each, 0) for each in outputs)
        return following, outputs

    def _with_checked_mask(self, x: Tensor, given: Operand | None) -> tuple[Tensor, Tensor | None]:
        if x.ndim != 3 or not all(x.shape[1:]):
            advice = "For one value in each step, pass x[..., None]; for tokens, add an Embedding."
            raise InputError(
                f"{type(self).__name__} needs shape (rows, steps, values), but each row has shape "
                f"{x.shape[1:]}. {advice} A recurrent layer before it needs return_sequences=True."
            )
        if given is None:
            return masking.split(x)
        mask = masking.given_mask(given)
        if mask.shape != x.shape[:2]:
            raise InputError(f"The mask needs shape {x.shape[:2]}, but has {mask.shape}.")
        return bare(x), mask

    def _initial_state(self, rows: int, given: Any) -> State:
        shapes: list[Shape] = [(rows, size) for size in as_shape(self.cell.state_size)]
        if given is None:
            return tuple(map(zeros, shapes))
        state = tuple(as_tensor(part).astype(FLOAT32) for part in _as_list(given))
        if (found := [part.shape for part in state]) != shapes:
            raise InputError(f"initial_state needs the shapes {shapes}, but has {found}.")
        return state


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _last_real_step(outputs: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return outputs[:, -1]
    steps = arange(outputs.shape[1])
    last = (mask.astype(INT32) * steps).max(1, keepdims=True)
    return masking.filled(outputs, steps == last).sum(1)


class _BuiltInRNN(RNN):
    """A recurrent layer that makes its own cell."""

    cell_kind: ClassVar[Callable[..., Layer]]

    def __init__(
        self,
        units: int,
        activation: str | activations.Activation | None = "tanh",
        use_bias: bool = True,
        kernel_initializer: str | initializers.Initializer = "glorot_uniform",
        recurrent_initializer: str | initializers.Initializer = "orthogonal",
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        dropout: float = 0.0,
        name: str | None = None,
        trainable: bool = True,
        **unknown: Any,
    ) -> None:
        both_initializers = kernel_initializer, recurrent_initializer
        cell = type(self).cell_kind(units, activation, use_bias, *both_initializers)
        super().__init__(cell, return_sequences, return_state, go_backwards, dropout, **unknown)
        self.name = name
        self.trainable = trainable  # the cell's too
        self.units, self.use_bias = units, use_bias
        self.activation = activations.get(activation)


class SimpleRNN(_BuiltInRNN):
    """`RNN(SimpleRNNCell(units))`."""

    cell_kind = SimpleRNNCell


class LSTM(_BuiltInRNN):
    """`RNN(LSTMCell(units))`."""

    cell_kind = LSTMCell


class GRU(_BuiltInRNN):
    """`RNN(GRUCell(units))`."""

    cell_kind = GRUCell


_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: concatenate([a, b], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
}


class Bidirectional(Layer):
    """Runs a recurrent layer forwards and a copy of it backwards, and merges their outputs."""

    def __init__(self, layer: RNN, merge_mode: str = "concat", **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(layer, RNN) or layer.go_backwards:
            raise InputError(
                f"Bidirectional needs a recurrent layer that reads forwards, such as "
                f"nl.LSTM(32), but got {layer!r:.60}."
            )
        self.merge_mode = one_of("merge_mode", merge_mode, _MERGES)
        self.layer, self.backward_layer = layer, copy.deepcopy(layer)
        self.backward_layer.go_backwards = True

    def forward(
        self, x: Tensor, initial_state: Sequence[Operand] | None = None, mask: Operand | None = None
    ) -> Any:
        """States, given or returned, are the forward layer's and then the backward layer's."""
        given = () if initial_state is None else _as_list(initial_state)
        first, second = given[: len(given) // 2], given[len(given) // 2 :]
        forwards = _as_list(self.layer(x, initial_state=first if given else None, mask=mask))
        backwards = _as_list(self.backward_layer(x, initial_state=second or None, mask=mask))
        aligned = backwards[0][:, ::-1] if self.layer.return_sequences else backwards[0]
        output = _MERGES[self.merge_mode](forwards[0], aligned)
        return (output, *forwards[1:], *backwards[1:]) if self.layer.return_state else output
