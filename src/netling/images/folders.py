"""Finding image files, and their classes by the folders that they lie in."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import INT32, Array
from netling.errors import InputError

TRAINING, VALIDATION, TEST = "training", "validation", "test"
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
)
_SPLIT_NAMES = {
    TRAINING: re.compile(
        r"(?i)(.*[-_ ])?(train(ing)?|학습|훈련)[-_ ]?(set|data|images|용|데이터)?"
    ),
    VALIDATION: re.compile(
        r"(?i)(.*[-_ ])?(val(id|idation)?|dev|검증)[-_ ]?(set|data|images|용|데이터)?"
    ),
    TEST: re.compile(r"(?i)(.*[-_ ])?(test(ing)?|테스트|평가)[-_ ]?(set|data|images|용|데이터)?"),
}
_IGNORED = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


class ImageFile(NamedTuple):
    path: str
    label: str
    part: str


def shown(path: str) -> str:
    """A name as text. macOS stores Hangul letter by letter, and old archives hold stray bytes."""
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


def natural(name: str) -> tuple[list[str | int], str]:
    """A key that sorts 2 before 10, and alike on every system."""
    pieces = re.split("([0-9]+)", text := shown(name))
    return [int(each) if n % 2 else each.casefold() for n, each in enumerate(pieces)], text


def is_image(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def _contents(folder: str) -> tuple[list[str], list[str]]:
    """The folders and the files within, but for those that systems and editors leave there."""
    with os.scandir(folder) as entries:
        kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in _IGNORED]
    return [each.path for each in kept if each.is_dir()], [e.path for e in kept if not e.is_dir()]


def _files_within(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """All files at any depth. Links are followed, unless they lead back to a folder `above`."""
    if (real := os.path.realpath(folder)) not in above:
        folders, files = _contents(folder)
        yield from files
        for each in folders:
            yield from _files_within(each, (*above, real))


def images_within(folder: str, above: tuple[str, ...] = ()) -> list[str]:
    return sorted(filter(is_image, _files_within(folder, above)), key=natural)


def holds_images(folder: str) -> bool:
    return any(map(is_image, _files_within(folder)))


def matching(pattern: str) -> list[str]:
    """The files that `photos/*.jpg` stands for, since Windows' shells leave it as it is."""
    return sorted(filter(os.path.isfile, glob.glob(pattern)), key=natural)


def positions(labels: Sequence[str], classes: Sequence[str]) -> Array:
    """Each label's place among the classes, or -1. Letter case counts only where it has to."""
    places = {name.casefold(): number for number, name in enumerate(classes)}
    places |= {name: number for number, name in enumerate(classes)}
    return np.array([places.get(each, places.get(each.casefold(), -1)) for each in labels], INT32)


def labelled(
    folder: str, classes: frozenset[str] = frozenset()
) -> tuple[list[ImageFile], list[str]]:
    """The images of a folder of classes, or of its train, val and test folders; and notes.

    With the `classes` of a trained model, one class alone will do.
    """
    if not Path(folder).is_dir():
        raise InputError(f"Expected a folder with one folder for each class, but {folder} is none.")
    root = _unwrapped(folder, classes)
    entries, notes = [], []
    for place, part in _split_folders(root, classes).items():
        for each in _class_folders(_unwrapped(place, classes)):
            name, files = _class_name(each), images_within(each, (os.path.realpath(place),))
            entries += [ImageFile(path, name, part) for path in files]
    if not entries and _name(root) in classes:  # the folder of one class
        entries = [ImageFile(path, _name(root), TEST) for path in images_within(root)]
    used = {entry.path for entry in entries}
    unused = sorted(path for path in _files_within(root) if path not in used)
    loose, others = ([p for p in unused if is_image(p) == wanted] for wanted in (True, False))
    if not entries:
        found = f"its {len(loose):,} images lie in no such folder" if loose else "it has no images"
        raise InputError(
            f"{shown(folder)} needs one folder of images for each class, as in photos/cat/1.jpg "
            f"and photos/dog/2.png, but {found}. IDX files, such as train-images-idx3-ubyte, "
            "would do too."
        )
    for paths, what in (loose, "images in no folder of a class"), (others, "other files"):
        notes += [f"Left out: {what} ({len(paths):,}), such as {shown(one)}." for one in paths[:1]]
    return entries, notes


def _name(path: str) -> str:
    return shown(os.path.basename(os.path.abspath(path)))


def _class_name(folder: str) -> str:
    """A name is too short to tell its encoding: the bytes of 개 are Chinese text too."""
    try:
        os.fsencode(os.path.basename(folder)).decode()
    except UnicodeDecodeError:
        raise InputError(
            f"The name of the folder {shown(folder)} is not UTF-8, so it cannot name a class. That "
            "happens when a zip file from Windows is unpacked on another system. If the names are "
            "Korean, unpack it again with `unzip -O cp949 FILE.zip`. Or rename the folders."
        ) from None
    return _name(folder)


def _split_folders(root: str, classes: frozenset[str]) -> dict[str, str]:
    """The split folders. A "train" without a "val" or "test" beside it is a class of vehicles."""
    named = {
        folder: part
        for folder in _class_folders(root)
        for part, pattern in _SPLIT_NAMES.items()
        if pattern.fullmatch(_name(folder)) and _name(folder) not in classes
    }
    parts = {folder: part for folder, part in named.items() if _class_folders(folder)}
    can_train = TRAINING in parts.values() and len(named) > 1
    return parts if can_train or (classes and parts) else {root: TRAINING}


def _class_folders(folder: str) -> list[str]:
    return sorted(filter(holds_images, _contents(folder)[0]), key=natural)


def _unwrapped(folder: str, classes: frozenset[str]) -> str:
    """Unpacking an archive often leaves one folder around everything."""
    while len(inner := _class_folders(folder)) == 1 and _name(inner[0]) not in classes:
        is_way_back = Path(folder).resolve().is_relative_to(Path(inner[0]).resolve())
        if is_way_back or not _class_folders(inner[0]):
            break
        folder = inner[0]
    return folder
