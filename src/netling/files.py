"""Where netling keeps files, and how it writes them without ever leaving half of one."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

_PARTIAL = ".netling-{}.partial"
_SECONDS_TO_LOCK = 60  # an empty partial file may be so new that its writer has no lock yet


def cache_folder() -> Path:
    """The user's folder for compiled code and downloads; `NETLING_CACHE` names another."""
    if chosen := os.environ.get("NETLING_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("netling", appauthor=False)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` in one step. `durable` waits for the disk, to survive a power cut too."""
    try:
        if path.is_char_device() or path.is_fifo():  # such as /dev/null, which has to stay
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content, durable)  # through a link, not in its place
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _replace(path: Path, content: bytes, durable: bool) -> None:
    _remove_leftovers(path.parent)
    partial = path.with_name(_PARTIAL.format(os.urandom(8).hex()))
    with ExitStack() as stack:
        stack.callback(partial.unlink, missing_ok=True)
        with partial.open("xb") as file:
            with suppress(OSError):  # where there are no locks, nothing counts as left over
                stack.enter_context(_locked(partial))
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.is_file():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)


@lru_cache(64)
def _remove_leftovers(folder: Path) -> None:
    """Remove the partial files of processes that were killed. Once for a folder is enough."""
    for partial in folder.glob(_PARTIAL.format("*")):
        with suppress(OSError):
            status = partial.stat()
            if status.st_size or time.time() - status.st_mtime > _SECONDS_TO_LOCK:
                with _locked(partial):
                    partial.unlink()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Raises OSError if another has the lock. The system releases that of a killed process."""
    if sys.platform == "win32":  # which by itself refuses to remove an open file
        yield
    else:
        import fcntl

        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
