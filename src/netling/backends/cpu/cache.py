"""Machine code on disk. The cache only saves time: whatever goes wrong with it is ignored.

Each entry is one file that starts with its SHA-256, so damaged code is never run. A database, as in
the diskcache package, takes longer to open than these files take to read, and one damaged page
would cost all entries.
"""

import marshal
import os
from contextlib import suppress
from pathlib import Path

from netling.files import cache_folder, write_atomically
from netling.hashing import fingerprint

SIZE_LIMIT = 64 * 2**20  # bytes; the entries that were used longest ago go first
_DIGEST_SIZE = 32


def _path(key: str) -> Path:
    return cache_folder() / "code" / f"{key}.bin"


def _digest(key: str, code: bytes) -> bytes:
    return bytes.fromhex(fingerprint(key, code))


def read(key: str) -> list[bytes] | None:
    """The object files stored under `key`, if they are there and whole."""
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    digest, code = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    return marshal.loads(code) if digest == _digest(key, code) else None


def write(key: str, objects: list[bytes]) -> None:
    path, code = _path(key), marshal.dumps(objects)
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, (digest := _digest(key, code)) + code, durable=False)
        # Listing a full cache takes as long as compiling, so it is done about once a megabyte.
        if int.from_bytes(digest) % (SIZE_LIMIT // 64) < len(code):
            _trim(path.parent)


def _trim(folder: Path) -> None:
    entries = []
    for entry in os.scandir(folder):
        with suppress(OSError):  # another process may be trimming too
            entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > SIZE_LIMIT:
            with suppress(OSError):
                os.remove(name)
