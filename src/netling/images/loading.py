"""Image files and folders as arrays."""

import math
from collections.abc import Callable, Sequence
from os import PathLike, fspath
from os.path import expanduser
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import INT32, Array
from netling.errors import InputError, whole_number
from netling.images import folders, reading
from netling.images.reading import Size

_Path = str | PathLike[str]
MOST_BYTES = 8 * 2**30


class Images(NamedTuple):
    """The readable images of a folder, in order of class and name."""

    x: Array  # bytes, as (images, height, width, channels); one channel if all are grey
    y: Array  # positions in `classes`
    classes: list[str]
    files: Array
    parts: Array  # "training" for each image, unless it lies in a folder such as val or test
    notes: list[str]  # on what was left out


def load(folder: _Path, size: int | Size | Callable[[Size, int], Size] = 64) -> Images:
    """Read a folder that holds one folder of images for each class.

    `size` is a side, a height and a width, or a function of the images' usual size and number.
    """
    entries, notes = folders.labelled(expanduser(folder))
    paths = [entry.path for entry in entries]
    size = size(reading.usual_size(paths), len(paths)) if callable(size) else _as_size(size)
    if len(paths) * math.prod(size) * 3 > MOST_BYTES:
        raise InputError(
            f"{len(paths):,} images of {size[1]} x {size[0]} pixels take more than the limit of "
            f"{MOST_BYTES >> 30} GB. Train on some of them."
        )
    x, problems = reading.read_files(paths, size, 3)
    notes += reading.note_problems(paths, problems)
    if problems:
        x = np.delete(x, list(problems), 0)
        entries = [entry for number, entry in enumerate(entries) if number not in problems]
    if all(
        (x[n : n + 256, ..., 1:] == x[n : n + 256, ..., :1]).all() for n in range(0, len(x), 256)
    ):
        x = x[..., :1].copy()
    files, labels, parts = zip(*entries, strict=True)
    classes = sorted(set(labels), key=folders.natural)
    numbers = {label: number for number, label in enumerate(classes)}
    y = np.array([numbers[label] for label in labels], INT32)
    return Images(x, y, classes, np.array([*map(folders.shown, files)]), np.array(parts), notes)


def read(paths: _Path | Sequence[_Path], size: int | Size = 224, channels: int = 3) -> Array:
    """Read one file or several as bytes of shape (files, height, width, channels)."""
    listed = [paths] if isinstance(paths, str | PathLike) else paths
    names = [expanduser(fspath(path)) for path in listed]
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 for grey or 3 for colour, but is {channels!r}.")
    x, problems = reading.read_files(names, _as_size(size), channels)
    for number, reason in problems.items():
        raise InputError(f"Cannot read {folders.shown(names[number])}: {reason}.")
    return x


def _as_size(size: int | Size) -> Size:
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2:
        raise InputError(f"size must be one side, or a height and a width, but is {size!r}.")
    return whole_number("The height", sides[0]), whole_number("The width", sides[1])
