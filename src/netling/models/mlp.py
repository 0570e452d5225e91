"""The multilayer perceptron: a stack of dense layers."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from netling.errors import InputError, whole_number
from netling.nn.layer import Layer
from netling.nn.layers import Activation, Dense, Dropout
from netling.nn.normalization import BatchNormalization

MOST_PARAMETERS, MOST_LAYERS = 2 * 10**8, 200


def hidden_layers(
    widths: Sequence[int],
    activation: str = "relu",
    dropout: float = 0.0,
    batch_normalization: bool = False,
    **dense_options: Any,
) -> list[partial[Any]]:
    """The hidden layers as constructor calls, which can be made or written out as code."""
    calls: list[partial[Any]] = []
    for units in widths:
        if batch_normalization:
            calls.append(partial(Dense, units, use_bias=False, **dense_options))
            calls += [partial(BatchNormalization), partial(Activation, activation)]
        else:
            calls.append(partial(Dense, units, activation=activation, **dense_options))
        if dropout:
            calls.append(partial(Dropout, dropout))
    return calls


def mlp(widths: Sequence[int], outputs: int, *settings: Any, **options: Any) -> list[Layer]:
    """`hidden_layers`, and a linear output layer."""
    return [*(make() for make in hidden_layers(widths, *settings, **options)), Dense(outputs)]


def check_size(inputs: int, hidden: Sequence[int], outputs: int) -> None:
    whole_number("The number of hidden layers", len(hidden), 0, MOST_LAYERS)
    count = sum(a * b for a, b in pairwise([inputs, *hidden, outputs]))
    if count > MOST_PARAMETERS:
        raise InputError(
            f"Hidden widths {list(hidden)} on {inputs} inputs make {count:,} weights, but the "
            f"limit is {MOST_PARAMETERS:,}. Choose narrower layers."
        )
