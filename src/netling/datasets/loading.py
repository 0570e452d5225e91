"""From a name or a path to arrays."""

import math
import zipfile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import UINT8, Array
from netling.datasets import downloads, idx
from netling.errors import InputError

BUNDLED = Path(__file__).with_name("bundled")

_INPUTS = ("x", "images", "data", "inputs", "features", "arr_0")
_TARGETS = ("y", "labels", "target", "targets", "label", "arr_1")


class Dataset(NamedTuple):
    """The test arrays are None unless the source has a test set of its own."""

    x: Array
    y: Array | None
    x_test: Array | None = None
    y_test: Array | None = None


def load(source: str | PathLike[str]) -> Dataset:
    """Load "digits", "mnist", "fashion-mnist", an `.npz` or `.npy` file or a folder of IDX files.

    Images come as they are stored: pixels are bytes, and `x` has shape (rows, height, width).
    """
    path, name = Path(source).expanduser(), str(source).lower()
    is_built_in = name == "digits" or name in downloads.SOURCES
    if path.is_dir() and (not is_built_in or idx.files_in(path)):
        return Dataset(*idx.read_folder(path))
    if name == "digits":
        table = np.loadtxt(BUNDLED / "digits.csv.gz", UINT8, delimiter=",")
        return Dataset(table[:, :-1].reshape(-1, 8, 8), table[:, -1].copy())
    if is_built_in:
        return Dataset(*idx.read_folder(downloads.fetch(name)))
    if not path.is_file():
        raise InputError(
            f"There is no file or folder {source}. Check the path, or name a built-in data set: "
            f"digits, {', '.join(downloads.SOURCES)}."
        )
    return _read_arrays(path)


def _read_arrays(path: Path) -> Dataset:
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, "r")  # mapping checks the size
            idx.require_room(mapped.nbytes, path)
            return Dataset(np.array(mapped), None)
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            return Dataset(*(_read_member(archive, name) for name in _find_members(path, members)))  # type: ignore[arg-type]
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy's header parser raise a dozen kinds
        raise InputError(
            f"Cannot read {path}: {error}. Expected arrays of numbers or text, as saved by "
            "np.savez(path, x=x, y=y)."
        ) from None


def _find_members(path: Path, members: dict[str, str]) -> list[str | None]:
    """The members that hold x, y, x_test and y_test."""

    def find(words: tuple[str, ...], *patterns: str) -> str | None:
        names = (pattern.format(word) for pattern in patterns for word in words)
        return next((members[name] for name in names if name in members), None)

    x, y = (find(words, "{}_train", "train_{}", "{}") for words in (_INPUTS, _TARGETS))
    x_test, y_test = (find(words, "{}_test", "test_{}") for words in (_INPUTS, _TARGETS))
    if x is None and x_test is None:
        raise InputError(
            f"{path} has the arrays {list(members)}, but none named x. Save it with "
            "np.savez(path, x=x, y=y), or with x_train, y_train, x_test and y_test."
        )
    return [x, y, x_test, y_test] if x else [x_test, y_test, None, None]


def _read_member(archive: zipfile.ZipFile, name: str | None) -> Array | None:
    if name is None:
        return None
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        size = math.prod(shape) * dtype.itemsize
        if size > min(archive.getinfo(name).file_size, idx.MOST_BYTES):
            raise ValueError(f"{name} claims shape {shape}, more than it holds or than 16 GB")
        idx.require_room(size, name)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
