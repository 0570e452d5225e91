"""ResNet-18 (He, Zhang, Ren and Sun, 2015) in netling's layers, with weights from ImageNet."""

from os import PathLike
from pathlib import Path

import numpy as np

from netling.core import random
from netling.datasets import downloads
from netling.errors import InputError, ModelFileError
from netling.nn.convolution import Conv2D
from netling.nn.layer import Layer
from netling.nn.layers import Activation, Dense, Rescaling, Residual
from netling.nn.normalization import BatchNormalization
from netling.nn.pooling import GlobalAveragePooling2D, MaxPool2D
from netling.training.sequential import Sequential

_REPOSITORY, _FILE = "timm/resnet18.a1_in1k", "model.safetensors"
_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
_CHECKSUM = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
# The mean and standard deviation of ImageNet's red, green and blue, in bytes.
_MEAN, _STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def resnet18(weights: str | PathLike[str] | None = None, include_top: bool = True) -> Sequential:
    """A network from pixels of 0 to 255, grey or RGB and of any size, to ImageNet's 1,000 logits.

    Without `include_top` it ends with 512 features. `weights` is a safetensors file or its folder,
    with the names that timm and torchvision use. By default, timm's are downloaded once.
    """
    path = downloaded() if weights is None else _find(weights)
    layers: list[Layer] = [Rescaling(1 / _STD, -_MEAN / _STD), *_normalized(64, 7, 2)]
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


def downloaded() -> Path:
    """The file with timm's weights, which is fetched on first use."""
    return downloads.fetch_weights(_REPOSITORY, _REVISION, _FILE, _CHECKSUM)


def _find(weights: str | PathLike[str]) -> Path:
    path = Path(weights).expanduser()
    if not path.is_dir():
        return path
    found = [path / _FILE] if (path / _FILE).is_file() else sorted(path.glob("[!.]*.safetensors"))
    if len(found) != 1:
        raise ModelFileError(
            f"Expected {_FILE} of {_REPOSITORY} in {path}, but it has {len(found)} such files. "
            "Name the file itself. Files of torch.save can hold code and are not read."
        )
    return found[0]
