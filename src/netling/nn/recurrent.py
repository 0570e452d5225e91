"""Recurrent layers, which run a cell over the steps of shape (rows, steps, values)."""

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from netling.core.creation import arange, as_shape, as_tensor, ones, zeros
from netling.core.dtypes import FLOAT32, INT32, Shape
from netling.core.loop import scan
from netling.core.maths import where
from netling.core.mode import is_training, switched
from netling.core.shapes import concatenate
from netling.core.tensor import Operand, Tensor
from netling.core.variable import Variable
from netling.errors import InputError, one_of
from netling.nn import activations, initializers, masking
from netling.nn.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell, State
from netling.nn.layer import Layer
from netling.nn.layers import Dropout
from netling.nn.mask import bare
from netling.nn.repeated import compiled_when_repeated


class _Memory:
    """The states that a stateful layer carries from call to call. They are no weights."""

    def __init__(self) -> None:
        self._by_rows: dict[int, tuple[Variable, ...]] = {}

    def of(self, shapes: list[Shape]) -> tuple[Variable, ...]:
        rows = shapes[0][0]
        if rows not in self._by_rows:
            with switched("trace", None):
                self._by_rows[rows] = tuple(Variable(zeros(s), trainable=False) for s in shapes)
        return self._by_rows[rows]

    def clear(self) -> None:
        for state in self._by_rows.values():
            for part in state:
                part.assign(0)


class RNN(Layer):
    """Runs a cell over the steps, and returns its last output or with `return_sequences` all.

    A cell is a layer with a `state_size`, one length or several, whose `forward(x, state)` returns
    its output and the next state. `return_state` returns the last state after the output.
    `go_backwards` reverses the sequence first. `dropout` drops the same inputs in every step,
    and `recurrent_dropout` the same units of the last output. At a step of padding the state stays,
    and the output is 0, or without `zero_output_for_mask` the last one again.

    If `stateful`, each row starts from the state in which the same row of the last batch of that
    size ended, until `reset_states`. Gradients stop there.
    """

    _only_computes = True

    def __init__(
        self,
        cell: Layer,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        zero_output_for_mask: bool = True,
        stateful: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(cell, Layer) or not hasattr(cell, "state_size"):
            raise InputError(f"RNN needs a layer with a `state_size`, but got {cell!r:.60}.")
        self.cell, self.dropout = cell, Dropout(dropout).rate
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.zero_output_for_mask = go_backwards, zero_output_for_mask
        self.stateful, self._memory = stateful, _Memory()
        self.recurrent_dropout = Dropout(recurrent_dropout).rate
        if recurrent_dropout and not isinstance(cell, Cell):
            raise InputError("For recurrent_dropout in a cell of your own, put a Dropout in it.")

    def reset_states(self) -> None:
        """Have a stateful layer start its next batch from zeros."""
        self._memory.clear()

    def forward(
        self,
        x: Tensor,
        initial_state: Sequence[Operand] | Operand | None = None,
        mask: Operand | None = None,
    ) -> Any:
        """`mask` is true at the real steps."""
        x, mask = self._with_checked_mask(x, mask)
        state = self._initial_state(len(x), initial_state)
        if self.dropout:
            x = x * Dropout(self.dropout)(ones((len(x), 1, x.shape[2])))
        sequences = [x.transpose(1, 0, 2)]  # scan runs along the first axis
        if mask is not None:
            sequences.append(mask.T[..., None])
        state, stacked = self._through_steps(state, tuple(sequences))
        if self.stateful:
            for kept, part in zip(self._memory.of([s.shape for s in state]), state, strict=True):
                kept.assign(part)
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

    @compiled_when_repeated
    def _through_steps(self, state: State, sequences: State) -> tuple[State, State]:
        cell: Callable[..., Any] = self.cell
        if self.recurrent_dropout and is_training():
            cell = partial(cell, kept=Dropout(self.recurrent_dropout)(ones(state[0].shape)))
        return scan(partial(self._step, cell), state, sequences, self.go_backwards)

    def _step(self, cell: Callable[..., Any], state: State, rows: State) -> tuple[State, State]:
        result = cell(rows[0], state)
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
            repeats = not self.zero_output_for_mask and output.shape == state[0].shape
            outputs = tuple(where(mask, each, state[0] if repeats else 0) for each in outputs)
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
            return self._memory.of(shapes) if self.stateful else tuple(map(zeros, shapes))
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

    weight_options: ClassVar = {name: f"cell.{path}" for name, path in Cell.weight_options.items()}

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
        *,
        recurrent_dropout: float = 0.0,
        zero_output_for_mask: bool = True,
        stateful: bool = False,
        bias_initializer: str | initializers.Initializer = "zeros",
        **unknown: Any,
    ) -> None:
        all_initializers = kernel_initializer, recurrent_initializer, bias_initializer
        cell = self._cell(units, activation, use_bias, *all_initializers)
        order, dropouts = (
            (return_sequences, return_state, go_backwards),
            (dropout, recurrent_dropout),
        )
        super().__init__(cell, *order, *dropouts, zero_output_for_mask, stateful, **unknown)
        self.name = name
        self.trainable = trainable  # the cell's too
        self.units, self.use_bias = units, use_bias
        self.activation = activations.get(activation)

    def _cell(self, *arguments: Any) -> Cell:
        raise NotImplementedError


class SimpleRNN(_BuiltInRNN):
    """`RNN(SimpleRNNCell(units))`."""

    def _cell(self, *arguments: Any) -> Cell:
        return SimpleRNNCell(*arguments)


class LSTM(_BuiltInRNN):
    """`RNN(LSTMCell(units))`. It also takes all the arguments of `SimpleRNN`."""

    def __init__(
        self,
        units: int,
        *arguments: Any,
        recurrent_activation: str | activations.Activation | None = "sigmoid",
        unit_forget_bias: bool = True,
        **options: Any,
    ) -> None:
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias
        super().__init__(units, *arguments, **options)

    def _cell(self, *arguments: Any) -> Cell:
        gate, is_open = self.recurrent_activation, self.unit_forget_bias
        return LSTMCell(*arguments, recurrent_activation=gate, unit_forget_bias=is_open)


class GRU(_BuiltInRNN):
    """`RNN(GRUCell(units))`. It also takes all the arguments of `SimpleRNN`."""

    def __init__(
        self,
        units: int,
        *arguments: Any,
        recurrent_activation: str | activations.Activation | None = "sigmoid",
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = reset_after
        super().__init__(units, *arguments, **options)

    def _cell(self, *arguments: Any) -> Cell:
        gate = self.recurrent_activation
        return GRUCell(*arguments, recurrent_activation=gate, reset_after=self.reset_after)


_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: concatenate([a, b], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
}


class Bidirectional(Layer):
    """Runs a recurrent layer forwards and a copy of it backwards, and merges their outputs.

    Without a `merge_mode`, it returns both. A `backward_layer` takes the copy's place.
    """

    _only_computes = True

    def __init__(
        self,
        layer: RNN,
        merge_mode: str | None = "concat",
        backward_layer: RNN | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(layer, RNN) or layer.go_backwards:
            raise InputError(
                f"Bidirectional needs a recurrent layer that reads forwards, such as "
                f"nl.LSTM(32), but got {layer!r:.60}."
            )
        if backward_layer is None:
            backward_layer = copy.deepcopy(layer)
            backward_layer.go_backwards = True
        returns = operator.attrgetter("return_sequences", "return_state")
        is_backward = isinstance(backward_layer, RNN) and backward_layer.go_backwards
        if not is_backward or returns(backward_layer) != returns(layer):
            raise InputError(
                "backward_layer must be a recurrent layer with go_backwards=True, and with the "
                "forward layer's return_sequences and return_state."
            )
        self.merge_mode = None if merge_mode is None else one_of("merge_mode", merge_mode, _MERGES)
        self.layer, self.backward_layer = layer, backward_layer

    def reset_states(self) -> None:
        self.layer.reset_states()
        self.backward_layer.reset_states()

    def forward(
        self, x: Tensor, initial_state: Sequence[Operand] | None = None, mask: Operand | None = None
    ) -> Any:
        """States, given or returned, are the forward layer's and then the backward layer's."""
        given = () if initial_state is None else _as_list(initial_state)
        first, second = given[: len(given) // 2], given[len(given) // 2 :]
        forwards = _as_list(self.layer(x, initial_state=first if given else None, mask=mask))
        backwards = _as_list(self.backward_layer(x, initial_state=second or None, mask=mask))
        aligned = backwards[0][:, ::-1] if self.layer.return_sequences else backwards[0]
        outputs = [forwards[0], aligned]
        if self.merge_mode is not None:
            outputs = [_MERGES[self.merge_mode](*outputs)]
        results = (*outputs, *forwards[1:], *backwards[1:])
        return results if len(results) > 1 else results[0]
