"""The bundled digits in the four files of MNIST's format."""

import gzip
import struct

import netling as nl
from netling.datasets import downloads

DIGITS = nl.datasets.load("digits")


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


IDX_FILES = dict(
    zip(
        downloads.FILES,
        map(idx, [DIGITS.x[:1500], DIGITS.y[:1500], DIGITS.x[1500:], DIGITS.y[1500:]]),
        strict=True,
    )
)


def write_idx_folder(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in IDX_FILES.items():
        (folder / name).write_bytes(gzip.compress(content))
    return folder
