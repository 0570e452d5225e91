"""Choosing the rows for an honest score: none of them, nor a copy of one, is trained on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.data.splitting import split
from netling.errors import InputError


class Holdout(NamedTuple):
    training: Array
    test: Array
    how: str


def duplicate_groups(columns: Sequence[Array]) -> tuple[Array | None, str | None]:
    """A number for each row that its exact copies share, and a note for the user.

    A table with few possible rows repeats them by nature, and future rows will be repeats too.
    Shuffling each column by itself tells that case from copies, which it breaks up.
    """
    rows = len(columns[0])
    distinct, groups = np.unique(_row_hashes(columns), return_inverse=True)
    if not (copies := rows - len(distinct)):
        return None, None
    random = np.random.default_rng(0)
    by_chance = rows - len(np.unique(_row_hashes(random.permutation(each) for each in columns)))
    if by_chance > max(copies, rows / 2) / 2 + rows / 10 or len(distinct) < 10:
        return None, (
            f"{copies:,} rows repeat others, as they must with so few distinct values. They count "
            "as separate cases, on either side of the split."
        )
    return groups, f"{copies:,} rows are copies of others. Copies stay on one side of every split."


def _row_hashes(columns: Iterable[Array]) -> Array:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        values = np.nan_to_num(column.astype(FLOAT64) + 0.0, nan=-np.inf)  # one zero, one NaN
        hashes = hashes ^ values.view(np.uint64)
        for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
            hashes = (hashes ^ (hashes >> 31)) * factor
    return hashes


def at_random(
    rows: int, share: float, labels: Array | None, groups: Array | None, seed: int
) -> Holdout:
    """Whole groups are held out. For classes, each gives the same share."""
    if groups is None:
        kept, held = split(rows, share, labels, seed)
    else:
        _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
        if len(firsts) < 2:
            raise InputError("All rows are in one group, so none can be held out for a score.")
        share = min(max(share, 1 / len(firsts)), 1 - 1 / len(firsts))
        _, chosen = split(len(firsts), share, None if labels is None else labels[firsts], seed)
        is_held = np.isin(members, chosen)
        kept, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    return Holdout(kept, held, "at random" + ("" if labels is None else ", alike from each class"))


def by_time(name: str, times: Array, share: float) -> Holdout:
    """The latest rows are held out. Rows of one moment stay together; undated ones are left out."""
    known = np.sort(times[~np.isnan(times)])
    if not len(known) or known[0] == known[-1]:
        raise InputError(f"{name!r} has fewer than two different times, so it cannot split rows.")
    first_held = known[min(round(len(known) * (1 - share)), len(known) - 1)]
    first_held = max(first_held, known[known > known[0]][0])
    kept, held = np.flatnonzero(times < first_held), np.flatnonzero(times >= first_held)
    return Holdout(kept, held, f"the latest by {name}")
