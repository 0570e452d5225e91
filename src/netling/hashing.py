"""Telling whether data is what it was before."""

import hashlib
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from netling.core.dtypes import Array

_PIECE = 2**24  # bytes that are copied at a time, of an array that is not contiguous


def fingerprint(*parts: str | bytes | Array) -> str:
    """The SHA-256 of the parts' bytes, in hexadecimal. Add shapes and types where they matter."""
    digest = hashlib.sha256()
    for piece in _pieces(parts):
        digest.update(piece)
    return digest.hexdigest()


def file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(*parts: str | bytes | Array) -> int:
    """Their CRC-32, which is quicker and shorter, for where a rare collision does no harm."""
    value = 0
    for piece in _pieces(parts):
        value = zlib.crc32(piece, value)
    return value


def _pieces(parts: tuple[str | bytes | Array, ...]) -> Iterator[bytes | memoryview]:
    for part in parts:
        if isinstance(part, str | bytes):
            yield part.encode() if isinstance(part, str) else part
            continue
        rows = np.atleast_1d(part)
        step = max(_PIECE // max(rows[:1].nbytes, 1), 1)
        for start in range(0, len(rows), step):
            yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data
