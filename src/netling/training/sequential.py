"""A model that is a plain chain of layers."""

from collections.abc import Callable, Iterable
from typing import Any

from netling.core.tensor import Tensor
from netling.errors import InputError
from netling.nn.layer import Layer
from netling.nn.layers import Chain, Input, as_layer
from netling.serialization.configuration import serializable
from netling.training.model import Model

LayerLike = Layer | Callable[[Tensor], Tensor]


@serializable
class Sequential(Model, Chain):
    """Passes its input through each layer in turn. A function such as `nl.relu` is a layer too.

    If the first is an `Input`, weights are created at once; it is not counted among `layers`.
    """

    def __init__(self, layers: Iterable[LayerLike] = (), **options: Any) -> None:
        if isinstance(layers, Layer):
            raise InputError("Sequential takes a list of layers: nl.Sequential([first, second]).")
        super().__init__(**options)
        self.input, self.layers = None, []
        for layer in layers:
            self._append(layer)
        self._build_if_possible()

    def add(self, layer: LayerLike) -> None:
        """Append a layer."""
        self._append(layer)
        self._build_if_possible()

    def _append(self, layer: LayerLike) -> None:
        if isinstance(layer, Input) and not self.layers and self.input is None:
            self.input, self.input_shape = layer, layer.shape
        else:
            self.layers.append(as_layer(layer))

    def _build_if_possible(self) -> None:
        if self.input is not None:
            self.output_shape_for(self.input.shape)
