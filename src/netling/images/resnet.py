"""ResNet-18 (He, Zhang, Ren and Sun, 2015) in netling's layers, with weights from ImageNet."""

import math
from os import PathLike
from pathlib import Path

from netling.core import random
from netling.errors import InputError, ModelFileError
from netling.images.pretrained import Backbone, HubWeights, Stages, imagenet_scaling
from netling.images.reading import Size
from netling.nn.convolution import Conv2D
from netling.nn.layer import Layer
from netling.nn.layers import Activation, Dense, Residual
from netling.nn.normalization import BatchNormalization
from netling.nn.pooling import GlobalAveragePooling2D, MaxPool2D
from netling.training.sequential import Sequential

WEIGHTS = HubWeights(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
_HALFWAY = 9  # the layers up to the end of the second stage


def resnet18(weights: str | PathLike[str] | None = None, include_top: bool = True) -> Sequential:
    """A network from pixels of 0 to 255, grey or RGB and of any size, to ImageNet's 1,000 logits.

    Without `include_top` it ends with 512 features. `weights` is a safetensors file or its folder,
    with the names that timm and torchvision use. By default, timm's are downloaded once.
    """
    path = WEIGHTS.path(weights)
    layers: list[Layer] = [imagenet_scaling(), *_normalized(64, 7, 2)]
    layers += [Activation("relu"), MaxPool2D(3, strides=2, padding=1)]
    names = {"conv1": "layers.1", "bn1": "layers.2"}
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        for number in 0, 1:
            stride = 2 if stage > 1 and not number else 1
            parts = {"conv1": "body.0", "bn1": "body.1", "conv2": "body.3", "bn2": "body.4"}
            if stride > 1:
                parts |= {"downsample.0": "shortcut.0", "downsample.1": "shortcut.1"}
            for theirs, ours in parts.items():
                names[f"layer{stage}.{number}.{theirs}"] = f"layers.{len(layers)}.{ours}"
            layers.append(_block(filters, stride))
    layers.append(GlobalAveragePooling2D())
    if include_top:
        names["fc"] = f"layers.{len(layers)}"
        layers.append(Dense(1000, kernel_initializer="zeros"))
    with random.seeded(0):  # nothing here may shift a seeded program
        model = Sequential(layers)
        model.output_shape_for((224, 224, 3))
    problem = f"{path} holds no ResNet-18 with the names of timm and torchvision, such as conv1"
    try:
        report = model.load_pytorch_weights(path, names, strict=False)
    except ModelFileError:
        raise
    except InputError:
        raise ModelFileError(f"{problem}, layer4.1.bn2 and fc.") from None
    report.loaded, report.unexpected = [], [n for n in report.unexpected if n[:3] != "fc."]
    if not report.fits:
        raise ModelFileError(f"{problem}. {str(report)[:300]}")
    return model


def _normalized(filters: int, size: int, stride: int) -> list[Layer]:
    convolution = Conv2D(
        filters, size, stride, padding=size // 2, use_bias=False, kernel_initializer="zeros"
    )
    return [convolution, BatchNormalization()]


def _block(filters: int, stride: int) -> Residual:
    body = [*_normalized(filters, 3, stride), Activation("relu"), *_normalized(filters, 3, 1)]
    return Residual(body, _normalized(filters, 1, stride) if stride > 1 else None, "relu")


def _stages(weights: Path | None, size: Size) -> Stages:
    layers = resnet18(weights, include_top=False).layers
    return Stages(layers[:_HALFWAY], [], layers[_HALFWAY:])


def _side(size: Size, count: int) -> int:
    """ImageNet's 224 pixels; fewer if the images are tiny, or so many that it would take long."""
    wanted = min(4 * math.sqrt(size[0] * size[1]), 224 * (1000 / count) ** 0.25, 224)
    return max(round(wanted / 32), 2) * 32


RESNET18 = Backbone(
    "resnet18", "ResNet-18", WEIGHTS, "conv1.weight", _stages, _side, fine_tuning_rate=5e-5
)
