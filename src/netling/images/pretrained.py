"""What pretrained networks share, and what transfer learning needs to know of each."""

import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netling.datasets import downloads
from netling.errors import ModelFileError
from netling.images.reading import Size
from netling.nn.layer import Layer
from netling.nn.layers import Rescaling

_FILE = "model.safetensors"
# The mean and standard deviation of ImageNet's red, green and blue, in bytes.
_MEAN, _STD = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class HubWeights(NamedTuple):
    """A model on Hugging Face, at a fixed revision. `checksum` is its file's SHA-256."""

    repository: str
    revision: str
    checksum: str

    def path(self, given: str | PathLike[str] | None = None) -> Path:
        """The `given` file, or the one in that folder. By default it is downloaded, once."""
        if given is None:
            return downloads.fetch_weights(self.repository, self.revision, _FILE, self.checksum)
        return weights_file(given)


class Stages(NamedTuple):
    """A network in parts. `early` takes pixels, and each of the others takes what it gives."""

    early: list[Layer]
    as_maps: list[Layer]  # to shape (rows, height, width, channels)
    late: list[Layer]  # to one row of features


class Backbone(NamedTuple):
    """A pretrained network. A file holds it if it has the tensor `marker`."""

    name: str
    title: str
    weights: HubWeights
    marker: str
    stages: Callable[[Path | None, Size], Stages]  # from a file of weights, for images of a size
    side: Callable[[Size, int], int]  # how large it should see so many images of a size
    fine_tuning_rate: float
    multiple: int = 1  # of which its images' sides must be

    def size_for(self, size: Size, count: int) -> Size:
        """The shape is kept within limits, and a size that is nearly right is kept too."""
        side = self.side(size, count)
        zoom = side / math.sqrt(size[0] * size[1])
        zoom, step = zoom if abs(zoom - 1) > 0.2 else 1, self.multiple
        height, width = (max(round(min(zoom * n, 4 * side) / step), 1) * step for n in size)
        return height, width


def weights_file(given: str | PathLike[str]) -> Path:
    path = Path(given).expanduser()
    if not path.is_dir():
        return path
    found = [path / _FILE] if (path / _FILE).is_file() else sorted(path.glob("[!.]*.safetensors"))
    if len(found) != 1:
        raise ModelFileError(
            f"Expected {_FILE} in {path}, but it has {len(found)} such files. Name the file "
            "itself. Files of torch.save can hold code and are not read."
        )
    return found[0]


def imagenet_scaling() -> Rescaling:
    """From grey or RGB pixels of 0 to 255 to three standardized channels."""
    return Rescaling(1 / _STD, -_MEAN / _STD)
