"""DINOv2 (Oquab and others, 2023): a vision transformer that learnt from photos without labels."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from netling.core import random
from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.shapes import broadcast_to, concatenate
from netling.core.tensor import Tensor
from netling.errors import InputError, ModelFileError, whole_number
from netling.images.layers import Branches
from netling.images.pretrained import Backbone, HubWeights, Stages, imagenet_scaling
from netling.images.reading import Size
from netling.nn.convolution import Conv2D
from netling.nn.layer import Layer
from netling.nn.normalization import LayerNormalization
from netling.nn.pooling import GlobalAveragePooling2D
from netling.nn.resizing import resized_by
from netling.nn.transformer import TransformerBlock
from netling.serialization.configuration import serializable
from netling.serialization.pytorch_weights import read_tensors
from netling.training.sequential import Sequential

WEIGHTS = HubWeights(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
PATCH = 14  # pixels a side
_WIDTH, _HEADS, _BLOCKS, _LEARNT_SIDE, _EPSILON = 384, 6, 12, 37, 1e-6
_TWO_THIRDS = 3 + 8  # the layers up to the end of the eighth block


def dinov2_small(weights: str | PathLike[str] | None = None, pooled: bool = True) -> Sequential:
    """A network from pixels of 0 to 255, grey or RGB and from 14 x 14, to 384 features.

    Unless `pooled`, it gives those of the class token and then of each patch of 14 x 14 pixels.
    `weights` is a safetensors file or its folder. By default, Hugging Face's are downloaded once.
    """
    path = WEIGHTS.path(weights)
    tensors = read_tensors(path)
    layers = [imagenet_scaling(), Conv2D(_WIDTH, PATCH, PATCH), PatchTokens(_LEARNT_SIDE)]
    layers += [TransformerBlock(_HEADS, epsilon=_EPSILON) for _ in range(_BLOCKS)]
    layers.append(LayerNormalization(epsilon=_EPSILON))
    with random.seeded(0):  # nothing here may shift a seeded program
        model = Sequential([*layers, ClassToken()] if pooled else layers)
        model.output_shape_for((224, 224, 3))
    try:
        arrays = _renamed(tensors)
        for name, weight in model.named_weights().items():
            weight.assign(arrays[name].reshape(weight.shape))
    except (KeyError, ValueError) as error:
        raise ModelFileError(
            f"{path} holds no DINOv2-small with the names and shapes of {WEIGHTS.repository} "
            f"({error})."
        ) from None
    return model


def _renamed(tensors: dict[str, Array]) -> dict[str, Array]:
    """Hugging Face's tensors, by the names and in the layouts of the model's weights."""
    arrays = {
        "layers.1.kernel": tensors["embeddings.patch_embeddings.projection.weight"].transpose(
            2, 3, 1, 0
        ),
        "layers.1.bias": tensors["embeddings.patch_embeddings.projection.bias"],
        "layers.2.class_token": tensors["embeddings.cls_token"]
        + tensors["embeddings.position_embeddings"][:, :1],
        "layers.2.positions": tensors["embeddings.position_embeddings"][:, 1:],
    }

    def add_norm(ours: str, theirs: str) -> None:
        arrays[f"{ours}.gamma"] = tensors[f"{theirs}.weight"]
        arrays[f"{ours}.beta"] = tensors[f"{theirs}.bias"]

    def add_dense(ours: str, theirs: str, scale: Array | int = 1) -> None:
        arrays[f"{ours}.kernel"] = tensors[f"{theirs}.weight"].T * scale
        arrays[f"{ours}.bias"] = tensors[f"{theirs}.bias"] * scale

    for number in range(_BLOCKS):
        ours, theirs = f"layers.{3 + number}", f"encoder.layer.{number}"
        # LayerScale multiplies each output by a learnt number, which fits into the layer before it.
        first, second = (tensors[f"{theirs}.layer_scale{n}.lambda1"] for n in (1, 2))
        add_norm(f"{ours}.attention_norm", f"{theirs}.norm1")
        for role in "query", "key", "value":
            add_dense(f"{ours}.attention.{role}_dense", f"{theirs}.attention.attention.{role}")
        add_dense(f"{ours}.attention.output_dense", f"{theirs}.attention.output.dense", first)
        add_norm(f"{ours}.dense_norm", f"{theirs}.norm2")
        add_dense(f"{ours}.hidden_dense", f"{theirs}.mlp.fc1")
        add_dense(f"{ours}.output_dense", f"{theirs}.mlp.fc2", second)
    add_norm(f"layers.{3 + _BLOCKS}", "layernorm")
    return arrays


@serializable
class PatchTokens(Layer):
    """From a grid of patches to a sequence: a class token, and each patch plus its position.

    The positions are learnt for a grid of `side` x `side`, and stretched to any other.
    """

    def __init__(self, side: int, **options: Any) -> None:
        super().__init__(**options)
        self.side = whole_number("side", side)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4:
            raise InputError(f"PatchTokens needs a grid of patches, but got shape {input_shape}.")
        self.class_token = self.add_weight(input_shape[-1:], "zeros")
        self.positions = self.add_weight((1, self.side, self.side, input_shape[-1]), "zeros")

    def forward(self, x: Tensor) -> Tensor:
        rows, height, width, channels = x.shape
        x = x + resized_by(self.positions, _bicubic(self.side, height), _bicubic(self.side, width))
        first = broadcast_to(self.class_token, (rows, 1, channels))
        return concatenate([first, x.reshape(rows, height * width, channels)], 1)


def _bicubic(old: int, new: int) -> Array:
    """How much each old place adds to each new one, by PyTorch's cubic with a = -0.75."""
    centres, weights = (np.arange(new) + 0.5) * old / new - 0.5, np.zeros((old, new), FLOAT32)
    for column, centre in enumerate(centres.tolist()):
        for place in range(math.floor(centre) - 1, math.floor(centre) + 3):
            distance = abs(place - centre)
            cubic = [1.25, -2.25, 0, 1] if distance <= 1 else [-0.75, 3.75, -6, 3]
            weights[min(max(place, 0), old - 1), column] += np.polyval(cubic, distance)
    return weights


@serializable
class ClassToken(Layer):
    """The first token of each sequence, which stands for the whole image."""

    def forward(self, x: Tensor) -> Tensor:
        return x[:, 0]


@serializable
class PatchGrid(Layer):
    """The tokens after the class token, laid out as the image again."""

    def __init__(self, height: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.height, self.width = whole_number("height", height), whole_number("width", width)

    def forward(self, x: Tensor) -> Tensor:
        return x[:, 1:].reshape(len(x), self.height, self.width, x.shape[-1])


def _stages(weights: Path | None, size: Size) -> Stages:
    """Its features are the class token's and the mean of the patches', as in the paper."""
    layers, grid = dinov2_small(weights, pooled=False).layers, (size[0] // PATCH, size[1] // PATCH)
    pooling = Branches([[ClassToken()], [PatchGrid(*grid), GlobalAveragePooling2D()]])
    return Stages(layers[:_TWO_THIRDS], [PatchGrid(*grid)], [*layers[_TWO_THIRDS:], pooling])


def _side(size: Size, count: int) -> int:
    """Even tiny images are enlarged so far: at 112 pixels it is no better than ResNet-18."""
    return 224 if count <= 2500 else 168


DINOV2_SMALL = Backbone(
    "dinov2-small",
    "DINOv2-small",
    WEIGHTS,
    "embeddings.cls_token",
    _stages,
    _side,
    fine_tuning_rate=1e-5,
    multiple=PATCH,
)
