"""Layers that apply the same small kernel at every position. Channels come last."""

import math
from typing import Any

import numpy as np

from netling.core.convolution import convolve, convolve_transposed, effective_size
from netling.core.dtypes import Shape
from netling.core.shapes import broadcast_to
from netling.core.tensor import Tensor
from netling.errors import InputError, whole_number
from netling.nn import activations, initializers, masking
from netling.nn.mask import extent
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource
from netling.nn.windows import Sizes, Spatial, Windowed, steps_between

_KERNEL = PyTorchSource("weight", convert=lambda each: np.moveaxis(each, (0, 1), (-1, -2)))


class _Convolution(Windowed):
    pytorch_layout = PyTorchLayout({"kernel": _KERNEL}, ("kernel", -2))

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str | Sizes = "valid",
        dilation_rate: Sizes = 1,
        activation: str | activations.Activation | None = None,
        use_bias: bool = True,
        kernel_initializer: str | initializers.Initializer = "glorot_uniform",
        bias_initializer: str | initializers.Initializer = "zeros",
        **options: Any,
    ) -> None:
        super().__init__(strides, padding, **options)
        self.filters = whole_number(f"{type(self).__name__}'s filters", filters)
        self.kernel_size = self.sizes("kernel_size", kernel_size)
        self.dilation_rate = self.sizes("dilation_rate", dilation_rate)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def build(self, input_shape: Shape) -> None:
        self.check_axes(input_shape)
        shape = *self.kernel_size, *self._channel_axes(input_shape[-1])
        self.kernel = self.add_weight(shape, self.kernel_initializer)
        self.bias: Tensor | None = None
        if self.use_bias:
            self.bias = self.add_weight([self.filters], self.bias_initializer)

    def forward(self, x: Tensor) -> Tensor:
        x, mask = self.split_mask(x)
        x, mask = self._convolved(masking.filled(x, mask), mask)
        return self.activation(masking.with_mask(x if self.bias is None else x + self.bias, mask))

    def _channel_axes(self, channels: int) -> Shape:
        return channels, self.filters

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        padding = self.padding_for(x.shape, self.kernel_size, self.dilation_rate)
        self.check_features(x, self.kernel.shape[-2])
        if mask is not None:
            span = effective_size(self.kernel_size[0], self.dilation_rate[0])
            x, padding, mask = self.lined_up(x, mask, span, padding, 0)
        return convolve(x, self.kernel, self.strides, self.dilation_rate, padding), mask


class Conv2D(_Convolution):
    """Each of `filters` outputs is a weighted sum of the channels in a window of pixels."""


class Conv1D(_Convolution):
    """A convolution along a sequence. With `padding="causal"`, no step sees a later one."""

    rank = 1
    paddings = "valid", "same", "causal"

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str | Sizes = "valid",
        **options: Any,
    ) -> None:
        super().__init__(filters, kernel_size, strides, padding, **options)


class _Transposed(_Convolution):
    pytorch_layout = PyTorchLayout({"kernel": _KERNEL}, ("kernel", -1))

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str | Sizes = "valid",
        output_padding: Sizes | None = None,
        **options: Any,
    ) -> None:
        super().__init__(filters, kernel_size, strides, padding, **options)
        self.output_padding = (
            None if output_padding is None else self.sizes("output_padding", output_padding, 0)
        )
        # Each position within a stride is compiled as a convolution of its own.
        whole_number("The product of the strides", math.prod(self.strides), most=1024)

    def _channel_axes(self, channels: int) -> Shape:
        return self.filters, channels

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        self.check_axes(x.shape)
        self.check_features(x, self.kernel.shape[-1])
        before, lengths = zip(*map(self._extent, range(self.rank), x.shape[1:]), strict=True)
        if min(lengths) < 1:
            raise InputError(f"A padding of {self.padding} leaves nothing of shape {x.shape[1:]}.")
        length, stride = x.shape[1], self.strides[0]
        if mask is not None and (stride, lengths[0]) != (1, length):
            start, stop = extent(mask, 1)
            end = lengths[0] - (length - stop) * stride
            mask = steps_between(start * stride, end, lengths[0]) & (stop > 0)
        steps = self.strides, self.dilation_rate
        return convolve_transposed(x, self.kernel, *steps, before, lengths), mask

    def _extent(self, axis: int, count: int) -> tuple[int, int]:
        """How many positions are cut from the start of an axis, and how many are kept."""
        span = effective_size(self.kernel_size[axis], self.dilation_rate[axis])
        stride = self.strides[axis]
        whole = (count - 1) * stride + span
        extra = self.output_padding[axis] if self.output_padding else 0
        if not isinstance(self.padding, str):  # as in PyTorch; the rest is as in Keras
            return self.padding[axis], whole - 2 * self.padding[axis] + extra
        if self.output_padding:
            kept = whole + extra - (span // 2 * 2 if self.padding == "same" else 0)
        else:
            kept = count * stride if self.padding == "same" else max(count * stride, whole)
        return max(whole - kept, 0) // 2, kept


class Conv2DTranspose(_Transposed):
    """Spreads each pixel over a window, so that a stride of 2 doubles an image's size.

    `padding` is that of the convolution which this one mirrors, so it trims the result.
    """


class Conv1DTranspose(_Transposed):
    """`Conv2DTranspose` for sequences."""

    rank = 1


class UpSampling2D(Spatial):
    """Repeats each pixel `size` times along both axes."""

    def __init__(self, size: Sizes = 2, **options: Any) -> None:
        super().__init__(**options)
        self.size = self.sizes("size", size)

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        x, mask = masking.split(x)
        if mask is not None:
            repeats = broadcast_to(mask[..., None], (*mask.shape, self.size[0]))
            mask = repeats.reshape(len(x), x.shape[1] * self.size[0])
        rows, *lengths, channels = x.shape
        pairs = list(zip(lengths, self.size, strict=True))
        spaced = x.reshape(rows, *(n for length in lengths for n in (length, 1)), channels)
        repeated = broadcast_to(spaced, (rows, *(n for pair in pairs for n in pair), channels))
        x = repeated.reshape(rows, *(length * size for length, size in pairs), channels)
        return masking.with_mask(x, mask)


class UpSampling1D(UpSampling2D):
    """Repeats each step `size` times."""

    rank = 1
