"""Finding the files that traced code reads, so that a guard can watch them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

READING = "open", "load", "read_", "imread", "fromfile", "genfromtxt"  # how such names begin
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def files_read() -> Iterator[set[str]]:
    """Collects the paths that this thread opens for reading inside a `with` block."""
    _listen()
    paths: set[str] = set()
    token = _opened.set(paths)
    try:
        yield paths
    finally:
        _opened.reset(token)


@cache  # Python cannot remove a hook, so there is one, and only in a process that needs it
def _listen() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (paths := _opened.get()) is not None:
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
            paths.add(os.fsdecode(path))


def contents_of(path: str) -> bytes | None:
    """A file's time would be quicker to compare, but is too coarse to show each change."""
    return Path(path).read_bytes() if os.path.isfile(path) else None
