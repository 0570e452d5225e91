"""A model of pictures, which takes image files and folders as well as arrays."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT32, Array
from netling.data.images import channels_last, has_channels_first, image_shape, pixel_range
from netling.data.tables.reading import ReadOptions
from netling.errors import InputError
from netling.images import folders, reading
from netling.nn.layers import Rescaling
from netling.serialization.records import from_json, require_valid
from netling.tasks.arrays import ArrayPredictor, holds_arrays
from netling.tasks.predictor import Result
from netling.tasks.target import Target
from netling.training.model import Model

_READ_TOGETHER = 2**26  # bytes of pixels


@dataclass
class _Pixels:
    top: float = 255  # the value of white
    on_black: bool = False
    files: list[int] | None = None  # the fingerprints of the files that it was trained on


class _Seen(NamedTuple):
    outputs: Array  # NaN for a file that cannot be read
    fingerprints: Array
    notes: list[str]


def describe_pixels(x: Array, from_files: bool) -> dict[str, Any] | None:
    """What a file has to be turned into, to look like these pictures. None if no file could."""
    if from_files:
        return {"top": 255, "files": _fingerprints(x)}
    pictures, top = channels_last(x[:: -(-len(x) // 1000)]), pixel_range(x)
    if top is None or pictures.shape[3] not in (1, 3):
        return None
    return {"top": top, "on_black": bool(np.quantile(_edges(pictures), 0.99) < top / 4)}


def _fingerprints(pixels: Array) -> list[int]:
    return [zlib.crc32(picture.tobytes()) for picture in pixels]


def _edges(pictures: Array) -> Array:
    """For each picture, the usual value around its edge."""
    lines = pictures[:, 0], pictures[:, -1], pictures[:, :, 0], pictures[:, :, -1]
    return np.asarray(np.median(np.concatenate(lines, 1), (1, 2)))


class ImagePredictor(ArrayPredictor):
    """Takes files, folders, Pillow's images or a list of these, and reads them as in training."""

    takes_several = True

    @staticmethod
    def suits(network: Model) -> bool:
        """Whether it is known how a model wants its pixels: from training, or by a Rescaling."""
        shape = network.input_shape or ()
        is_picture = len(shape) in (2, 3) and image_shape(shape)[2] in (1, 3)
        rescales = any(isinstance(layer, Rescaling) for layer in network.walk().values())
        is_own = "target" not in network.metadata
        return "pixels" in network.metadata or (is_picture and rescales and is_own)

    def __init__(self, network: Model, target: Target) -> None:
        super().__init__(network, target)
        self._pixels = from_json(_Pixels, network.metadata.get("pixels", {}), "pixels")
        require_valid(0 < self._pixels.top < 1e38, "pixels")

    def outputs(self, data: Any, options: ReadOptions | None = None) -> Array:
        if (sources := _sources(data)) is not None:
            return self._look(sources).outputs
        if self._pixels.files and isinstance(data, np.ndarray) and pixel_range(data) == 1:
            raise InputError(
                "This model takes pixels from 0 to 255, but these end at 1. Pass 255 * x."
            )
        return super().outputs(data)

    def predict(self, data: Any, **options: Any) -> Array:
        """One prediction for each image, in the order of `files`; None if it cannot be read."""
        return self._without_guesses(self.outputs(data, ReadOptions(**options)))

    def files(self, data: Any) -> list[str]:
        """The files that a path or a list of paths stands for, in the order of the predictions."""
        return [str(each) for each in _sources(data) or []]

    def tabulate(self, data: Any, options: ReadOptions) -> tuple[dict[str, Any], list[str]]:
        if (sources := _sources(data)) is None:
            return super().tabulate(data, options)
        outputs, _, notes = self._look(sources)
        columns = {"file": [*map(folders.shown, sources)], **self.target.columns(outputs)}
        if self.target.classes is not None:
            columns["prediction"] = self._without_guesses(outputs)
        return columns, notes

    def judge(
        self, data: Any, options: ReadOptions | None = None
    ) -> tuple[Array, Array, list[str]]:
        if not isinstance(data, str | PathLike) or holds_arrays(data):
            return super().judge(data, options)
        if self.target.classes is None:
            raise InputError("This model predicts quantities, so score it on an .npz file.")
        classes = [str(each) for each in self.target.classes]
        entries, notes = folders.labelled(os.path.expanduser(data), frozenset(classes))
        parts = {entry.part for entry in entries}
        part = next(p for p in (folders.TEST, folders.VALIDATION, folders.TRAINING) if p in parts)
        entries = [entry for entry in entries if entry.part == part]
        notes += [f"The score is on the {part} folder."] * (len(parts) > 1)
        outputs, marks, more = self._look([entry.path for entry in entries])
        is_read = ~np.isnan(outputs[:, 0])
        truth = folders.positions([entry.label for entry in entries], classes)
        if (is_unknown := is_read & (truth < 0)).any():
            more.append(
                f"{is_unknown.sum():,} images are of a class that training never saw, such as "
                f"{entries[is_unknown.argmax()].label!r}; they count as wrong."
            )
        if seen := np.isin(marks[is_read], self._pixels.files or []).sum():
            more.append(f"The model was trained on {seen:,} of these images, which flatters it.")
        return truth[is_read], outputs[is_read], notes + more

    def evaluate(self, data: Any, **options: Any) -> Result:
        result = super().evaluate(data, **options)
        return replace(result, scores=result.scores and replace(result.scores, unit="images"))

    def _without_guesses(self, outputs: Array) -> Array:
        predictions, is_unread = self.target.predictions(outputs), np.isnan(outputs[:, 0])
        if self.target.classes is None or not is_unread.any():
            return predictions
        return np.where(is_unread, np.array(None), predictions.astype(object))

    def _look(self, sources: list[Any]) -> _Seen:
        """Read and predict a part at a time, so that any number of files fits in memory."""
        shape, pixels = self.network.input_shape or (), self._pixels
        height, width, channels = image_shape(shape)
        step = max(_READ_TOGETHER // (height * width * channels), 1)
        outputs, marks, inverted = [], [], 0
        problems: dict[int, str] = {}
        for start in range(0, len(sources), step):
            x, found = reading.read_files(sources[start : start + step], (height, width), channels)
            problems |= {start + number: reason for number, reason in found.items()}
            marks += _fingerprints(x)
            if pixels.on_black:
                is_light = _edges(x) > 127  # such as digits on paper, for a model of MNIST
                x[is_light], inverted = 255 - x[is_light], inverted + int(is_light.sum())
            x = x.transpose(0, 3, 1, 2) if has_channels_first(shape) else x.reshape(-1, *shape)
            scaled = x if pixels.top == 255 else x.astype(FLOAT32) * (pixels.top / 255)
            outputs.append(super().outputs(scaled))
        notes = reading.note_problems(sources, problems)
        if inverted:
            notes.append(f"{inverted:,} images were inverted, as training's had a dark background.")
        joined = np.concatenate(outputs)
        joined[list(problems)] = np.nan
        return _Seen(joined, np.array(marks), notes)


def _sources(data: Any) -> list[Any] | None:
    """The image files, or Pillow's images, that the data stands for. None if it is arrays."""
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(e, str | PathLike) or reading.is_pillows(e) for e in given):
        return None
    if holds_arrays(data):
        return None
    sources = []
    for each in given:
        if reading.is_pillows(each):
            sources.append(each)
        elif os.path.isdir(path := os.path.expanduser(each)):
            sources += folders.images_within(path)
        elif os.path.lexists(path):
            sources.append(path)
        elif matches := folders.matching(path):
            sources += matches
        else:
            raise InputError(f"There is no file or folder {folders.shown(path)}. Check the path.")
    if not sources:
        raise InputError(f"There is no image, such as a .jpg or .png file, in {given[0]}.")
    return sources
