"""Fetching the data sets and weights that are too large to bundle."""

import os
import sys
import zlib
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from netling.errors import InputError
from netling.files import cache_folder, write_atomically

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_MOST_BYTES = 64 * 2**20


class Source(NamedTuple):
    address: str
    checksums: tuple[str, ...]  # SHA-256 of the unpacked files, since mirrors pack them differently


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": Source(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


def fetch(name: str) -> Path:
    """The folder with the data set's files. Those that are missing are downloaded first."""
    folder, (address, checksums) = cache_folder() / "data" / name, SOURCES[name]
    if mirror := os.environ.get("NETLING_MIRROR"):
        address = f"{mirror.rstrip('/')}/{name}"
    for file, checksum in zip(FILES, checksums, strict=True):
        if (folder / file).is_file() or (folder / file).with_suffix("").is_file():
            continue
        _download(
            f"{address}/{file}",
            folder / file,
            partial(_unpacks_to, checksum),
            f"these files into {folder}: {', '.join(FILES)}",
        )
    return folder


def fetch_weights(repository: str, file: str, checksum: str) -> Path:
    """A file of a model on Hugging Face, or on the mirror in `HF_ENDPOINT`. It comes once."""
    path = cache_folder() / "models" / repository / file
    if not path.is_file():
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        _download(
            f"{hub}/{repository}/resolve/main/{file}",
            path,
            lambda content: _checksum(content) == checksum,
            f"that file into {path.parent}, or into any folder that you name instead of the model",
        )
    return path


def _download(address: str, path: Path, is_right: Callable[[bytes], bool], by_hand: str) -> None:
    import requests

    print(f"Downloading {address}", file=sys.stderr)
    content = bytearray()
    try:
        with requests.get(address, stream=True, timeout=20) as response:
            response.raise_for_status()
            for piece in response.iter_content(2**20):
                content += piece
                if len(content) > _MOST_BYTES:
                    raise ValueError("it is far too large")
        if not is_right(whole := bytes(content)):
            raise ValueError("its checksum is wrong")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, whole)
    except (OSError, ValueError, zlib.error) as error:
        raise InputError(
            f"Cannot download {address} ({_cause(error)}). Try again when you are online, or put "
            f"{by_hand}."
        ) from None


def _checksum(content: bytes) -> str:
    return sha256(content).hexdigest()


def _unpacks_to(checksum: str, content: bytes) -> bool:
    return _checksum(zlib.decompressobj(wbits=31).decompress(content, _MOST_BYTES)) == checksum


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:  # the outer ones only wrap it in detail
        error = inner
    return str(error)
