"""Holding rows out."""

import numpy as np

from netling.core.dtypes import INT32, Array
from netling.errors import InputError, number


def split(count: int, share: float, labels: Array | None, seed: int | None) -> tuple[Array, Array]:
    """The positions of the rows to train on, and of the `share` that is held out.

    With a seed, they are drawn at random and each class gives the same share. Without one the
    order means something, as in a time series, so the last rows are held out; but if the rows are
    merely sorted by class, the last of each class are.
    """
    held = round(count * number("validation_split", share, below=1))
    if not 0 < held < count:
        raise InputError(
            f"Holding out {share:g} of {count} rows leaves {count - held} to train on and {held} "
            "to validate on. Both need at least one: bring more rows or change the share."
        )
    order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    if labels is not None:
        _, classes, sizes = np.unique(labels[order], return_inverse=True, return_counts=True)
        if seed is not None or np.count_nonzero(np.diff(classes)) == len(sizes) - 1:
            # Sort by how far along its class each row is, so that any tail is a fair sample.
            # A class's first row comes before all others: every class is trained on.
            rank = np.empty(count)
            starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
            rank[np.argsort(classes, kind="stable")] = np.arange(count) - starts
            order = order[np.argsort(np.sign(rank) * (rank + 0.5) / sizes[classes], kind="stable")]
    return np.sort(order[:-held]).astype(INT32), np.sort(order[-held:]).astype(INT32)
