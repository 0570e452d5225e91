"""Layers without weights that rearrange, repeat, pad, crop or encode each example."""

from collections.abc import Sequence
from typing import Any

from netling.core.convolution import Padding
from netling.core.creation import arange, as_shape
from netling.core.dtypes import FLOAT32
from netling.core.free_memory import MOST_ROW_VALUES
from netling.core.indexing import as_indices
from netling.core.shapes import broadcast_to
from netling.core.tensor import Tensor
from netling.errors import InputError, one_of, whole_number
from netling.nn import masking
from netling.nn.layer import Layer
from netling.nn.mask import extent
from netling.nn.mask_steps import refuse_gaps
from netling.nn.windows import Sizes, Spatial, padded, steps_between

Margins = Sizes | Sequence[Sizes]


class Permute(Layer):
    """Puts each example's axes, which count from 1, in the order `dims`."""

    _only_computes = True

    def __init__(self, dims: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.dims = as_shape(dims)
        if sorted(self.dims) != list(range(1, len(self.dims) + 1)):
            raise InputError(f"Permute needs each axis from 1 on once, as in (2, 1), not {dims}.")

    def forward(self, x: Tensor) -> Tensor:
        return x.transpose((0, *self.dims))


class RepeatVector(Layer):
    """Makes each row a sequence of `n` equal steps."""

    _only_computes = True

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(**options)
        self.n = whole_number("RepeatVector's n", n)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2:
            raise InputError(f"RepeatVector needs shape (rows, values), but got {x.shape}.")
        return broadcast_to(x[:, None], (len(x), self.n, x.shape[1]))


def _margins(layer: Spatial, name: str, value: Margins) -> Padding:
    """(before, after) for each axis, from one number, one for each axis, or such pairs."""
    axes: Any = value if isinstance(value, list | tuple) else [value] * layer.rank
    if layer.rank == 1 and len(axes) == 2:
        axes = [axes]
    pairs = [each if isinstance(each, list | tuple) else (each, each) for each in axes]
    if [len(pair) for pair in pairs] != [2] * layer.rank:
        raise InputError(
            f"{type(layer).__name__}'s {name} must be one number, or (before, after) for each of "
            f"{layer.rank} axes, but is {value!r}."
        )
    before, after = (layer.sizes(name, side, 0) for side in zip(*pairs, strict=True))
    return tuple(zip(before, after, strict=True))


class ZeroPadding2D(Spatial):
    """Surrounds an image with zeros: as many on all sides, or ((top, bottom), (left, right))."""

    _only_computes = True

    def __init__(self, padding: Margins = 1, **options: Any) -> None:
        super().__init__(**options)
        self.padding = _margins(self, "padding", padding)

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        refuse_gaps(x, 1)
        x, mask = masking.split(x)
        x = padded(masking.filled(x, mask), self.padding, 0)
        if mask is not None:  # the zeros are real steps, next to each row's own
            start, stop = extent(mask, 1)
            mask = steps_between(start, stop + sum(self.padding[0]), x.shape[1]) & (stop > 0)
        return masking.with_mask(x, mask)


class ZeroPadding1D(ZeroPadding2D):
    """Puts zeros around a sequence: as many at both ends, or (before, after)."""

    rank = 1


class Cropping2D(Spatial):
    """Cuts pixels off an image: as many on all sides, or ((top, bottom), (left, right))."""

    _only_computes = True

    def __init__(self, cropping: Margins, **options: Any) -> None:
        super().__init__(**options)
        self.cropping = _margins(self, "cropping", cropping)

    def forward(self, x: Tensor) -> Tensor:
        self.check_axes(x.shape)
        if any(sum(pair) >= x.shape[axis] for axis, pair in enumerate(self.cropping, 1)):
            raise InputError(f"Cropping {self.cropping} leaves nothing of shape {x.shape[1:]}.")
        return x[(slice(None), *(slice(before, -after or None) for before, after in self.cropping))]


class Cropping1D(Cropping2D):
    """Cuts steps off a sequence: as many at both ends, or (before, after)."""

    rank = 1


class TokenEncoding(Layer):
    """Turns tokens, numbered from 0, into vectors of length `num_tokens`.

    "one_hot" gives a vector for each token. "multi_hot" says which occur along the last axis, and
    "count" how often.
    """

    def __init__(self, num_tokens: int, output_mode: str = "multi_hot", **options: Any) -> None:
        super().__init__(**options)
        self.num_tokens = whole_number("num_tokens", num_tokens, 1, MOST_ROW_VALUES)
        self.output_mode = one_of("output_mode", output_mode, ["one_hot", "multi_hot", "count"])

    def forward(self, x: Tensor) -> Tensor:
        message = (
            f"Token {{}} is out of range for a TokenEncoding of {self.num_tokens} tokens. "
            f"Number them from 0 to {self.num_tokens - 1}, or raise num_tokens."
        )
        tokens = as_indices(x, self.num_tokens, "TokenEncoding's tokens", message)
        one_hot = (tokens[..., None] == arange(self.num_tokens)).astype(FLOAT32)
        if self.output_mode == "one_hot":
            return one_hot.squeeze(-2) if x.ndim > 1 and x.shape[-1] == 1 else one_hot
        return one_hot.sum(-2) if self.output_mode == "count" else one_hot.max(-2)
