"""From a table to rows in the order of time, each at a known number of steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.data.series.frequency import Frequency
from netling.data.series.times import read_times
from netling.data.tables.columns import Column
from netling.data.tables.reading import note_missing_targets
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message
from netling.text import counted

GROUP_OFFSET = 2**32  # steps between two series, so that no window spans both
_TOLERATED = 0.1  # the share of rows that may repeat a time, or lie between steps


@dataclass
class SeriesColumns:
    """The training table: all its names in order, and what each column is for."""

    names: list[str]
    targets: list[Column]
    inputs: list[Column]
    time: list[Column]  # a date or a number, or its parts; none if the rows are in order
    group: list[Column]  # one that tells several series apart, or none

    @property
    def used(self) -> list[Column]:
        return [*self.targets, *self.inputs, *self.time, *self.group]

    @property
    def time_name(self) -> str:
        if len(self.time) > 1 and self.time[0].role != "date":
            return "date"  # put together from a year and its parts
        return self.time[0].name if self.time else "row"


class TimeSeries(NamedTuple):
    """The rows that have a time and a target. A missing step has no row."""

    frequency: Frequency
    times: Array
    positions: Array  # counted in steps, with `GROUP_OFFSET` more for each further group
    values: Array  # the targets, then the other inputs, which are NaN until their first value
    groups: list[str]

    def take(self, rows: Array) -> TimeSeries:
        return self._replace(
            times=self.times[rows], positions=self.positions[rows], values=self.values[rows]
        )

    @property
    def group_numbers(self) -> Array:
        return self.positions // GROUP_OFFSET

    @property
    def steps_before(self) -> Array:
        """For each row, how many steps its own series has run until then."""
        return self.positions % GROUP_OFFSET

    def has_window(self, window: int) -> Array:
        """For each row, whether a window ends there of whose steps at least half are known."""
        firsts = np.searchsorted(self.positions, self.positions - window, "right")
        known = np.arange(1, len(firsts) + 1) - firsts
        return np.asarray((self.steps_before >= window - 1) & (2 * known >= window))


def with_time_index(data: Any) -> Any:
    """pandas keeps a series' dates in its index, which is no column."""
    if hasattr(getattr(data, "index", None), "to_timestamp"):  # of periods
        data = data.to_timestamp()
    return data.reset_index() if hasattr(getattr(data, "index", None), "tz") else data


def read_series(
    table: RawTable, columns: SeriesColumns, trained: Frequency | None
) -> tuple[TimeSeries, list[str]]:
    """The series and notes for the user. Without a `trained` frequency, the times give it."""
    values = np.column_stack([each.numbers(table) for each in columns.targets + columns.inputs])
    times, are_dates = read_times(table, columns.time, trained)
    groups, labels = _groups(table, columns.group)
    has_target = np.asarray(np.isfinite(values[:, : len(columns.targets)]).all(1))
    notes, name = note_missing_targets(has_target), columns.time_name
    if undated := np.count_nonzero(has_target & np.isnan(times)):
        notes.append(f"{undated:,} rows have no {name} and are left out.")
    rows = np.flatnonzero(has_target & ~np.isnan(times))
    rows = rows[np.lexsort((times[rows], groups[rows]))]
    follows = np.diff(groups[rows]) == 0
    if not (np.diff(times[rows])[follows] > 0).any():
        raise InputError(f"A series needs rows with a target at different values of {name}.")
    found = Frequency.of(times[rows], follows, are_dates)
    frequency = trained or found
    _check_frequency(frequency, found, name)
    clock = frequency.clock(times[rows])
    if outside := np.count_nonzero(np.isnan(clock)):
        first = table.where(int(rows[np.isnan(clock)][0]))
        if outside > _TOLERATED * len(rows):
            raise InputError(
                f"The model steps by {frequency}, but {outside:,} rows lie at other times, such as "
                f"{first}. Bring the times that training had, or train on this series."
            )
        notes.append(f"{outside:,} rows at unusual times, such as {first}, are left out.")
        rows, clock = rows[~np.isnan(clock)], clock[~np.isnan(clock)]
    positions = _positions(clock, groups[rows], frequency, name)
    series = TimeSeries(frequency, times[rows], positions, values[rows], labels)
    series, merged = _merged(series, table, rows, columns)
    return _forward_filled(series), notes + merged + _note_gaps(series)


def _groups(table: RawTable, columns: list[Column]) -> tuple[Array, list[str]]:
    """A number for each row's series, in the order of their names. No name is a name too."""
    if not columns:
        return np.zeros(len(table), np.int64), [""]
    codes, labels = columns[0].labels(table)
    names, numbers = np.unique([*labels, ""], return_inverse=True)
    return numbers[codes], names.tolist()


def _check_frequency(trained: Frequency, found: Frequency, name: str) -> None:
    is_same_kind = (trained.unit == "number") == (found.unit == "number")
    ratio = (found.seconds or found.size) / (trained.seconds or trained.size)
    if not is_same_kind or not 0.7 < ratio < 1.4:
        raise InputError(
            f"The model was trained on steps of {trained}, but {name} here steps by {found}. "
            "Bring a series with the same step, or train on this one."
        )


def _positions(clock: Array, groups: Array, frequency: Frequency, name: str) -> Array:
    """Rounding each distance by itself follows a clock that drifts."""
    follows = np.diff(groups) == 0
    distances = np.where(follows, np.diff(clock), 0)
    uneven = np.count_nonzero(np.abs(distances - np.rint(distances)) > 0.25)
    if uneven > _TOLERATED * len(clock) or distances.sum() >= GROUP_OFFSET / 2:
        raise InputError(
            f"A forecast needs even steps, but {name} has none: its usual step is {frequency}, and "
            f"{uneven:,} of {len(clock):,} rows do not keep to it. Sum or average the rows by a "
            "fixed period. "
            + Message("To take each row as one step, number them and name that in `time`.")
        )
    steps = np.concatenate([[0], np.rint(distances).astype(np.int64).cumsum()])
    return np.asarray(steps - steps[np.searchsorted(groups, groups)] + groups * GROUP_OFFSET)


def _merged(
    series: TimeSeries, table: RawTable, rows: Array, columns: SeriesColumns
) -> tuple[TimeSeries, list[str]]:
    """One row for each step. A few that disagree are averaged, as when the clocks go back."""
    _, firsts, inverse = np.unique(series.positions, return_index=True, return_inverse=True)
    if not (repeats := len(rows) - len(firsts)):
        return series, []
    targets = series.values[:, : len(columns.targets)]
    differing = np.flatnonzero((targets != targets[firsts][inverse]).any(1))
    if len(differing) > _TOLERATED * len(rows):
        row, earlier = differing[0], firsts[inverse[differing[0]]]
        time = series.frequency.as_text(series.times[[row]])[0]
        raise InputError(
            f"{len(differing):,} rows repeat a {columns.time_name} with another value, such as "
            f"{time} in {table.where(rows[earlier])} and {table.where(rows[row])}. "
            + _group_advice(table, rows, series.positions)
            + " Otherwise sum or average them first."
        )
    known = np.isfinite(series.values)
    totals = np.add.reduceat(np.where(known, series.values, 0), firsts)
    counts = np.add.reduceat(known.astype(FLOAT64), firsts)
    means = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)
    note = f"{repeats:,} rows repeat a {columns.time_name}; each time has the mean of its rows."
    return series.take(firsts)._replace(values=means), [note]


def _group_advice(table: RawTable, rows: Array, positions: Array) -> str:
    import polars as pl

    for name in table.names[:100]:
        cells = table[name].gather(rows)
        pairs = pl.DataFrame({"place": positions, "cell": cells})
        if cells.n_unique() <= len(rows) / 10 and pairs.n_unique() == len(rows):
            return Message("If each {name} is a series of its own, add `group={name}`.", name=name)
    return Message("If they belong to several series, name the column that tells which in `group`.")


def _forward_filled(series: TimeSeries) -> TimeSeries:
    is_source = np.isfinite(series.values) | (series.steps_before == 0)[:, None]
    sources = np.maximum.accumulate(is_source * np.arange(len(is_source))[:, None])
    return series._replace(values=np.take_along_axis(series.values, sources, 0))


def _note_gaps(series: TimeSeries) -> list[str]:
    missing = np.where(np.diff(series.group_numbers), 0, np.diff(series.positions) - 1)
    if not missing.any():
        return []
    longest, count = int(missing.argmax()), int(np.count_nonzero(missing))
    after = series.frequency.as_text(series.times[[longest]])[0]
    return [
        f"{missing.sum():,} steps are missing, in {counted(count, 'gap')}; the longest "
        f"has {missing[longest]:,}, after {after}. Windows repeat the value before a gap, and "
        "missing steps are not scored."
    ]
