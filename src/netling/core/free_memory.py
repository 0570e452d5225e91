"""Refusing what cannot fit in memory.

Linux and macOS grant almost any allocation, and kill the process once it uses too much. So large
ones are compared with the free memory first.
"""

import math
import warnings
from pathlib import Path

from netling.core.dtypes import Shape
from netling.errors import TooLargeError

MOST_ROW_VALUES = 2**26  # in one example, as it enters or leaves any layer
_ALWAYS_FITS = 2**26  # bytes; less is not worth asking the system about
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
    import psutil  # on first use, since most programs never allocate so much

    with warnings.catch_warnings(action="ignore"):  # of statistics that some sandboxes lack
        memory = psutil.virtual_memory()
        try:
            swap = psutil.swap_memory()
        except RuntimeError:  # Windows, if its performance counters are disabled
            return float(memory.total)
    if psutil.LINUX:
        return float(memory.available + swap.free)
    return float(memory.total + swap.total)  # macOS and Windows make room by growing their swap


def _free_in_container() -> float:
    """psutil does not know of a container's limit (cgroup v2)."""
    try:
        limit = int((_CONTAINER / "memory.max").read_text())
        usage = dict(map(str.split, (_CONTAINER / "memory.stat").read_text().splitlines()))
    except (OSError, ValueError):  # no container, or a limit of "max"
        return math.inf
    return limit - int(usage.get("anon", 0))
