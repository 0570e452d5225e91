"""Data sets of arrays: the built-in ones, `.npz` files and folders of IDX files."""

from netling.datasets.loading import BUNDLED, Dataset, load

__all__ = ["BUNDLED", "Dataset", "load"]
