"""Where in an image a classifier found its evidence: class activation maps (HiResCAM)."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from netling.backends.jit import jit
from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.grad import grad
from netling.core.maths import maximum
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.images.layers import Branches
from netling.nn.layer import Layer
from netling.nn.resizing import resized
from netling.nn.transformer import TransformerBlock

_WORTH_COMPILING = 2_000_000  # weights
_FEWEST_CELLS = 10  # a side; in a small CNN, each cell of a coarser map sees most of the image


def heat_maps(layers: Sequence[Layer], images: Array, classes: Array) -> Array:
    """For each pixel, from 0 to 1, how much it raises the logit of its image's class."""
    function = partial(_evidence, list(layers))
    is_large = sum(layer.count_params() for layer in layers) > _WORTH_COMPILING
    inputs = as_tensor(images.astype(FLOAT32)), as_tensor(classes)
    maps: Array = (jit(function) if is_large else function)(*inputs).numpy()
    brightest = np.quantile(maps, 0.99, (1, 2), keepdims=True)  # one spot must not dim all others
    return np.asarray(np.minimum(maps / np.maximum(brightest, 1e-30), 1))


def _evidence(layers: list[Layer], images: Tensor, classes: Tensor) -> Tensor:
    """Each of the last feature maps times the logit's gradient, summed over the channels."""

    def enlarged(cells: Tensor) -> Tensor:
        return resized(cells[..., None], images.shape[1], images.shape[2], "bilinear", True)[..., 0]

    seen = _ForwardPass()
    logits = seen.run(layers, images, min(_FEWEST_CELLS, *images.shape[1:3]))
    is_chosen = classes[:, None] == np.arange(logits.shape[1])
    lead = (logits * (is_chosen.astype(FLOAT32) - 1 / logits.shape[1])).sum()
    total = as_tensor(0.0)
    for maps, slope in zip(seen.last_maps, grad(lead, seen.last_maps), strict=True):
        cells = (maps * slope).sum(-1)
        if len(seen.last_maps) > 1:  # a pretrained network's features are far from 0 everywhere
            cells = cells - (maps.mean((1, 2), keepdims=True) * slope).sum(-1)
        total = total + enlarged(cells * math.prod(cells.shape[1:]))  # so that any grids add up
    total = maximum(total, 0)
    if seen.last_block is None:
        return total
    # In a transformer even a patch of background knows the whole image. So the class token's
    # attention tells which patches the evidence came from.
    block, tokens = seen.last_block
    tokens = block.attention_norm(tokens)
    _, attention = block.attention(tokens[:, :1], tokens, return_attention_scores=True)
    return total * enlarged(attention[:, :, 0, 1:].mean(1).reshape(seen.last_maps[-1].shape[:3]))


class _ForwardPass:
    """Keeps the last value on each path that has a height and a width, and a block's input."""

    def __init__(self) -> None:
        self.last_maps: list[Tensor] = []
        self.last_block: tuple[TransformerBlock, Tensor] | None = None

    def run(self, layers: list[Layer], x: Tensor, least_side: int = 1) -> Tensor:
        last = None
        for layer in layers:
            if isinstance(layer, TransformerBlock):
                self.last_block = layer, x
            if isinstance(layer, Branches):
                ends = [self.run(path, x).reshape(len(x), -1) for path in layer.paths]
                x, last = concatenate(ends, 1), None
            else:
                x = layer(x)
                last = x if x.ndim == 4 and min(x.shape[1:3]) >= least_side else last
        if last is not None:
            self.last_maps.append(last)
        return x
