"""IDX, the format of MNIST: two zero bytes, a type, a count of axes, their lengths, the data."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path

import numpy as np

from netling.core.dtypes import Array
from netling.core.free_memory import require_memory
from netling.errors import InputError, TooLargeError

MOST_BYTES = 16 * 2**30
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(?:^|[-_.])(train|t10k|test)[-_.](images|labels).*(idx|ubyte)", re.IGNORECASE)
_PIECE = 2**24  # bytes read at a time, so that a false header reserves no memory


def read(path: Path) -> Array:
    """The array in an IDX file, which may be packed with gzip."""
    try:
        with path.open("rb") as raw:
            return _parse(gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)
    except TooLargeError:
        raise
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"{path} is no whole IDX file: {error}. Delete it, and download or copy it again."
        ) from None


def require_room(size: int, source: object) -> None:
    require_memory(size, str(source), "Use a part of it, or pass batches to fit().")


def _parse(file: io.BufferedIOBase) -> Array:
    head = file.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _TYPES or not 0 < head[3] <= 8:
        raise ValueError(f"it starts with {head!r}")
    dtype, shape = np.dtype(_TYPES[head[2]]), np.frombuffer(file.read(4 * head[3]), ">u4").tolist()
    size = math.prod(shape) * dtype.itemsize
    if len(shape) != head[3] or size > MOST_BYTES:
        raise ValueError(f"its header is cut short or claims more than 16 GB, as shape {shape}")
    require_room(size, f"An IDX file of shape {tuple(shape)}")
    content = bytearray()
    while piece := file.read(min(_PIECE, size + 1 - len(content))):
        content += piece
    if len(content) != size:
        found = "more" if len(content) > size else f"{len(content):,}"
        raise ValueError(f"shape {tuple(shape)} takes {size:,} bytes, but it has {found}")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def files_in(folder: Path) -> dict[tuple[bool, bool], Path]:
    """The folder's IDX files by (is for testing, holds labels)."""
    found: dict[tuple[bool, bool], Path] = {}
    for path in sorted(folder.iterdir()):
        if (match := _NAME.search(path.name)) and path.is_file() and path.name[0] != ".":
            key = match[1].lower() != "train", match[2].lower() == "labels"
            first = found.setdefault(key, path)
            if first.name[: match.start()] != path.name[: match.start()]:
                raise InputError(
                    f"{folder} mixes data sets: {first.name} and {path.name}. Give each a folder."
                )
    return found


def read_folder(folder: Path) -> tuple[Array, Array | None, Array | None, Array | None]:
    """Images and labels for training, then for testing. A lone test set comes first."""
    files = files_in(folder)
    parts = [is_test for is_test in (False, True) if (is_test, False) in files]
    if not parts:
        raise InputError(
            f"{folder} holds no IDX images. Expected train-images-idx3-ubyte and "
            "train-labels-idx1-ubyte, with t10k-* for testing, each with or without .gz."
        )

    def labels(is_test: bool) -> Array | None:
        return read(files[is_test, True]) if (is_test, True) in files else None

    x, y = read(files[parts[0], False]), labels(parts[0])
    return (x, y, read(files[True, False]), labels(True)) if len(parts) == 2 else (x, y, None, None)
