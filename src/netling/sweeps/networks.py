"""The plain networks that `netling sweep` tries, and the settings that they can take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netling.errors import InputError, whole_number
from netling.models.mlp import MOST_LAYERS, check_size
from netling.nn.layer import Layer
from netling.nn.layers import Dense, Dropout, Input
from netling.optim import optimizers
from netling.sweeps.space import Between
from netling.tasks.settings import Settings
from netling.text import flag
from netling.training.model import Model
from netling.training.sequential import Sequential

_WIDTH, _HIDDEN = 64, (128, 64)


def plain_network(
    front: Callable[[], list[Layer]],
    shape: tuple[int, ...],
    outputs: int,
    classifies: bool,
    device: str,
    *,
    hidden: Sequence[int] = _HIDDEN,
    width: int | None = None,
    depth: int | None = None,
    activation: str = "relu",
    dropout: float = 0.0,
    optimizer: str = "adam",
    learning_rate: float | None = None,
) -> Model:
    """Dense layers behind those that `front` makes. `width` or `depth` replace `hidden`."""
    if width is not None or depth is not None:
        hidden = [width or _WIDTH] * (1 if depth is None else depth)
    check_size(int(np.prod(shape)), hidden, outputs)
    layers = [Input(shape), *front()]
    for units in hidden:
        layers += [Dense(units, activation), *[Dropout(dropout)] * bool(dropout)]
    network, learner = Sequential([*layers, Dense(outputs)]), optimizers.get(optimizer)
    if learning_rate is not None:
        learner.learning_rate = learning_rate
    loss, metric = ("cross_entropy", "accuracy") if classifies else ("mse", "r2")
    network.compile(learner, loss, metric, device=device)
    return network


def check_grid(grid: Mapping[str, Any], settings: Settings) -> None:
    """Refuse a value that no trial could use, before any data is read."""
    given = {*settings.network_options, *["epochs"] * (settings.epochs is not None)}
    for name in given & grid.keys():
        raise InputError(f"{flag(name)} fixes what --vary varies. Drop one of them.")
    if grid.keys() & {"width", "depth"} and "hidden" in {*given, *grid}:
        raise InputError(
            "hidden already gives the width and the depth. Vary either hidden, or those two; one "
            "value, as in --vary depth=2, fixes a setting."
        )
    for name, axis in grid.items():
        values: Any = (axis.low, axis.high) if isinstance(axis, Between) else axis
        for value in values:
            if name == "width":
                whole_number(name, value)
            elif name == "depth":
                whole_number(name, value, 0, MOST_LAYERS)
            else:
                replace(settings, **{name: value})
