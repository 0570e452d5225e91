"""The days of a month on which rows come: the 1st and 15th, or the last working day."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

import numpy as np

from netling.core.dtypes import Array

_ALL, _WORKING = "Mon Tue Wed Thu Fri Sat Sun", "Mon Tue Wed Thu Fri"
# The simplest come first, and win a tie.
_RULES = [(_ALL, False)] + [
    (weekdays, back) for weekdays in (_WORKING, *_ALL.split()) for back in (False, True)
]
_DAYS = [31, *range(1, 31)]
_MOST = 0.6  # the share of dates that must keep to a schedule; holidays move the others


@dataclass
class MonthDays:
    """Each of the `days` moves on to the next of the `weekdays`, but stays within its month.

    Day 31 is any month's last. The third Friday is the 15th, moved on to a Friday.
    """

    days: list[int]
    weekdays: str = _ALL
    moves_back: bool = False

    @classmethod
    def of(cls, dates: Array) -> MonthDays | None:
        """The schedule that most of these distinct dates keep to, if there is one."""
        months, owners = np.unique(dates.astype("datetime64[M]"), return_inverse=True)
        schedules = []
        for rule in _RULES:
            hits, days = cls(_DAYS, *rule).dates(months)[owners] == dates[:, None], []
            while (counts := hits.sum(0)).max() > _MOST * len(months):
                days.append(_DAYS[counts.argmax()])
                hits = hits[~hits[:, counts.argmax()]]
            schedules.append(cls(sorted(days), *rule))
        best = max(schedules, key=lambda each: each.share_of(dates))
        return best if best.share_of(dates) > _MOST else None

    @classmethod
    def near(cls, dates: Array) -> MonthDays:
        """For monthly dates without one: their middle day, off weekends if they all are."""
        day = int(np.median((dates - dates.astype("datetime64[M]")).astype(int))) + 1
        return cls([day], _WORKING if np.is_busday(dates).all() else _ALL)

    @property
    def is_valid(self) -> bool:
        is_rule = (self.weekdays, self.moves_back) in _RULES
        return is_rule and bool(self.days) and self.days == sorted(set(self.days) & set(_DAYS))

    def dates(self, months: Array) -> Array:
        """As (months, days)."""
        firsts = months[:, None].astype("datetime64[D]")
        ends = (months[:, None] + np.timedelta64(1, "M")).astype("datetime64[D]")
        dates = np.minimum(firsts + np.array(self.days, "timedelta64[D]"), ends)
        roll: Final = "modifiedpreceding" if self.moves_back else "modifiedfollowing"
        return np.asarray(np.busday_offset(dates - np.timedelta64(1, "D"), 0, roll, self.weekdays))

    def share_of(self, dates: Array) -> float:
        """How many of these dates keep to it."""
        return float((self.dates(dates.astype("datetime64[M]")) == dates[:, None]).any(1).mean())
