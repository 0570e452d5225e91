"""Which columns tell the time, and the time that they tell."""

import re
from itertools import takewhile

import numpy as np

from netling.core.dtypes import FLOAT64, Array
from netling.data.series.frequency import DAY, HOUR, YEAR, Frequency, seconds_of
from netling.data.tables.columns import Column, infer_column
from netling.data.tables.reading import Names, find_columns
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message

_HOUR_NAME = re.compile(r"(?i)^(hour|hr|time|시|시간|시각|시간대)$")
_MONTH_NAME = re.compile(r"(?i)^(month|mnth|mon|월)$")
_QUARTER_NAME = re.compile(r"(?i)^(quarter|qtr|분기)$")
_WEEK_NAME = re.compile(r"(?i)^((iso_?)?week|wk|주|주차)$")
_DAY_NAME = re.compile(r"(?i)^(day|일)$")
_YEAR_NAME = re.compile(r"(?i)^(year|yr|년|년도|연도)$")
_TIME_NAME = re.compile(
    r"(?i)^(date_?(time)?|time_?(stamp)?|period|day|week|month|quarter|year_?month|yyyymm|ds"
    r"|(year|iso)_?week|yyyyww|(기준)?(날짜|일자|일시|시점|기간|년월|연월|월|주차|분기))$"
)
_CLOCK = r"^([0-9]{1,2})[:.]([0-9]{2})(?:[:.]([0-9]{2}))?$"


def time_columns(
    table: RawTable,
    targets: list[str],
    time: Names = None,
    ignore: Names = None,
    group: Names = None,
) -> list[Column]:
    """Those named in `time`, or else the table's date. Finer parts beside it are added."""
    names = find_columns(table, time) or _unnamed_time(
        table, targets + find_columns(table, ignore), group
    )
    if both := set(names) & set(targets):
        raise InputError(f"{min(both)!r} cannot be both the target and the time. Choose one.")
    if not names:
        return []
    first = infer_column(table, names[0])
    if first.role != "date":
        try:
            first = infer_column(table, names[0], role="number")
        except InputError as error:
            problem = "`time` needs dates or numbers, such as 2024-03-01, 2024-03 or 17. {error}"
            if not time:
                problem += " If the rows are in order, oldest first, add `ignore={name}`."
            raise InputError(Message(problem, error=error, name=first.name)) from None
    if len(names) == 1 and table[names[0]].n_unique() <= len(table) / 2:
        others = [name for name in table.names if name not in (*names, *targets)]
        if first.role == "date":
            names += _named(others, _HOUR_NAME)
        elif _YEAR_NAME.match(first.name):
            names += (
                _named(others, _MONTH_NAME, _DAY_NAME, _HOUR_NAME)
                or _named(others, _QUARTER_NAME)
                or _named(others, _WEEK_NAME)
            )
    if len(names) > (2 if first.role == "date" else 5):
        wanted = "`time` takes a date, a date and an hour, or year,month,day,hour,minute"
        raise InputError(Message(wanted) + f"; not {names}.")
    return [first, *(_part(table, name) for name in names[1:])]


def _named(names: list[str], *patterns: re.Pattern[str]) -> list[str]:
    """A name for each pattern, up to the first that has none."""
    found = (next(filter(each.match, names), "") for each in patterns)
    return list(takewhile(bool, found))


def _unnamed_time(table: RawTable, taken: list[str], group: Names) -> list[str]:
    free = [name for name in table.names if name not in taken]
    dates = [name for name in free if infer_column(table, name).role == "date"]
    if len(dates) > 1:
        raise InputError(
            Message("Which column is the time? Pass `time` with one of: ") + ", ".join(dates)
        )
    years = [name for name in free if _YEAR_NAME.match(name)]
    # Without a time, a file with the newest row first would be continued into its past.
    series = max((table[name].n_unique() for name in find_columns(table, group)), default=1)
    named = [
        name
        for name in free
        if _TIME_NAME.match(name) and table[name].n_unique() * series > 0.9 * len(table)
    ]
    return dates or [*years, *named][:1]


def _part(table: RawTable, name: str) -> Column:
    is_clock = table.text(name).str.contains("^[0-9]{1,2}(시$|:|\\.[0-9]{2}\\.)").any()
    is_word = _MONTH_NAME.match(name) or _QUARTER_NAME.match(name)
    return infer_column(table, name, role="text" if is_clock or is_word else "number")


def read_times(
    table: RawTable, columns: list[Column], trained: Frequency | None
) -> tuple[Array, bool]:
    """Each row's time, NaN where it has none; and whether these are seconds since 1970."""
    if not columns:
        return np.arange(1, len(table) + 1, dtype=FLOAT64), False
    parts = [_numbers(table, column) for column in columns]
    if columns[0].role == "date":
        return parts[0] + np.rint(sum(parts[1:]) * HOUR), True
    if len(parts) == 2 and _WEEK_NAME.match(columns[1].name) and _are_weeks(*parts):
        return _mondays(*parts), True
    if len(parts) == 1 and not (trained and trained.unit == "number"):
        year, week = _digit_pairs(parts[0], 2)
        # 202401 to 202412 are months, unless the model was trained on weeks.
        may_be_months = trained.unit == "month" if trained else not (week > 12).any()
        if not may_be_months and not (parts[0] % 1 > 0).any() and _are_weeks(year, week):
            return _mondays(year, week), True
        parts = _unpacked(parts[0])
    if len(parts) == 1:
        return parts[0], False
    year, month, day, hour, minute = parts + [np.array(n) for n in (1, 0, 0)][len(parts) - 2 :]
    if (invalid := (year < 1) | (year > 9999) | (month < 1) | (month > 12) | (day > 31)).any():
        raise InputError(
            Message("`time={names}`", names=",".join(each.name for each in columns))
            + " is read as year, month, day, hour "
            f"and minute, but {table.where(int(invalid.argmax()))} has no such date."
        )
    months = (year - 1970) * 12 + month - 1
    starts = seconds_of(np.nan_to_num(months).astype(np.int64).astype("datetime64[M]"))
    times = starts + (day - 1) * DAY + np.rint(hour * HOUR) + minute * 60
    return np.where(np.isnan(months), np.nan, times), True


def _are_weeks(year: Array, week: Array) -> bool:
    return not ((year < 1800) | (year > 2200) | (week < 0) | (week > 53)).any()


def _mondays(year: Array, week: Array) -> Array:
    from netling.data.tables.dates import week_starts

    years = np.nan_to_num(year - 1970).astype(np.int64).astype("datetime64[Y]")
    mondays = seconds_of(week_starts(years, np.nan_to_num(week).astype(np.int64)))
    return np.where(np.isnan(year + week), np.nan, mondays)


def _numbers(table: RawTable, column: Column) -> Array:
    """A date as seconds, a time of day as hours, and a number as it is."""
    import polars as pl

    if column.role == "date":
        return seconds_of(_dates(table, column))
    if column.role == "number":
        return column.numbers(table)
    if _MONTH_NAME.match(column.name) or _QUARTER_NAME.match(column.name):
        return _months(table, column.name)
    text = table.text(column.name).str.replace("시$", ":00")
    fields = text.str.extract_groups(_CLOCK).struct.unnest().cast(pl.Float64).to_numpy()
    invalid = np.isnan(fields[:, 0]) & text.is_not_null().to_numpy()
    table.refuse_invalid(column.name, invalid, "a time of day such as 13:30")
    return np.asarray(fields[:, 0] + np.nan_to_num(fields[:, 1:]) @ [1 / 60, 1 / HOUR])


def _months(table: RawTable, name: str) -> Array:
    """3, 3월 and March as 3; a quarter as its first month."""
    from netling.data.tables.dates import MONTHS

    text = table.text(name).str.to_lowercase()
    numbered = text.str.head(3).replace(MONTHS, [str(number) for number in range(1, 13)])
    months = numbered.str.extract("^[mq]?([0-9]+)").cast(float).to_numpy()
    invalid = np.isnan(months) & text.is_not_null().to_numpy()
    table.refuse_invalid(name, invalid, "a month or quarter")
    return 3 * months - 2 if _QUARTER_NAME.match(name) else months


def _dates(table: RawTable, column: Column) -> Array:
    """A series tells more about years of two digits than each cell does."""
    from netling.data.tables.dates import SHORT_MONTH

    dates, cells = column.dates(table), table[column.name]
    if cells.dtype.is_temporal() or cells.dtype.is_numeric():
        return dates
    text, known = table.text(column.name).str.to_lowercase(), seconds_of(dates[~np.isnat(dates)])
    if text.str.contains("[0-9]{4}").any() or len(np.unique(known)) < 2:
        return dates
    distances = np.abs(np.diff(known))
    if text.str.contains(f"^{SHORT_MONTH}$").any() and np.median(distances) > 0.9 * YEAR:
        raise InputError(
            f"In {column.name!r}, {cells.drop_nulls()[0]!r} can be a day or a year. "
            "Write the dates with a year of four digits."
        )
    # 49, 50, 51 were read as 2049, 1950, 1951, with most of a century in between.
    ordered = np.sort(known)
    gaps = np.diff(ordered)
    if gaps.max() <= ordered[0] + 100 * YEAR - ordered[-1]:
        return dates
    months = dates.astype("datetime64[M]")
    earlier = months - np.timedelta64(100, "Y") + (dates - months)
    return np.where(seconds_of(dates) > ordered[gaps.argmax()], earlier, dates)


def _unpacked(numbers: Array) -> list[Array]:
    """The parts of 202403, 2024.03, 2024030113 or 202403011330. Other numbers stay whole."""
    known = numbers[~np.isnan(numbers)]
    for factor, count in (1, 2), (100, 2), (1, 4), (1, 5):
        packed = known * factor
        parts = _digit_pairs(np.rint(packed), count)
        limits = [(1800, 2200), (1, 12), (1, 31), (0, 24), (0, 59)]
        if np.allclose(packed, np.rint(packed), rtol=0, atol=1e-4) and all(
            ((low <= part) & (part <= high)).all()
            for part, (low, high) in zip(parts, limits, strict=False)
        ):
            return _digit_pairs(np.rint(numbers * factor), count)
    return [numbers]


def _digit_pairs(packed: Array, count: int) -> list[Array]:
    first, *others = (np.floor(packed / 100**power) for power in reversed(range(count)))
    return [first, *(each % 100 for each in others)]
