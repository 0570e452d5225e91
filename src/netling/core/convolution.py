"""Convolution over any number of axes. Both of its gradients are convolutions too."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netling.core.creation import of_one_type, zeros
from netling.core.dtypes import FLOAT32, Array, DType, Shape
from netling.core.graph import Primitive
from netling.core.shapes import reshape, stack, take_ranges, transpose
from netling.core.tensor import Operand, Tensor, apply

Padding = tuple[tuple[int, int], ...]  # how many zeros go before and after each axis


def effective_size(taps: int, dilation: int) -> int:
    """How many positions a window spans, with the gaps that dilation leaves between its taps."""
    return (taps - 1) * dilation + 1


def _describe(
    x: Any, kernel: Any, strides: Shape, dilations: Shape, padding: Padding
) -> tuple[Shape, DType]:
    axes = zip(x.shape[1:], kernel.shape, strides, dilations, padding, strict=False)
    lengths = [
        (n + sum(pad) - effective_size(taps, d)) // stride + 1 for n, taps, stride, d, pad in axes
    ]
    return (x.shape[0], *lengths, kernel.shape[-1]), x.dtype


def _evaluate(x: Array, kernel: Array, strides: Shape, dilations: Shape, padding: Padding) -> Any:
    count = len(strides)
    spans = tuple(map(effective_size, kernel.shape, dilations))
    padded = np.pad(x, [(0, 0), *padding, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, range(1, count + 1))  # type: ignore[call-overload]
    windows = windows[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))]
    return np.tensordot(np.moveaxis(windows, count + 1, -1), kernel, count + 1)


def _input_gradient(
    g: Tensor, y: Tensor, x: Tensor, kernel: Tensor, padding: Padding, **steps: Shape
) -> Tensor:
    before = [pad[0] for pad in padding]
    return convolve_transposed(g, kernel, before=before, lengths=x.shape[1:-1], **steps)


def _kernel_gradient(
    g: Tensor, y: Tensor, x: Tensor, kernel: Tensor, padding: Padding, **steps: Shape
) -> Tensor:
    """Convolve the input with the gradient, with the batch and channel axes swapped."""
    inner, last = range(1, x.ndim - 1), x.ndim - 1
    x, g = transpose(x, (last, *inner, 0)), transpose(g, (*inner, 0, last))
    before = [pad[0] for pad in padding]
    sums = _convolve_to_size(x, g, steps["dilations"], steps["strides"], before, kernel.shape[:-2])
    return transpose(sums, (*inner, 0, last))


_CONVOLVE = Primitive("convolve", _describe, _evaluate, (_input_gradient, _kernel_gradient))


def convolve(
    x: Operand, kernel: Operand, strides: Shape, dilations: Shape, padding: Padding
) -> Tensor:
    """Slide a kernel of shape (*window, channels, filters) over `x`, (rows, *lengths, channels)."""
    operands = of_one_type((x, kernel), FLOAT32)
    return apply(_CONVOLVE, *operands, strides=strides, dilations=dilations, padding=padding)


def _convolve_to_size(
    x: Tensor,
    kernel: Tensor,
    strides: Shape,
    dilations: Shape,
    before: Sequence[int],
    lengths: Shape,
) -> Tensor:
    """A convolution with `lengths` outputs, whose first window starts `before` the input does."""
    kept, padding = [], []
    for axis, count in enumerate(lengths):
        span = effective_size(kernel.shape[axis], dilations[axis])
        end = (count - 1) * strides[axis] + span - before[axis]
        kept.append(range(max(-before[axis], 0), min(end, x.shape[axis + 1])))
        padding.append((max(before[axis], 0), max(end - x.shape[axis + 1], 0)))
    if not all(kept) or not kernel.size:
        return zeros((len(x), *lengths, kernel.shape[-1]), x.dtype)
    x = take_ranges(x, (range(len(x)), *kept, range(x.shape[-1])))
    return convolve(x, kernel, strides, dilations, tuple(padding))


def convolve_transposed(
    x: Tensor,
    kernel: Tensor,
    strides: Shape,
    dilations: Shape,
    before: Sequence[int],
    lengths: Shape,
) -> Tensor:
    """Spread each position of `x` over the window that `convolve` would have gathered it from.

    Positions that lie a stride apart meet the same few taps of the kernel, so each such phase is
    a plain convolution with those taps reversed, and nothing is spent on zeros in between.
    """
    count = len(strides)
    kernel = transpose(kernel, (*range(count), count + 1, count))
    short = tuple(-(-length // stride) for length, stride in zip(lengths, strides, strict=True))
    gaps = tuple(d // math.gcd(d, stride) for d, stride in zip(dilations, strides, strict=True))
    phases = []
    for phase in itertools.product(*map(range, strides)):
        taps, starts = [], []
        axes = zip(phase, before, strides, dilations, kernel.shape, strict=False)
        for offset, pad, stride, d, size in axes:
            met = [tap for tap in range(size) if (offset + pad - tap * d) % stride == 0] or [-1]
            taps.append(range(met[-1], -1, -stride // math.gcd(d, stride)))
            starts.append((met[-1] * d - offset - pad) // stride)
        part = take_ranges(kernel, (*taps, *map(range, kernel.shape[count:])))
        phases.append(_convolve_to_size(x, part, (1,) * count, gaps, starts, short))
    for axis in reversed(range(count)):
        groups = (phases[at : at + strides[axis]] for at in range(0, len(phases), strides[axis]))
        phases = [_interleaved(group, axis + 1) for group in groups]
    return take_ranges(phases[0], tuple(map(range, (len(x), *lengths, kernel.shape[-1]))))


def _interleaved(parts: list[Tensor], axis: int) -> Tensor:
    shape = list(parts[0].shape)
    shape[axis] *= len(parts)
    return reshape(stack(parts, axis + 1), shape) if len(parts) > 1 else parts[0]
