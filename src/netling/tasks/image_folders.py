"""Training on a folder of images: choose a size, read, and keep copies out of the score."""

import math
from dataclasses import replace
from functools import partial
from os import PathLike

import numpy as np

from netling.core.dtypes import Array
from netling.errors import InputError
from netling.images import Images, folders, load, similarity
from netling.images.reading import Size
from netling.tasks.array_training import Part, hold_out, learn
from netling.tasks.networks import transfer
from netling.tasks.predictor import Result
from netling.tasks.settings import REGRESSION, Settings
from netling.tasks.target import Target, check_classes

_SIDES = {"cnn": 64, "mlp": 32}
_FEWEST_IMAGES = 5


def train_folder(folder: str | PathLike[str], settings: Settings) -> Result:
    if settings.task == REGRESSION:
        raise InputError("A folder of images gives classes. For quantities, use an .npz file.")
    settings = replace(settings, model=settings.model or "cnn")
    if settings.pretrained:
        transfer.weights_of(settings)  # before reading, which takes a while
    images = load(folder, partial(_size_for, settings))
    trained = np.unique(images.y[images.parts == folders.TRAINING])
    if (count := np.count_nonzero(images.parts == folders.TRAINING)) < _FEWEST_IMAGES:
        raise InputError(f"{folder} has {count} images to train on, but needs {_FEWEST_IMAGES}.")
    target = Target(["class"], [images.classes[number] for number in trained])
    check_classes(folders.shown(str(folder)), target.classes or [])
    truth = folders.positions(images.classes, target.classes or [])[images.y]
    every = Part(images.x, truth)
    kept, watched, held, notes = _split(images, every, target, settings)
    test, validation = (every.take(rows) if len(rows) else None for rows in (held, watched))
    result = learn(every.take(kept), test, target, settings, validation, from_files=True)
    if result.held_out and result.scores and not settings.rehearsal:
        result.held_out = result.held_out._replace(names=images.files[held].tolist())
        result.scores.unit = "images"
    _, height, width, channels = images.x.shape
    read = (
        f"Read {len(images.x):,} images of {len(trained):,} classes at {width} x {height} pixels, "
        f"in {'grey' if channels == 1 else 'colour'}."
    )
    if unknown := np.count_nonzero(truth[held] < 0):
        notes.append(f"{unknown:,} held-out images are of other classes; they count as wrong.")
    result.notes = [read, *images.notes, *result.notes, *notes]
    return result


def _size_for(settings: Settings, usual: Size, count: int) -> Size:
    """The images' usual shape, with at most the area that the network is made for."""
    side = transfer.side_for(usual, count) if settings.pretrained else _SIDES[str(settings.model)]
    zoom = min(side / math.sqrt(usual[0] * usual[1]), 1)
    height, width = (min(max(round(length * zoom), 8), 4 * side) for length in usual)
    return height, width


def _split(
    images: Images, every: Part, target: Target, settings: Settings
) -> tuple[Array, Array, Array, list[str]]:
    """The images to train on, to draw the validation curve with, and to score on; and notes."""
    kept, watched, held = (
        np.flatnonzero(images.parts == part)
        for part in (folders.TRAINING, folders.VALIDATION, folders.TEST)
    )
    notes = []
    if len(kept) < len(images.x):
        name = folders.TEST if len(held) else folders.VALIDATION
        watched, held = (watched, held) if len(held) else (held, watched)
        groups = similarity.copy_groups(images.x, images.y)
        is_copy = np.isin(groups[kept], groups[held])
        copies = [
            f"{is_copy.sum():,} training images, such as {file}, are in the {name} folder too"
            for file in images.files[kept[is_copy][:1]]
        ]
        if np.isin(every.truth[kept], every.truth[kept[~is_copy]]).all():
            notes = [f"The score is on the {name} folder."]
            return (
                kept[~is_copy],
                watched,
                held,
                notes + [f"{c}, and are left out." for c in copies],
            )
        notes = [f"{copies[0]}. A class has no others, so that folder is not used."]
    if settings.test_share == 0:
        return kept, kept[:0], kept[:0], notes
    inner, outer, more = hold_out(every.take(kept) if notes else every, target, settings)
    return kept[inner], kept[:0], kept[outer], notes + more
