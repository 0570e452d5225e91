"""The data that the network learns from, and the layers, pictures and code that depend on it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import netling as nl
from netling.core.dtypes import FLOAT32, Array
from netling.playground import colours
from netling.playground.points import COUNT, REACH, SHAPES
from netling.playground.settings import PageSettings
from netling.playground.terms import TERMS, Terms
from netling.playground.transport import to_text

LayerCall = partial[Any]  # calling it makes the layer, and `script.quote` writes it down
MOST_DOTS = 1000  # of each set, in the picture
THUMBNAIL = 24  # pixels each way


class Scene(NamedTuple):
    """`grid` holds the network's inputs for each pixel. The page draws the rest as it comes."""

    grid: Array
    description: dict[str, Any]


class DataSource(ABC):
    training: tuple[Array, Array]
    test: tuple[Array, Array]
    classes: list[str] | None
    first_layers: list[LayerCall]
    last_layer: LayerCall
    loss: str
    input_groups: list[list[int]]  # for each input on the page, its rows in the first kernel

    @property
    def metric(self) -> str:
        return "accuracy" if self.classes else "r2"

    @abstractmethod
    def scene(self, settings: PageSettings) -> Scene: ...

    @abstractmethod
    def predictions(self, outputs: Array) -> Array:
        """A probability for each class, or one column that is mostly from -1 to 1."""

    @abstractmethod
    def save(self, network: nl.Model, path: Path) -> None:
        """Write a model that takes raw inputs."""

    @abstractmethod
    def python(self) -> ScriptParts: ...


class ScriptParts(NamedTuple):
    """Parts of a script. `data` defines `training` and `test`; `saving` has a gap for the model."""

    imports: list[str]
    data: str
    saving: str


def pixel_centres(size: int) -> Array:
    """From 0 to 1 across and up, for the pixels of a square in reading order."""
    steps = (np.arange(size) + 0.5) / size
    return np.column_stack([np.tile(steps, size), np.repeat(steps[::-1], size)])


def dots(places: Array, y: Array, classifies: bool) -> dict[str, Any]:
    """Rows as the page draws them. `places` run from 0 to 1, and numeric targets from -1 to 1."""
    shades = colours.of_labels(y) if classifies else colours.of_values(y.reshape(-1))
    return {"places": places.round(4).tolist(), "shades": shades.tolist()}


class Points(DataSource):
    """One of the toy data sets of `points.py`."""

    def __init__(self, settings: PageSettings) -> None:
        self.settings, self.shape = settings, SHAPES[settings.data]
        random = np.random.default_rng(settings.seed)
        x, y = self.shape(random, COUNT)
        x += random.normal(0, settings.noise, x.shape)
        self.cut = cut = round(COUNT * (1 - settings.test_share))
        self.training, self.test = (x[:cut], y[:cut]), (x[cut:], y[cut:])
        self.classes = None if y.dtype.kind == "f" else [f"class {n}" for n in range(y.max() + 1)]
        self.first_layers = [partial(nl.Input, shape=(2,))]
        if settings.features != ("x1", "x2"):
            self.first_layers.append(partial(Terms, list(settings.features)))
        self.input_groups = [[row] for row in range(len(settings.features))]
        if self.classes is None:
            self.last_layer, self.loss = partial(nl.Dense, 1), "mse"
        elif len(self.classes) == 2:
            self.last_layer = partial(nl.Dense, 1, activation="sigmoid")
            self.loss = "binary_cross_entropy"
        else:
            self.last_layer = partial(nl.Dense, len(self.classes), activation="softmax")
            self.loss = "cross_entropy"

    def dots(self, x: Array, y: Array) -> dict[str, Any]:
        return dots(0.5 + x / (2 * REACH), y, bool(self.classes))

    def scene(self, settings: PageSettings) -> Scene:
        def grid(size: int) -> Array:
            return np.asarray((2 * pixel_centres(size) - 1) * REACH, FLOAT32)

        terms = Terms(list(TERMS))(grid(THUMBNAIL)).numpy().T
        inputs = [
            {
                "name": name,
                "label": term.label,
                "used": name in settings.features,
                "picture": to_text(colours.of_values(values / abs(values).max())),
            }
            for (name, term), values in zip(TERMS.items(), terms, strict=True)
        ]
        ticks = [(0.5 + value / (2 * REACH), str(value)) for value in range(-2, 3)]
        description = {
            "inputs": inputs,
            "outputs": self.classes if self.loss == "cross_entropy" else [""],
            "axes": [{"name": name, "ticks": ticks} for name in ("x₁", "x₂")],
            "range": ["-1", "1"],
            "training": self.dots(*self.training),
            "test": self.dots(*self.test),
        }
        return Scene(grid(5 * THUMBNAIL), description)

    def predictions(self, outputs: Array) -> Array:
        is_binary = self.loss == "binary_cross_entropy"
        return np.hstack([1 - outputs, outputs]) if is_binary else outputs

    def save(self, network: nl.Model, path: Path) -> None:
        network.save(path)

    def python(self) -> ScriptParts:
        body = inspect.getsource(self.shape).split("\n", 1)[1]  # the annotations would need imports
        name, cut = self.shape.__name__, self.cut
        lines = [
            f"\ndef {name}({', '.join(inspect.signature(self.shape).parameters)}):\n{body}\n",
            f"random = np.random.default_rng({self.settings.seed})",
            f"x, y = {name}(random, {COUNT})",
        ]
        if self.settings.noise:
            lines.append(f"x += random.normal(0, {self.settings.noise}, x.shape)")
        lines.append(f"training, test = (x[:{cut}], y[:{cut}]), (x[{cut}:], y[{cut}:])")
        return ScriptParts(["import numpy as np"], "\n".join(lines), "{}")
