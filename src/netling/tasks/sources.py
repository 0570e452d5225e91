"""Telling what kind of data a path, a built-in name or an object stands for."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal

from netling import datasets
from netling.datasets import downloads, idx
from netling.images import folders

_TABLES = {"penguins": datasets.BUNDLED / "penguins.csv"}


def kind_of(data: Any) -> Literal["table", "arrays", "images"]:
    """A file wins over a built-in name, and that over a folder which holds no data."""
    if not isinstance(data, str | PathLike):
        is_pair = type(data) is tuple and len(data) == 2
        return "arrays" if is_pair or isinstance(data, datasets.Dataset) else "table"
    path, name = Path(data).expanduser(), str(data).lower()
    is_array_set = name in ("digits", *downloads.SOURCES) and not path.is_file()
    if path.is_dir():
        if idx.files_in(path):
            return "arrays"
        if not (is_array_set or name in _TABLES) or folders.holds_images(str(path)):
            return "images"
    return "arrays" if is_array_set or path.suffix.lower() in (".npz", ".npy") else "table"


def bundled_table(data: Any) -> Path | None:
    return _TABLES.get(data.lower()) if isinstance(data, str) and not Path(data).is_file() else None


def names_arrays(data: Any) -> bool:
    """Whether it is a path or a name that `datasets.load` reads."""
    return isinstance(data, str | PathLike) and kind_of(data) == "arrays"
