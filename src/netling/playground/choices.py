"""What the page offers, and how much of it."""

from functools import partial
from typing import Any, NamedTuple

import netling as nl

MOST_LAYERS = 6
MOST_NEURONS = 16  # in a layer
MOST_EPOCHS = 20_000
MOST_TABS = 8
MOST_BYTES = 20 * 10**6  # of an uploaded table
MOST_ROWS = 100_000
MOST_COLUMNS = 100
MOST_CLASSES = 50

OPTIMIZERS: dict[str, partial[Any]] = {
    "SGD": partial(nl.SGD),
    "Momentum": partial(nl.SGD, momentum=0.9),
    "Adagrad": partial(nl.Adagrad),
    "RMSprop": partial(nl.RMSprop),
    "Adam": partial(nl.Adam),
    "AdamW": partial(nl.AdamW),
    "RAdam": partial(nl.RAdam),
    "Ranger": partial(nl.Ranger),
}
ACTIVATIONS = {
    "tanh": "Tanh",
    "relu": "ReLU",
    "leaky_relu": "Leaky ReLU",
    "gelu": "GELU",
    "sigmoid": "Sigmoid",
    "linear": "Linear",
}
_PENALTIES = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1]


def _numbers(*values: float) -> list[tuple[Any, str]]:
    return [(value, f"{value:g}" if value else "None") for value in values]


# The values and labels of each drop-down list. A link may hold numbers in between.
MENUS: dict[str, list[tuple[Any, str]]] = {
    "optimizer": [(name, name) for name in OPTIMIZERS],
    "learning_rate": _numbers(0.00001, *_PENALTIES, 0.3, 1, 3, 10),
    "batch_size": _numbers(1, 4, 8, 16, 32, 64, 128, 512),
    "activation": list(ACTIVATIONS.items()),
    "l1": _numbers(0, *_PENALTIES),
    "l2": _numbers(0, *_PENALTIES),
    "dropout": _numbers(0, 0.05, 0.1, 0.2, 0.3, 0.5),
    "speed": [(10, "Slow"), (60, "Normal"), (300, "Fast"), (3000, "Fastest")],
    "race_rate": _numbers(0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 1, 3),
}


class Preset(NamedTuple):
    """`query` is that of a link to the page."""

    title: str
    query: str
    lesson: str


PRESETS = [
    Preset(
        "Untangle the spiral",
        "data=spiral&hidden=12,12,8&activation=gelu&learning_rate=0.005",
        "Each layer combines the features of the one before. Point at a neuron to see it large.",
    ),
    Preset(
        "XOR with no hidden layer",
        "data=xor&hidden=",
        "One neuron can only draw a straight line. Add a hidden layer, or switch on x₁x₂.",
    ),
    Preset(
        "Features instead of layers",
        "features=x1_squared,x2_squared&hidden=",
        "With the squares as inputs, the circle is linearly separable, and one neuron is enough.",
    ),
    Preset(
        "Vanishing gradients",
        "hidden=4,4,4,4,4,4&activation=sigmoid&optimizer=SGD&learning_rate=0.03",
        "Each sigmoid shrinks the gradient on its way back, as the bars show. Switch to Tanh.",
    ),
    Preset(
        "Overfitting",
        "noise=0.4&test_share=0.8&hidden=16,16,16&activation=relu&learning_rate=0.01",
        "The network memorizes 100 noisy points, and the test loss rises. Try an L2 of 0.03.",
    ),
    Preset(
        "Too high a learning rate",
        "data=hills&hidden=8,8&learning_rate=0.3",
        "The steps overshoot, and the loss never settles. Lower the rate to 0.01, and reset.",
    ),
    Preset(
        "Prune with L1",
        "data=xor&features=x1,x2,x1_squared,x2_squared,product,sin_x1,sin_x2&hidden=6&l1=0.03",
        "The penalty sets useless weights to zero. See which feature is left.",
    ),
]
