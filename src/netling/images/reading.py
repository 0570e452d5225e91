"""From image files of any size and kind to one array of bytes. Pillow loads on first use."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netling.backends.settings import get_threads
from netling.core.dtypes import FLOAT32, UINT8, Array
from netling.errors import InputError, needs_extra, whole_number
from netling.images import folders

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # height and width
Levels = tuple[float, float]  # the values that become black and white, in images of over 8 bits
_Path = str | os.PathLike[str]

MOST_BYTES = 8 * 2**30
MOST_PIXELS = 80_000_000  # to decode for one image; a JPEG is decoded at a fraction of its size
# Not all of Pillow's formats: EPS, for one, would start another program.
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000", "HEIF"
_SAMPLE = 200  # files that tell the usual size
_PIXELS_LOOKED_AT = 4096  # in each of them
_TINY = 4096  # bytes
_AT_A_TIME = 8  # files for a thread
_ORIENTATION = 0x0112  # the EXIF tag; values from 5 up swap width and height


class Images(NamedTuple):
    """The readable images of a folder, in order of class and name."""

    x: Array  # bytes, as (images, height, width, channels); one channel if all are grey
    y: Array  # positions in `classes`
    classes: list[str]
    files: Array
    parts: Array  # "training" for each image, unless it lies in a folder such as val or test
    notes: list[str]  # on what was left out
    levels: Levels | None = None  # if the images use a narrow range, which was stretched


def load(folder: _Path, size: int | Size | Callable[[Size, int], Size] = 64) -> Images:
    """Read a folder that holds one folder of images for each class.

    `size` is a side, a height and a width, or a function of the images' usual size and number.
    """
    entries, notes = folders.labelled(os.path.expanduser(folder))
    paths = [entry.path for entry in entries]
    size = size(usual_size(paths), len(paths)) if callable(size) else _as_size(size)
    if len(paths) * math.prod(size) * 3 > MOST_BYTES:
        raise InputError(
            f"{len(paths):,} images of {size[1]} x {size[0]} pixels take more than the limit of "
            f"{MOST_BYTES >> 30} GB. Train on some of them."
        )
    levels = used_levels([entry.path for entry in entries if entry.part == folders.TRAINING])
    if levels:
        notes.append("The images' values from {:g} to {:g} became black to white.".format(*levels))
    x, problems = read_files(paths, size, 3, levels)
    notes += note_problems(paths, problems)
    if problems:
        x = np.delete(x, list(problems), 0)
        entries = [entry for number, entry in enumerate(entries) if number not in problems]
    if all(
        (x[n : n + 256, ..., 1:] == x[n : n + 256, ..., :1]).all() for n in range(0, len(x), 256)
    ):
        x = x[..., :1].copy()
    if np.ptp(x[:: -(-len(x) // _SAMPLE)]) < 8:
        notes.append(
            "The images have next to no contrast. Colour of 16 bits is read by its upper 8 bits, "
            "so save such images in grey, or stretch their range."
        )
    files, labels, parts = zip(*entries, strict=True)
    classes = sorted(set(labels), key=folders.natural)
    y = folders.positions(labels, classes)
    names = np.array([*map(folders.shown, files)])
    return Images(x, y, classes, names, np.array(parts), notes, levels)


def read(
    paths: _Path | Sequence[_Path],
    size: int | Size = 224,
    channels: int = 3,
    levels: Levels | None = None,
) -> Array:
    """Read one file or several as bytes of shape (files, height, width, channels).

    `levels` are those that `load` found, to read more images of 16 bits in the same way.
    """
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    names = [os.path.expanduser(os.fspath(path)) for path in listed]
    if channels not in (1, 3):
        raise InputError(f"channels must be 1 for grey or 3 for colour, but is {channels!r}.")
    x, problems = read_files(names, _as_size(size), channels, levels)
    for number, reason in problems.items():
        raise InputError(f"Cannot read {folders.shown(names[number])}: {reason}.")
    return x


def _as_size(size: int | Size) -> Size:
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2:
        raise InputError(f"size must be one side, or a height and a width, but is {size!r}.")
    return whole_number("The height", sides[0]), whole_number("The width", sides[1])


def read_files(
    paths: Sequence[str], size: Size, channels: int, levels: Levels | None = None
) -> tuple[Array, dict[int, str]]:
    """The pixels as (files, height, width, channels), and why some files could not be read."""
    pixels, problems = np.zeros((len(paths), *size, channels), UINT8), {}

    def read_some(start: int) -> None:
        for number, path in enumerate(paths[start : start + _AT_A_TIME], start):
            try:
                with _opened(path) as image:
                    image.draft(None, (max(size), max(size)))
                    pixels[number] = fitted(image, size, channels, levels)
            except Exception as error:  # on a damaged file, decoders raise nearly anything
                problems[number] = _reason(path, error)

    with _quietly(), ThreadPoolExecutor(_threads_for(paths)) as pool:
        list(pool.map(read_some, range(0, len(paths), _AT_A_TIME)))
    return pixels, dict(sorted(problems.items()))


def usual_size(paths: Sequence[str]) -> Size:
    """The median height and width, upright, from the headers of some of the files."""
    sizes = []
    with _quietly():
        for path in paths[:: -(-len(paths) // _SAMPLE)]:
            with suppress(Exception), _opened(path) as image:  # reading will name it
                is_rotated = image.format != "TIFF" and "exif" in image.info
                is_rotated = is_rotated and image.getexif().get(_ORIENTATION, 1) >= 5
                sizes.append(image.size if is_rotated else image.size[::-1])
    height, width = np.median(sizes or [(1, 1)], axis=0)
    return round(height), round(width)


def used_levels(paths: Sequence[str]) -> Levels | None:
    """The range of values that most of the files use, unless it suits their depth as it is.

    Scanners and thermal cameras fill a small part of 16 bits, of which 8 bits would keep nothing.
    """
    pixels, sample = [], paths[:: -(-len(paths) // _SAMPLE) or 1]
    with _quietly():
        for path in sample:
            with suppress(Exception), _opened(path) as image:  # reading will name it
                if _is_deep(image) and image.width * image.height <= MOST_PIXELS:
                    values = np.asarray(image).ravel()
                    chosen = np.random.default_rng(0).choice(values, _PIXELS_LOOKED_AT)
                    pixels.append(chosen[np.isfinite(chosen)])
    if len(pixels) <= len(sample) / 2 or not len(values := np.concatenate(pixels)):
        return None
    # A few dead or hot pixels do not count, unless they are all there is to see.
    low, high = np.quantile(values, [0.001, 0.999], method="nearest").tolist()
    if low == high:
        low, high = values.min().item(), values.max().item()
    top = _top(values)
    is_wide = values.min() >= 0 and values.max() <= top and high - low > top / 2
    return None if is_wide or low == high else (low, high)


def _is_deep(image: Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def fitted(image: Image, size: Size, channels: int, levels: Levels | None = None) -> Array:
    """The image upright, on white, in 8 bits, and stretched to `size`. Grey has one channel."""
    from PIL import Image, ImageOps

    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    if image.getexif().get(_ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if _is_deep(image):
        image = Image.fromarray(in_bytes(np.asarray(image), levels))
    elif image.has_transparency_data:
        image = _opaque(image.convert("RGBA"))
    mode = "L" if channels == 1 or image.mode in ("1", "L") else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=2)
    return np.asarray(image).reshape(*size, -1)


def note_problems(paths: Sequence[str], problems: dict[int, str]) -> list[str]:
    """Name and count the files that were skipped. If they are all, that is an error."""
    lines = [f"{folders.shown(str(paths[index]))}: {reason}" for index, reason in problems.items()]
    if len(problems) == len(paths):
        rest = f" Nor can the {len(paths) - 1:,} other images be read." if len(paths) > 1 else ""
        raise InputError(f"Cannot read {lines[0]}.{rest}")
    count = f"{len(problems):,} of {len(paths):,} images cannot be read and are skipped:"
    return [count, *(f"  {line}" for line in lines)] if lines else []


def is_pillows(value: object) -> bool:
    return hasattr(value, "getexif")


def _threads_for(paths: Sequence[Any]) -> int:
    """A tiny file is mostly Python's work, for which threads would only get in each other's way."""
    files = [each for each in paths[:16] if not is_pillows(each) and os.path.isfile(each)]
    return get_threads() if sum(map(os.path.getsize, files)) > _TINY * len(files) else 1


def _opened(path: Any) -> Image:
    from PIL import Image

    if is_pillows(path):
        return Image.Image.copy(path)
    if not os.path.isfile(path):  # a pipe would wait for ever
        raise OSError("there is no such file")
    return Image.open(path, formats=[each for each in _FORMATS if each in Image.OPEN])


@contextmanager
def _quietly() -> Iterator[None]:
    """Pillow warns of odd metadata and of large images, which are checked here."""
    from PIL import Image

    Image.init()
    _can_read_heic()
    with warnings.catch_warnings(action="ignore"):
        yield


@cache
def _can_read_heic() -> bool:
    """Registers the plugin for it with Pillow, if that extra is installed."""
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


def _top(values: Array) -> int:
    """Whole numbers have 16 bits. Floats have no depth, so the usual ranges are tried."""
    tops = [1, 255] if values.dtype.kind == "f" else []
    return next((top for top in tops if values.max() <= top), 65535)


def in_bytes(values: Array, levels: Levels | None) -> Array:
    low, high = levels or (0, _top(values))
    if np.isnan(values).any() or not (levels or low <= values.min() <= values.max() <= high):
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, beyond 16 bits"
        )
    scaled = (values.astype(FLOAT32) - low) * (255 / (high - low))
    return np.asarray(np.rint(scaled.clip(0, 255)), UINT8)


def _opaque(image: Image) -> Image:
    """On white, as viewers show it; but a white drawing, which would vanish, on black."""
    from PIL import Image

    for shade in "white", "black":
        flat = Image.new("RGB", image.size, shade)
        flat.paste(image, mask=image)
        if flat.convert("L").point(lambda value: value < 250).getbbox():
            break
    return flat


def _reason(path: str, error: Exception) -> str:
    from PIL import Image, UnidentifiedImageError

    if isinstance(error, Image.DecompressionBombError):
        return "it has too many pixels; shrink it"
    if not isinstance(error, UnidentifiedImageError):
        return getattr(error, "strerror", None) or str(error) or type(error).__name__
    if path.lower().endswith((".heic", ".heif")) and not _can_read_heic():
        return needs_extra("HEIC needs pillow-heif", "heic").rstrip(".")
    return "it is damaged, or no image" if os.path.getsize(path) else "it is empty"
