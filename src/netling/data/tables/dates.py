"""Dates as people write them: 2024-03-01, 2024년 3월 1일, 01/03/2024, 1 Mar 2024, 20240301."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
YEAR, MONTH, DAY = "(?P<year>[12][0-9]{3})", "(?P<month>[0-9]{1,2})", "(?P<day>[0-9]{1,2})"
ANY_YEAR = "(?P<year>[12][0-9]{3}|[0-9]{2})"
SHORT_MONTH = rf"{MONTH_NAME}-(?P<year>[0-9]{{2}})"  # Mar-24, as Excel saves 2024-03
GAP = r"\s*[-/.]\s*"
WEEKDAY = r"(?:\(?(?:[월화수목금토일](?:요일)?|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\)?,?\s*)?"
TIME = (
    r"(?:(?:t|,?\s+)(?P<korean_half>오전|오후)?\s*(?P<hour>[0-9]{1,2})[:시]\s*"
    r"(?:(?P<minute>[0-9]{1,2})분?)?(?:[: ](?P<second>[0-9]{1,2})(?:\.[0-9]+|초)?)?"
    r"\s*(?P<half>am|pm)?\s*(?:z|utc|gmt|kst)?(?:[-+][0-9]{2}(?::?[0-9]{2})?)?)?"
)


def whole_cell(date: str) -> str:
    return rf"^{WEEKDAY}{date}(?:\s*{WEEKDAY}){TIME}$"


# Spellings that can be read in only one way.
CLEAR = [
    whole_cell(rf"{YEAR}{GAP}{MONTH}{GAP}{DAY}\.?"),
    whole_cell(rf"{ANY_YEAR}\s*년\s*{MONTH}\s*월(?:\s*{DAY}\s*일)?"),
    whole_cell(rf"{DAY}(?:st|nd|rd|th|\.)?[- ]?{MONTH_NAME}[-, ]*{ANY_YEAR}"),
    whole_cell(rf"{MONTH_NAME}[- ](?:{DAY}(?:st|nd|rd|th)?[-, ]+)?{YEAR}"),
    whole_cell(rf"{YEAR}(?:[-/m]|\. ){MONTH}\.?"),
    whole_cell(rf"{YEAR}[- ]{MONTH_NAME}"),
    whole_cell(rf"{MONTH}[-/](?P<year>(?:19|20)[0-9]{{2}})"),
    whole_cell(SHORT_MONTH),
    whole_cell(rf"{YEAR}-?w(?P<week>[0-5]?[0-9])"),
    whole_cell(rf"{YEAR}[-. ]*q(?P<quarter>[1-4])"),
    whole_cell(rf"{YEAR}[-.년 ]*(?P<quarter>[1-4])\s*(?:q|(?:/4\s*)?분기)"),
    whole_cell(rf"q(?P<quarter>[1-4])[- ]*{YEAR}"),
    whole_cell("(?P<year>(?:19|20)[0-9]{2})(?P<month>[01][0-9])(?P<day>[0-3][0-9])"),
]
# Spellings that need an order.
ORDERED = {
    "dmy": whole_cell(rf"{DAY}{GAP}{MONTH}{GAP}{ANY_YEAR}\.?"),
    "mdy": whole_cell(rf"{MONTH}{GAP}{DAY}{GAP}{ANY_YEAR}\.?"),
    "ymd": whole_cell(rf"(?P<year>[0-9]{{2}}){GAP}(?P<month>[0-9]{{2}}){GAP}{DAY}\.?"),
}
VERSION = r"^[0-9]\.[0-9]{1,2}\.[0-9]{2}$"  # 1.2.10 is no date
SERIAL_RANGE = (10_000, 80_000)  # Excel's day numbers from 1927 to 2119
NOT_A_DATE = np.datetime64("NaT", "s")


def looks_like_date(cell: str) -> bool:
    """A quick test of one cell, for finding the header."""
    if not re.search("[0-9]{2}", cell):
        return False
    return any(re.match(pattern, cell.lower()) for pattern in [*CLEAR, ORDERED["dmy"]])


def parse_dates(text: pl.Series, order: str | None) -> NDArray[np.datetime64]:
    """The dates that are clear or are written in this order; NaT for every other cell."""
    text = text.str.normalize("NFKC").str.to_lowercase()
    text = text.set(text.str.contains(VERSION).fill_null(False), None)
    dates = np.full(len(text), NOT_A_DATE)
    for pattern in [*CLEAR, ORDERED[order]] if order else CLEAR:
        matches = text.str.contains(pattern).fill_null(False)
        if matches.any():
            parts = text.filter(matches).str.extract_groups(pattern).struct.unnest()
            dates[matches.to_numpy()] = from_parts(parts)
            text = text.set(matches, None)
    return dates


def from_parts(parts: pl.DataFrame) -> NDArray[np.datetime64]:
    def part(name: str, default: int = 0) -> NDArray[np.int64]:
        if name not in parts.columns:
            return np.full(parts.height, default)
        text = parts[name]
        if name == "month":
            text = text.str.head(3).replace(MONTHS, [str(number) for number in range(1, 13)])
        return text.cast(pl.Int64).fill_null(default).to_numpy()

    year, month, day = part("year"), part("month", default=1), part("day", default=1)
    month = 3 * part("quarter") - 2 if "quarter" in parts.columns else month
    hour, minute, second = part("hour"), part("minute"), part("second")
    year = np.where(year >= 100, year, year + np.where(year < 50, 2000, 1900))
    half = parts["half"].fill_null(parts["korean_half"])
    is_afternoon = half.is_in(["pm", "오후"]).fill_null(False).to_numpy()
    hour = np.where(half.is_null().to_numpy(), hour, hour % 12 + 12 * is_afternoon)

    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    if "week" in parts.columns:
        days = week_starts(days, part("week"))
    exists &= (hour <= 24) & (minute < 60) & (second <= 60)
    seconds = (hour * 3600 + minute * 60 + second).astype("timedelta64[s]")
    return np.where(exists, days + seconds, NOT_A_DATE)


def week_starts(years: NDArray[np.datetime64], weeks: NDArray[np.int64]) -> NDArray[np.datetime64]:
    """The Monday of each week. By ISO 8601, 4 January is in week 1."""
    first = np.busday_offset(years + np.timedelta64(3, "D"), 0, "backward", weekmask="Mon")
    return np.asarray(first + (weeks - 1).astype("timedelta64[W]"))


def from_serial_numbers(text: pl.Series) -> NDArray[np.datetime64]:
    """The dates that a spreadsheet stores as days since 30 December 1899."""
    days = text.str.replace(",", ".").cast(pl.Float64, strict=False).to_numpy()
    is_serial = (days >= SERIAL_RANGE[0]) & (days < SERIAL_RANGE[1])
    seconds = np.rint(np.where(is_serial, days, 0) * 86_400).astype("timedelta64[s]")
    return np.where(is_serial, np.datetime64("1899-12-30", "s") + seconds, NOT_A_DATE)


def best_orders(text: pl.Series) -> list[str]:
    """The orders under which most cells are dates. Empty if no cell needs an order."""
    text = text.filter(text.str.to_lowercase().str.contains(ORDERED["dmy"]))
    if text.is_empty():
        return []
    readings = {order: parse_dates(text, order) for order in ORDERED}
    counts = {order: np.count_nonzero(~np.isnat(dates)) for order, dates in readings.items()}
    return [order for order, count in counts.items() if count == max(counts.values())]
