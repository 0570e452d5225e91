"""Layers that apply the same small kernel at every position. Channels come last."""

import math
from typing import Any, ClassVar

import numpy as np

from netling.core.arranging import repeat
from netling.core.convolution import convolve, convolve_transposed, effective_size
from netling.core.dtypes import Array, Shape
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError, one_of, whole_number
from netling.nn import activations, initializers, masking
from netling.nn.mask import extent
from netling.nn.pytorch_layout import PyTorchLayout, PyTorchSource
from netling.nn.repeated import compiled_when_repeated
from netling.nn.resizing import INTERPOLATIONS, resized
from netling.nn.windows import Sizes, Spatial, Windowed, steps_between

_KERNEL = PyTorchSource("weight", convert=lambda each: np.moveaxis(each, (0, 1), (-1, -2)))


class _Filtering(Windowed):
    """`activation(convolved + bias)`. A subclass has the kernels, and says how they are applied."""

    weight_options: ClassVar = {"kernel": "kernel", "bias": "bias"}

    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str | Sizes = "valid",
        dilation_rate: Sizes = 1,
        activation: str | activations.Activation | None = None,
        use_bias: bool = True,
        bias_initializer: str | initializers.Initializer = "zeros",
        **options: Any,
    ) -> None:
        super().__init__(strides, padding, **options)
        self.kernel_size = self.sizes("kernel_size", kernel_size)
        self.dilation_rate = self.sizes("dilation_rate", dilation_rate)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.bias_initializer = initializers.get(bias_initializer)

    def build(self, input_shape: Shape) -> None:
        self.check_axes(input_shape)
        self.channels = input_shape[-1]
        outputs = self._add_kernels()
        self.bias = self.add_weight([outputs], self.bias_initializer) if self.use_bias else None

    @compiled_when_repeated
    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        self.check_features(x, self.channels)
        x, mask = self.split_mask(x)
        x, mask = self._convolved(masking.filled(x, mask), mask)
        return self.activation(masking.with_mask(x if self.bias is None else x + self.bias, mask))

    def _add_kernels(self) -> int:
        """Create them, and return the number of output channels."""
        raise NotImplementedError

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def _slide(
        self, x: Tensor, mask: Tensor | None, kernel: Tensor, groups: int
    ) -> tuple[Tensor, Tensor | None]:
        padding = self.padding_for(x.shape, self.kernel_size, self.dilation_rate)
        if mask is not None:
            span = effective_size(self.kernel_size[0], self.dilation_rate[0])
            x, padding, mask = self.lined_up(x, mask, span, padding, 0)
        return convolve(x, kernel, self.strides, self.dilation_rate, padding, groups), mask


class _Convolution(_Filtering):
    _input_axis = -2  # of the kernel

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
        groups: int = 1,
        **options: Any,
    ) -> None:
        window = kernel_size, strides, padding, dilation_rate
        super().__init__(*window, activation, use_bias, bias_initializer, **options)
        self.filters = whole_number(f"{type(self).__name__}'s filters", filters)
        self.groups = whole_number(f"{type(self).__name__}'s groups", groups)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self._per_group(self.filters, "filters")

    @property
    def pytorch_layout(self) -> PyTorchLayout:  # type: ignore[override]
        features = ("kernel", self._input_axis) if self.groups == 1 else None
        return PyTorchLayout({"kernel": _KERNEL}, features)

    def _per_group(self, count: int, name: str) -> int:
        if count % self.groups:
            raise InputError(
                f"{type(self).__name__} cannot divide {count} {name} into {self.groups} equal "
                "groups. Choose `groups` that divides both the channels and the filters."
            )
        return count // self.groups

    def _add_kernels(self) -> int:
        shape = *self.kernel_size, *self._channel_axes(self._per_group(self.channels, "channels"))
        self.kernel = self.add_weight(shape, self.kernel_initializer)
        return self.filters

    def _channel_axes(self, channels_per_group: int) -> Shape:
        return channels_per_group, self.filters

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self._slide(x, mask, self.kernel, self.groups)


class Conv2D(_Convolution):
    """Each of `filters` outputs is a weighted sum of the channels in a window of pixels.

    With `groups`, channels and filters are divided into so many, and a filter reads only its own.
    """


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


class _Depthwise(_Filtering):
    """Each channel has `depth_multiplier` filters of its own."""

    def __init__(
        self,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str | Sizes = "valid",
        depth_multiplier: int = 1,
        depthwise_initializer: str | initializers.Initializer = "glorot_uniform",
        **options: Any,
    ) -> None:
        super().__init__(kernel_size, strides, padding, **options)
        self.depth_multiplier = whole_number("depth_multiplier", depth_multiplier)
        self.depthwise_initializer = initializers.get(depthwise_initializer)

    def _depthwise_kernel(self) -> Variable:
        shape = *self.kernel_size, self.channels, self.depth_multiplier
        return self.add_weight(shape, self.depthwise_initializer)

    def _slide_apart(
        self, x: Tensor, mask: Tensor | None, kernel: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        return self._slide(x, mask, kernel.reshape(*self.kernel_size, 1, -1), self.channels)


class DepthwiseConv2D(_Depthwise):
    """Convolves each channel by itself, with `depth_multiplier` filters."""

    weight_options: ClassVar = {"depthwise": "kernel", "bias": "bias"}

    @property
    def pytorch_layout(self) -> PyTorchLayout:  # type: ignore[override]
        def convert(weight: Array) -> Array:
            kernel = _KERNEL.convert(weight)
            fits = kernel.shape[-2] == 1 and kernel.shape[-1] % self.depth_multiplier == 0
            return kernel.reshape(*kernel.shape[:-2], -1, self.depth_multiplier) if fits else weight

        return PyTorchLayout({"kernel": PyTorchSource("weight", convert=convert)}, ("kernel", -2))

    def _add_kernels(self) -> int:
        self.kernel = self._depthwise_kernel()
        return self.channels * self.depth_multiplier

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self._slide_apart(x, mask, self.kernel)


class DepthwiseConv1D(DepthwiseConv2D):
    """`DepthwiseConv2D` for sequences."""

    rank, paddings = 1, Conv1D.paddings


class SeparableConv2D(_Depthwise):
    """A depthwise convolution, and then one of size 1 that mixes its channels into `filters`."""

    weight_options: ClassVar = {
        "depthwise": "depthwise_kernel",
        "pointwise": "pointwise_kernel",
        "bias": "bias",
    }

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str | Sizes = "valid",
        pointwise_initializer: str | initializers.Initializer = "glorot_uniform",
        **options: Any,
    ) -> None:
        super().__init__(kernel_size, strides, padding, **options)
        self.filters = whole_number(f"{type(self).__name__}'s filters", filters)
        self.pointwise_initializer = initializers.get(pointwise_initializer)

    def _add_kernels(self) -> int:
        self.depthwise_kernel = self._depthwise_kernel()
        shape = *[1] * self.rank, self.channels * self.depth_multiplier, self.filters
        self.pointwise_kernel = self.add_weight(shape, self.pointwise_initializer)
        return self.filters

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        x, mask = self._slide_apart(x, mask, self.depthwise_kernel)
        ones = (1,) * self.rank
        return convolve(x, self.pointwise_kernel, ones, ones, ((0, 0),) * self.rank), mask


class SeparableConv1D(SeparableConv2D):
    """`SeparableConv2D` for sequences."""

    rank, paddings = 1, Conv1D.paddings


class _Transposed(_Convolution):
    _input_axis = -1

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

    def _channel_axes(self, channels_per_group: int) -> Shape:
        return self.filters // self.groups, self.channels

    def _convolved(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        before, lengths = zip(*map(self._extent, range(self.rank), x.shape[1:]), strict=True)
        if min(lengths) < 1:
            raise InputError(f"A padding of {self.padding} leaves nothing of shape {x.shape[1:]}.")
        length, stride = x.shape[1], self.strides[0]
        if mask is not None and (stride, lengths[0]) != (1, length):
            start, stop = extent(mask, 1)
            end = lengths[0] - (length - stop) * stride
            mask = steps_between(start * stride, end, lengths[0]) & (stop > 0)
        steps = self.strides, self.dilation_rate
        return convolve_transposed(x, self.kernel, *steps, before, lengths, self.groups), mask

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
    """Enlarges images `size` times, by repeating each pixel or by "bilinear" interpolation."""

    _only_computes = True

    def __init__(self, size: Sizes = 2, interpolation: str = "nearest", **options: Any) -> None:
        super().__init__(**options)
        self.size = self.sizes("size", size)
        self.interpolation = one_of("interpolation", interpolation, INTERPOLATIONS)

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        x, mask = masking.split(x)
        if self.interpolation == "bilinear":
            if self.rank != 2 or mask is not None:
                raise InputError("Bilinear upsampling is for images without a padding mask.")
            height, width = x.shape[1] * self.size[0], x.shape[2] * self.size[1]
            return resized(x, height, width, "bilinear", antialias=False)
        for axis, size in enumerate(self.size, 1):
            x = repeat(x, size, axis)
        return masking.with_mask(x, None if mask is None else repeat(mask, self.size[0], 1))


class UpSampling1D(UpSampling2D):
    """Repeats each step `size` times."""

    rank = 1
