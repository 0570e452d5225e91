"""What a network computes at each pixel, neuron by neuron."""

import math
from typing import Any

import numpy as np

import netling as nl
from netling.core.dtypes import Array
from netling.playground import colours
from netling.playground.sources import THUMBNAIL, DataSource
from netling.playground.transport import to_text


def _activations(model: nl.Sequential, x: Any) -> list[nl.Tensor]:
    outputs = []
    with nl.no_grad():
        for layer in model.layers:
            x = layer(x)
            if isinstance(layer, nl.Dense):
                outputs.append(x)
    return outputs


class Heatmaps:
    def __init__(self, model: nl.Sequential, source: DataSource) -> None:
        self.model, self.source = model, source
        self._compiled = nl.jit(_activations)

    def draw(self, grid: Array, focus: Any, is_new: bool) -> dict[str, Any]:
        """The surface is that of the output, or of the hidden neuron `[layer, unit]` in focus.

        A network that `is_new` runs eagerly, so that it shows before anything is compiled for it.
        """
        source, forward = self.source, _activations if is_new else self._compiled
        with np.errstate(all="ignore"):  # weights may be on their way to infinity
            *hidden, outputs = (np.asarray(each.data) for each in forward(self.model, grid))
            predictions = source.predictions(outputs)
            surface = (
                colours.of_probabilities(predictions)
                if source.classes
                else colours.of_values(predictions)
            )
            pictures = [colours.of_values(_scaled(_shrunk(each))) for each in hidden]
            is_single = outputs.shape[1] == 1
            pictures.append(
                _shrunk(surface) if is_single else colours.of_each_class(_shrunk(predictions))
            )
            neurons = [[n, unit] for n, each in enumerate(hidden) for unit in range(each.shape[1])]
            if focus := next((each for each in neurons if each == focus), None):
                surface = colours.of_values(_scaled(hidden[focus[0]][:, focus[1]]))
        dense = [layer.get_weights() for layer in self.model.layers if isinstance(layer, nl.Dense)]
        kernels = [kernel for kernel, _ in dense]
        kernels[0] = np.array([_strongest(kernels[0][rows]) for rows in source.input_groups])
        return {
            "surface": to_text(surface),
            "focus": focus,
            "neurons": [to_text(each.T) for each in pictures],
            "weights": [_rounded(kernel) for kernel in kernels],
            "biases": [_rounded(bias) for _, bias in dense],
        }


def _shrunk(pixels: Array) -> Array:
    size = math.isqrt(len(pixels))
    step = size // THUMBNAIL
    kept = pixels.reshape(size, size, -1)[step // 2 :: step, step // 2 :: step]
    return kept.reshape(THUMBNAIL**2, -1)


def _scaled(values: Array) -> Array:
    """Each neuron uses the whole range of colours, unless its output is nearly zero."""
    return np.asarray(values / np.maximum(1.3 * np.sqrt(np.square(values).mean(0)), 0.25))


def _strongest(rows: Array) -> Array:
    """One line stands for all the inputs that a table's column becomes."""
    rows = np.vstack([rows, np.zeros(rows.shape[1])])  # a constant column becomes none
    return np.asarray(rows[np.abs(rows).argmax(0), np.arange(rows.shape[1])])


def _rounded(weights: Array) -> Any:
    return weights.astype(float).round(3).tolist()
