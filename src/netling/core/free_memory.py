"""Refusing what cannot fit in memory.

Linux and macOS grant almost any allocation, and kill the process once it uses too much. So large
ones are compared with the free memory first.
"""

import math
import os
import re
from pathlib import Path

from netling.core.dtypes import Shape
from netling.errors import TooLargeError

MOST_ROW_VALUES = 2**26  # in one example, as it enters or leaves any layer
_ALWAYS_FITS = 2**26  # bytes; less is not worth reading files for
_MACHINE = Path("/proc/meminfo")
_CONTAINER = Path("/sys/fs/cgroup")


def require_memory(size: int, what: str, advice: str) -> None:
    """Raise unless `size` more bytes fit. `what` starts the message, and `advice` ends it."""
    if size > _ALWAYS_FITS and size > (free := free_bytes()):
        raise TooLargeError(
            f"{what} needs about {min(size, 10**30) / 1e9:,.1f} GB of memory, but "
            f"{free / 1e9:,.1f} GB is free. {advice}"
        )


def check_row(shape: Shape, owner: object) -> None:
    if math.prod(shape) > MOST_ROW_VALUES:
        raise TooLargeError(
            f"{type(owner).__name__} has rows of shape {shape}, but the limit is "
            f"{MOST_ROW_VALUES:,} values in a row. Use smaller inputs or narrower layers."
        )


def free_bytes() -> float:
    """What the machine and the container have left. Caches count as free, since they give way."""
    return max(min(_free_in_machine(), _free_in_container()), 0)


def _free_in_machine() -> float:
    if not hasattr(os, "sysconf"):  # Windows refuses an allocation that it cannot honour
        return math.inf
    if kilobytes := _entries(_MACHINE, "MemAvailable:|SwapFree:"):
        return 1024 * sum(kilobytes)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _free_in_container() -> float:
    limit = min(_entries(_CONTAINER / "memory.max", ""), default=math.inf)
    return limit - sum(_entries(_CONTAINER / "memory.stat", "anon "))


def _entries(path: Path, label: str) -> list[int]:
    """The numbers that follow a label at the start of a line; none if there is no such file."""
    try:
        return [*map(int, re.findall(rf"^(?:{label}) *(\d+)", path.read_text(), re.MULTILINE))]
    except OSError:
        return []
