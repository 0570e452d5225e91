"""Layers that apply another layer or a function."""

from collections.abc import Callable, Mapping
from typing import Any

from netling.core.tensor import Tensor
from netling.errors import InputError
from netling.nn import activations, masking
from netling.nn.layer import Layer
from netling.nn.layers import as_layer


class Identity(Layer):
    """Returns its input."""

    _only_computes = True

    def forward(self, x: Any) -> Any:
        return x


class Lambda(Layer):
    """`function(x, **arguments)`. A model file holds no code, so loading it needs `into=`."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not callable(function):
            raise InputError(f"Lambda needs a function of a tensor, but got {function!r:.60}.")
        self.function, self.arguments = activations.get(function), dict(arguments or {})

    def forward(self, x: Any) -> Any:
        return self.function(x, **self.arguments)


class TimeDistributed(Layer):
    """Applies one layer to every step, such as a convolution to each frame of a video."""

    _only_computes = True

    def __init__(self, layer: Layer | activations.Activation, **options: Any) -> None:
        super().__init__(**options)
        self.layer = as_layer(layer)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim < 3:
            raise InputError(
                f"TimeDistributed needs shape (rows, steps, ...), but each row has shape "
                f"{x.shape[1:]}. A recurrent layer before it needs return_sequences=True."
            )
        x, mask = masking.split(x)
        rows, steps, *features = x.shape
        result = self.layer(masking.with_row_mask(x.reshape(rows * steps, *features), mask))
        return masking.with_mask(result.reshape(rows, steps, *result.shape[1:]), mask)
