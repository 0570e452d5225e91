"""The parts of a page. Each is drawn by the macro of its name, and all their text stays text."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import UINT8, Array
from netling.data.images import are_images, channels_last
from netling.diagnosis import Finding

_LARGEST_PICTURE = 192  # pixels a side


class Block:
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()


@dataclass
class Text(Block):
    text: str


@dataclass
class Code(Block):
    text: str


class Tile(NamedTuple):
    label: str
    value: str
    note: str = ""


@dataclass
class Tiles(Block):
    """A row of key figures."""

    tiles: Sequence[Tile]


@dataclass
class Advice(Block):
    findings: Sequence[Finding]


@dataclass
class TextTable(Block):
    """Columns are aligned to the right, but for those in `left`. Rows in `marked` stand out."""

    header: Sequence[object]
    rows: Sequence[Sequence[object]]
    left: Sequence[int] = (0,)
    marked: Sequence[int] = ()
    title: str = ""


@dataclass
class Bars(Block):
    """Each bar is a label, a length, and the text that stands beside it."""

    bars: Sequence[tuple[object, float, str]]
    title: str = ""

    def percent(self, length: float) -> float:
        longest = max(each[1] for each in self.bars)
        return round(100 * length / longest, 1) if length > 0 else 0


@dataclass
class Matrix(Block):
    """A confusion matrix: a row for each true class, and a column for each guess."""

    labels: Sequence[object]
    counts: Sequence[Sequence[int]]
    title: str = ""


@dataclass
class Pictures(Block):
    """Images, each with lines of caption."""

    images: Array
    captions: Sequence[Sequence[str]]

    def sources(self) -> list[str]:
        from PIL import Image

        images = channels_last(np.asarray(self.images))
        if images.dtype != UINT8 or images.max() < 128:
            low, high = float(images.min()), float(images.max())
            images = ((images - low) * (255 / (high - low or 1))).round().astype(UINT8)
        sources = []
        for image in images:
            picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
            picture.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
            picture.save(file := io.BytesIO(), "PNG")
            sources.append(_embedded(file.getvalue(), "png"))
        return sources


@dataclass
class Illustration(Block):
    """A finished picture at its own size. `format` is "png" or "gif"."""

    content: bytes
    format: str
    caption: str

    def source(self) -> str:
        return _embedded(self.content, self.format)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def are_pictures(x: Array) -> bool:
    """Standardized images count too. Without channels they must be square, unlike sequences."""
    may_be_standardized = x.ndim == 4 or (x.ndim == 3 and x.shape[1] == x.shape[2])
    return are_images(x - x.min() if may_be_standardized else x)
