"""What convolution and pooling share: a window that slides over images or sequences."""

from collections.abc import Sequence
from typing import Any

from netling.core.arranging import pad
from netling.core.convolution import Padding, effective_size
from netling.core.dtypes import Shape
from netling.core.maths import maximum
from netling.core.tensor import Tensor
from netling.errors import InputError, one_of, whole_number
from netling.nn import masking
from netling.nn.layer import Layer
from netling.nn.mask import expanded, extent, positions
from netling.nn.mask_steps import refuse_gaps, rotated

Sizes = int | Sequence[int]  # one number for all axes, or one for each
_MOST_SIZE = 4096  # of a window, a stride or a padding, along one axis
_AXES = {1: "steps", 2: "height, width"}


def padded(x: Tensor, padding: Padding, fill_value: float) -> Tensor:
    widths = [(0, 0), *padding] + [(0, 0)] * (x.ndim - len(padding) - 1)
    return pad(x, widths, constant_values=fill_value)


def steps_between(start: Tensor, stop: Tensor, length: int) -> Tensor:
    """The mask of rows whose real steps start and stop at these positions."""
    steps = positions(length, 1, 2)
    return (steps >= start) & (steps < stop)


class Spatial(Layer):
    """A layer on (rows, height, width, channels), or with `rank` 1 on (rows, steps, channels)."""

    rank = 2

    def sizes(self, name: str, value: Sizes, least: int = 1) -> Shape:
        name = f"{type(self).__name__}'s {name}"
        sizes = value if isinstance(value, list | tuple) else [value] * self.rank
        if len(sizes) != self.rank:
            raise InputError(f"{name} must be one number or {self.rank}, but is {value!r}.")
        return tuple(whole_number(name, size, least, _MOST_SIZE) for size in sizes)

    def check_axes(self, shape: Shape) -> None:
        if len(shape) == self.rank + 2 and all(shape[1:]):
            return
        advice = "Reshape the data, or put an nl.Reshape before this layer."
        if len(shape) == self.rank + 1:
            advice = "For a single channel, pass x[..., None]."
        raise InputError(
            f"{type(self).__name__} needs shape (rows, {_AXES[self.rank]}, channels), but each "
            f"row has shape {shape[1:]}. {advice}"
        )


class Windowed(Spatial):
    """`padding` is "valid" for none, "same" to keep the size at a stride of 1, or a number."""

    _only_computes = True
    paddings: tuple[str, ...] = "valid", "same"

    def __init__(self, strides: Sizes, padding: str | Sizes, **options: Any) -> None:
        super().__init__(**options)
        self.strides = self.sizes("strides", strides)
        self.padding: str | Shape = (
            one_of("padding", padding, self.paddings)
            if isinstance(padding, str)
            else self.sizes("padding", padding, 0)
        )

    def split_mask(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        refuse_gaps(x, 1)
        return masking.split(x)

    def padding_for(self, shape: Shape, window: Shape, dilations: Shape) -> Padding:
        """As in Keras, an odd total puts the extra position at the end."""
        self.check_axes(shape)
        padding = []
        for axis, span in enumerate(map(effective_size, window, dilations)):
            length, stride = shape[axis + 1], self.strides[axis]
            if self.padding == "causal":
                return ((span - 1, 0),)  # all of it goes before the first step
            if self.padding == "same":
                total = max((length - 1) // stride * stride + span - length, 0)
            else:
                total = 0 if isinstance(self.padding, str) else 2 * self.padding[axis]
            if length + total < span:
                raise InputError(
                    f"{type(self).__name__} has a window of {span}, but the rows that reach it "
                    f"have shape {shape[1:]}, with channels last. Use padding='same', fewer "
                    "layers that shrink the input, or larger inputs. If channels come first in "
                    "your data, move them with np.moveaxis(x, 1, -1)."
                )
            padding.append((total // 2, total - total // 2))
        return tuple(padding)

    def lined_up(
        self, x: Tensor, mask: Tensor, span: int, padding: Padding, fill_value: float
    ) -> tuple[Tensor, Padding, Tensor]:
        """Move each row so that the windows meet its real steps as they would without a mask.

        `x` has `fill_value` at its padding. Returns it with what is left of the layer's own
        `padding`, and the mask of the layer's result.
        """
        length, stride, total = x.shape[1], self.strides[0], sum(padding[0])
        count = (length + total - span) // stride + 1
        if stride == 1 and count == length:
            return x, padding, mask
        start, stop = extent(mask, 1)
        before, distance = padding[0][0], start % stride
        if self.padding == "same":  # how much goes before a row depends on its own length
            counts = (stop - start + stride - 1) // stride
            before = (span - 1) // 2
            own = maximum((counts - 1) * stride + span - (stop - start), 0) // 2
            distance = distance + maximum(before - own, 0)
        else:
            counts = maximum(stop - start + total - span + stride, 0) // stride
        first = start // stride
        real = steps_between(first, first + counts, count) & (stop > 0)
        if stride == 1:
            return x, padding, real
        most, needed = 2 * (stride - 1), (count - 1) * stride + span
        x = padded(x, ((before, max(needed + most - before - length, 0)),), fill_value)
        x = rotated(x, 1, expanded(distance, x), most if self.padding == "same" else stride - 1)
        return x[:, :needed], ((0, 0), *padding[1:]), real
