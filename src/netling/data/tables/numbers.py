"""Numbers as people write them: 1,234.5 and 1.234,5, (300), $12, 45% and 1,200원."""

import math
import re
import unicodedata
from collections.abc import Iterable

import polars as pl

from netling.data.tables.cells import FEW_CELLS, FLAG, MISSING, SPACES, stripped, without
from netling.data.tables.names import PADDED

CURRENCY = "[$€£¥₩\\\\]|USD|KRW|EUR"  # Korean Windows shows the backslash as a won sign
# These change the size of a number, so 5만원 cannot stand beside a bare 50000.
SCALES = ("%", "천원", "만원", "백만원", "억원", "천", "만", "억")
KOREAN_FACTORS = {"": 1, "십": 10, "백": 100, "천": 1000, "만": 10**4, "억": 10**8, "조": 10**12}
LATIN_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9, "T": 1e12}
LATIN_FACTORS |= {"thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
COUNTED = "원|달러|명|개|건|회|대|주"
UNITS = (
    *SCALES,
    *LATIN_FACTORS,
    *("원", "달러", "명", "개", "건", "회", "대", "세", "살", "점", "층", "평", "도", "년", "월"),
    *("개월", "일", "시간", "분", "초", "mg", "g", "kg", "t", "lb", "lbs", "oz", "mm", "cm", "m"),
    *("km", "ft", "in", "mi", "m2", "m3", "ml", "l", "cc", "km/h", "m/s", "mph", "°C", "°F", "°"),
    *("ms", "s", "sec", "min", "h", "days", "months", "years", "kW", "kWh", "hp", "pcs", "GB"),
)
AMOUNT = (
    rf"^(?P<open>\()?(?P<sign>[-+])?\s*(?P<currency>{CURRENCY})?\s*(?P<inner>[-+])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,]|[ '][0-9]{3})*(?:[eE][-+]?[0-9]+)?)"
    rf"\s*(?P<unit>{CURRENCY}|{'|'.join(UNITS)})?(?P<after>-)?(?P<close>\))?{FLAG}$"
)
# Such as 3억 5천만 원. What is left over after the last of these words is in the ones.
KOREAN_AMOUNT = (
    r"^(?P<minus>-)?₩?(?P<terms>(?:(?:[0-9][0-9,]*(?:\.[0-9]+)?)? ?[십백천만억조] ?)+[0-9,]*)"
    rf" ?(?P<counted>{COUNTED})?$"
)
MARK = "[0-9][.,][0-9]"
BARE = r"^-?[0-9.,]+$"
# Codes such as 00123, and integers that float64 would round, have to stay text.
CODE = r"^(?:0[0-9]+|[0-9]{16,})$"
# No point, or one that might set thousands apart, as in 1.200.
DOUBTFUL_POINT = r"^(?:[-+]?[1-9][0-9]{0,2}\.[0-9]{3}|[^.]*)$"
IN_FULL = "="  # before the unit of an amount whose digits were multiplied out
MINUS_SIGNS = "[\u2212\u2013]"


def spelling(decimal: str) -> str:
    """The pattern of a number with this decimal mark, and the other mark between thousands."""
    group = "," if decimal == "." else "."
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+"
    return rf"^-?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?$"


def looks_like_number(cell: str) -> bool:
    """A quick test of one cell, for finding the header."""
    text = re.sub(MINUS_SIGNS, "-", unicodedata.normalize("NFKC", cell))
    return bool(re.match(AMOUNT, text) or korean_amount(text))


def korean_amount(text: str) -> tuple[float, str] | None:
    """The number that is written with Korean words for large numbers, and what it counts."""
    match = re.match(KOREAN_AMOUNT, text)
    if not match or not match["terms"][0].isdecimal():
        return None
    total = group = 0.0
    last = math.inf  # the large words come in falling order
    for digits, word in re.findall(
        r"(?=\S)([0-9][0-9,.]*)? ?(\w?)", match["terms"].replace(",", "")
    ):
        factor = KOREAN_FACTORS.get(word, 1)
        if factor < KOREAN_FACTORS["만"]:
            group += float(digits or 1) * factor
        elif factor < last:
            total, group, last = total + (group + float(digits or 0) or 1) * factor, 0, factor
        else:
            return None
    counted = match["counted"] or ""
    if (
        last == KOREAN_FACTORS["억"]
        and 0 < group < KOREAN_FACTORS["만"]
        and not text.endswith("원")
    ):
        group, counted = group * KOREAN_FACTORS["만"], "만"  # left unsaid in 3억 5천 and 3억 5,000
    return (-1 if match["minus"] else 1) * (total + group), counted


def compact(cells: pl.Series) -> pl.Series:
    """Floats in place of text, which takes far more memory, or else the text stripped.

    A blank becomes null and a spelling such as NA becomes NaN.
    """
    sample = [cell for cell in cells.gather_every(len(cells) // 300 + 1).to_list() if cell]
    if not all(map(may_be_float, sample[:10])):
        return stripped(cells)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        cells = stripped(cells)
        numbers = cells.cast(pl.Float64, strict=False)
        failed = numbers.is_null() & cells.is_not_null()
        if without(cells.filter(failed), MISSING).count():
            return cells
        if numbers.null_count() == len(numbers) and cells.eq_missing("NA").any():
            return cells  # which may be a label
        numbers = numbers.set(failed, float("nan"))
    if may_be_codes([cell.strip(SPACES) for cell in sample if "." in cell]):
        return cells
    if not all(re.match(DOUBTFUL_POINT, cell.strip(SPACES)) for cell in sample[:20]):
        return numbers  # the usual case: fractions that prove the point a decimal one
    if cells.str.contains(".", literal=True).any():
        return cells if cells.str.contains(DOUBTFUL_POINT).all() else numbers
    lengths = cells.str.len_bytes()
    is_odd = (cells.str.starts_with("0") & (lengths > 1)) | (lengths > 15)
    return cells if cells.filter(is_odd).str.contains(CODE).any() else numbers


def may_be_float(cell: str) -> bool:
    text = cell.strip(SPACES).lower()
    return text in MISSING or bool(re.fullmatch(r"[-+0-9.e]*|[-+]?inf(inity)?", text))


def may_be_codes(fractions: list[str]) -> bool:
    """Whether there are cells such as 3.10, and they are not plainly measurements."""
    if not any(cell.endswith("0") and re.match(PADDED, cell) for cell in fractions):
        return False
    return len({len(cell) - cell.find(".") for cell in fractions}) > 1 or len(set(fractions)) <= 50


def compact_commas(cells: pl.Series) -> pl.Series:
    """The same for a file with decimal commas."""
    if not cells.str.contains(".", literal=True).any():
        numbers = compact(cells.str.replace(",", ".", literal=True))
        if numbers.dtype.is_float():
            return numbers
    return stripped(cells)


def split_units(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Split text into signed digits, null where there is no number, and the unit beside them."""
    digits, units = cells.clone(), cells.clear(len(cells))
    positions = (~cells.str.contains(BARE)).arg_true()
    if positions.is_empty():
        return digits, units
    amounts = cells.gather(positions)
    distinct = amounts.unique()
    text = distinct.str.normalize("NFKC").str.replace_all(MINUS_SIGNS, "-")
    in_brackets = pl.col("open").is_not_null()
    has_minus = pl.any_horizontal(pl.col("sign", "inner", "after").eq_missing("-"))
    sign = pl.when(in_brackets | has_minus).then(pl.lit("-")).otherwise(pl.lit(""))
    parts = text.str.extract_groups(AMOUNT).struct.unnest()
    parts = parts.select(
        digits=pl.when(in_brackets == pl.col("close").is_not_null()).then(sign + pl.col("digits")),
        unit=pl.coalesce("unit", "currency").replace(["₩", "\\", "KRW"], "원"),
    )
    found, beside = parts["digits"], parts["unit"]
    compounds = (found.is_null() & text.str.contains(KOREAN_AMOUNT)).arg_true()
    if read := {at: amount for at in compounds if (amount := korean_amount(text[at]))}:
        found.scatter(list(read), [f"{number:.0f}" for number, _ in read.values()])
        beside.scatter(list(read), [IN_FULL + counted for _, counted in read.values()])
    return (
        digits.scatter(positions, amounts.replace_strict(distinct, found)),
        units.scatter(positions, amounts.replace_strict(distinct, beside)),
    )


def scale_of(unit: str) -> tuple[float, str]:
    """By how much a unit multiplies its digits, and what is left of it: 10,000 and 원 for 만원."""
    if unit.startswith(IN_FULL):
        return 1, unit.removeprefix(IN_FULL).removeprefix("만")
    if unit in LATIN_FACTORS:
        return LATIN_FACTORS[unit], ""
    return (korean_amount(f"1{unit}") if unit in SCALES else None) or (1, unit)


def decimal_evidence(digits: pl.Series) -> tuple[str | None, int | None]:
    """The decimal mark that more cells demand, or else the first row that reads both ways."""
    point, comma = (digits.str.contains(spelling(mark)) for mark in ".,")
    if (lead := int(point.sum()) - int(comma.sum())) or (point & ~comma).any():
        return "." if lead >= 0 else ",", None
    doubtful = (point & digits.str.contains("[.,]")).arg_true()
    return None, doubtful[0] if len(doubtful) else None


def table_decimal(columns: Iterable[pl.Series]) -> str | None:
    """The decimal mark on which the first rows of all numeric columns agree."""
    marks = set()
    for cells in columns:
        if len(cells) <= FEW_CELLS and not re.search(MARK, " ".join(filter(None, cells.to_list()))):
            continue
        if not (has_mark := cells.str.contains(MARK)).any():
            continue
        digits, _ = split_units(cells.filter(has_mark))
        if digits.has_nulls():
            continue
        mark, _ = decimal_evidence(digits)
        if mark and digits.str.contains(spelling(mark)).all():
            marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def to_floats(digits: pl.Series, decimal: str) -> pl.Series:
    """The numbers, with null where the digits do not fit this decimal mark."""
    fits = digits.str.contains(spelling(decimal)).fill_null(False)
    grouping = ", '" if decimal == "." else ". '"
    if digits.str.contains(f"[{grouping}]").any():
        digits = digits.str.replace_many(list(grouping), [""])
    if decimal == ",":
        digits = digits.str.replace(",", ".", literal=True)
    numbers = digits.cast(pl.Float64, strict=False)
    return numbers if fits.all() else numbers.set(~fits, None)
