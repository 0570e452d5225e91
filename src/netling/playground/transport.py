"""Bytes on their way between the page, which speaks JSON, and code that takes paths."""

import base64
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netling.core.dtypes import Array
from netling.errors import InputError


def to_text(content: Array | bytes) -> str:
    return base64.b64encode(content if isinstance(content, bytes) else content.tobytes()).decode()


def from_text(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise InputError("The file did not arrive whole. Choose it again.") from None


@contextmanager
def scratch_file(content: bytes = b"") -> Iterator[Path]:
    """A file that only this user can read, and only inside the block."""
    with tempfile.TemporaryDirectory(prefix="netling-") as folder:
        path = Path(folder, "file")
        path.write_bytes(content)
        yield path
