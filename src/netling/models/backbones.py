"""The pretrained networks, and which of them the option `pretrained` stands for."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

from netling.errors import InputError
from netling.images.dinov2 import DINOV2_SMALL
from netling.images.pretrained import Backbone, weights_file
from netling.images.resnet import RESNET18
from netling.messages import Message
from netling.serialization.pytorch_weights import tensor_names

BACKBONES = DINOV2_SMALL, RESNET18
_MOST_FOR_DINOV2 = 5000  # images; it is the more accurate, but takes up to ten times as long


class Pretrained(NamedTuple):
    """Without a `backbone` the number of images decides, and without `weights` they are fetched."""

    backbone: Backbone | None
    weights: Path | None = None

    @classmethod
    def named(cls, option: bool | str | PathLike[str]) -> Self:
        if option is True:
            return cls(None)
        name, path = _plain(str(option)), Path(str(option)).expanduser()
        known: dict[str, Backbone | None] = {"auto": None, "dinov2": DINOV2_SMALL}
        for each in BACKBONES:
            known |= dict.fromkeys(map(_plain, (each.name, each.weights.repository)), each)
        if name in known and not (path.is_file() or any(path.glob("*.safetensors"))):
            return cls(known[name])
        if path.exists():
            tensors = tensor_names(path := weights_file(path))
            for each in BACKBONES:
                if any(tensor.endswith(each.marker) for tensor in tensors):
                    return cls(each, path)
        problem = "`pretrained` takes {names}, or a folder with its weights, but got {given!r}."
        names = " or ".join(each.name for each in BACKBONES)
        raise InputError(Message(problem, names=names, given=str(option)))

    def backbone_for(self, count: int) -> Backbone:
        return self.backbone or (DINOV2_SMALL if count <= _MOST_FOR_DINOV2 else RESNET18)


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")
