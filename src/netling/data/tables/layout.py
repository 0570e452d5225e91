"""Find where the data starts and ends among titles, headers, totals and footnotes.

The main clue is that a column of numbers or dates has words only outside the data.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise, takewhile
from statistics import median_high

from netling.data.tables.cells import NO_VALUE
from netling.data.tables.dates import looks_like_date
from netling.data.tables.names import ExpectedColumns, name_key
from netling.data.tables.numbers import looks_like_number
from netling.errors import InputError
from netling.messages import Message

TOTAL = re.compile(
    r"((grand|sub)?totals?|sum|average|mean|summe|gesamt|[총합소누]?계|총?합계?|총합|평균|전체)"
    r"(\(.*\))?:?"
)
REMARK = re.compile(
    r"[#*※]|```|\(\d+ rows?|주\s*\d*\s*[):]|(sources?|notes?|출처|자료|단위|비고)\s*[:)]|.*:$",
    re.IGNORECASE,
)


def is_value(cell: str) -> bool:
    return looks_like_number(cell) or looks_like_date(cell)


def is_word(cell: str | None) -> bool:
    return cell is not None and cell.lower() not in NO_VALUE and not is_value(cell)


@dataclass(frozen=True)
class Row:
    cells: tuple[str | None, ...]
    line: int
    width: int  # how many cells the file gave it

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def excerpt(self) -> str:
        text = ", ".join(self.filled)
        return repr(text if len(text) <= 60 else text[:57] + "...")

    def count_words(self, columns: list[int]) -> int:
        return sum(is_word(self.cells[column]) for column in columns)

    def count_values(self, columns: list[int]) -> int:
        return sum(is_value(self.cells[column] or "") for column in columns)


@dataclass(frozen=True)
class Header:
    names: list[str | None] | None  # None if the table has no header
    data_line: int
    width: int
    notes: list[str]


def value_columns(rows: list[Row]) -> list[int]:
    """The columns that mostly hold numbers or dates, judged away from the top of the file."""
    lower = rows[len(rows) // 2 :][:40]
    return [
        index
        for index, cells in enumerate(zip(*(row.cells for row in lower), strict=True))
        if sum(is_value(cell or "") for cell in cells) > sum(map(is_word, cells))
    ]


def find_header(rows: list[Row], line: int | None, expected: ExpectedColumns) -> Header:
    """Work out the names from the first rows that are not blank. `line` is `header=`."""
    values = value_columns(rows)
    position: int | None
    if line is None:
        position = expected_header(rows, expected)
        if position is None:
            position = likely_header(rows, values, expected)
    elif line == 0:
        position = None
    elif (position := next((i for i, row in enumerate(rows) if row.line == line), None)) is None:
        raise InputError(
            Message("`header={line}` names a line that is blank or beyond the table.", line=line)
        )

    if position is None:
        width = Counter(row.width for row in rows).most_common(1)[0][0]
        if line == 0:
            return Header(None, rows[0].line, width, [])
        titles = list(takewhile(lambda row: is_title(row, values), rows[:-1]))
        note = Message("Found no header; `header` names its line if there is one.")
        return Header(None, rows[len(titles)].line, width, [*skipped(titles), note])

    main, above = rows[position], rows[:position]
    below = list(takewhile(lambda row: continues_header(row, values), rows[position + 1 : -1][:3]))
    notes = skipped(above)
    notes += [f"Took line {row.line} as part of the header: {row.excerpt}." for row in below]
    names = list(main.cells)
    used = [index for index in range(len(names)) if any(row.cells[index] for row in rows)]
    groups = [row for row in above[-1:] if row.line == main.line - 1 and len(row.filled) > 1]
    # Other rows join the names only for as long as those do not tell the columns apart.
    for row in below + groups:
        if len({names[index] for index in used} - {None}) < len(used):
            names = extend_names(names, row, is_above=row.line < main.line)
    width = max(row.width for row in [main, *below])
    return Header(names[:width], (below or [main])[-1].line + 1, width, notes)


def expected_header(rows: list[Row], expected: ExpectedColumns) -> int | None:
    """The row that spells out the training columns, if one does."""
    keys = {name_key(name) for name in expected.names}
    matches = [sum(name_key(cell) in keys for cell in row.filled) for row in rows[:50]]
    best = matches.index(max(matches))
    return best if matches[best] > min(len(keys), len(rows[best].filled)) / 2 else None


def likely_header(rows: list[Row], values: list[int], expected: ExpectedColumns) -> int | None:
    usual = median_high(len(row.filled) for row in rows[len(rows) // 2 :])
    if not values:
        return header_among_words(rows, usual, expected)
    candidates: list[int] = []
    for position, row in enumerate(rows[:50]):
        words, numbers = row.count_words(values), row.count_values(values)
        count = len(row.filled)
        if (words and words >= numbers) or (
            not candidates and counts_up(row, rows[position + 1 :])
        ):
            if count > usual / 2 or (count == usual / 2 and row.width == rows[-1].width):
                candidates.append(position)
        elif numbers and count >= min(usual, 3) and not REMARK.match(row.filled[0]):
            break  # the data has begun

    def rank(position: int) -> tuple[int, int, int]:
        # Among equals, take the row that no blank line parts from the data.
        row = rows[position]
        is_remark = bool(REMARK.match(row.filled[0]))
        return len(row.filled), len(set(row.filled)) - is_remark, row.line - position

    # A row with numbers in it is data if a row of pure words could be the header.
    pure = [position for position in candidates if not rows[position].count_values(values)]
    best = max(pure or candidates[:1], key=rank, default=None)
    if best is not None and len(rows[best].filled) == 1 < usual:
        return None if rows[best].cells[0] else best  # a title, unless it is beside an index
    return best


def header_among_words(rows: list[Row], usual: int, expected: ExpectedColumns) -> int | None:
    """Without numbers to go by, the first full row is the header unless its cells recur."""
    if expected.are_generated or (expected.names and len(rows) == 1):
        return None
    position = next(index for index, row in enumerate(rows) if len(row.filled) > usual / 2)
    first, rest = rows[position], rows[position + 1 :]
    recurring = sum(
        any(row.cells[index] == cell for row in rest)
        for index, cell in enumerate(first.cells)
        if cell
    )
    return None if recurring > len(first.filled) / 2 else position


def counts_up(row: Row, following: list[Row]) -> bool:
    """Whether a row, unlike those after it, has names such as 2021, 2022 or 0, 1, 2."""

    def is_run(row: Row) -> bool:
        cells = [cell for cell in row.filled if is_value(cell)]
        if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in cells):
            return False
        numbers = [int(cell) for cell in cells]
        if 1900 <= numbers[0] <= 2100:
            return all(0 < after - before <= 10 for before, after in pairwise(numbers))
        return len(numbers) >= 3 and numbers == list(range(len(numbers)))

    return is_run(row) and bool(following) and not any(map(is_run, following[:20]))


def is_title(row: Row, values: list[int]) -> bool:
    is_narrow = len(row.filled) == 1 and (row.width < len(row.cells) or 0 in values)
    return is_narrow and is_word(row.filled[0])


def continues_header(row: Row, values: list[int]) -> bool:
    """Whether a row under the names holds units or further names, and not data."""
    if len(row.filled) > 1 and not "".join(row.filled).strip("-="):
        return True  # a rule under the names, or units of which none applies
    if row.count_values(values) or not (words := row.count_words(values)):
        return False
    others = [cell for index, cell in enumerate(row.cells) if index not in values]
    return words >= 2 or (len(row.cells) > 1 and not any(map(is_word, others)))


def extend_names(names: list[str | None], row: Row, is_above: bool) -> list[str | None]:
    """Join two header rows. A merged cell in the upper one covers the blanks to its right."""
    upper, lower = (list(row.cells), names) if is_above else (names, list(row.cells))
    covering = upper[:1]
    for cell in upper[1:]:
        covering.append(cell or covering[-1])
    return [
        f"{group} {name}" if name and group and group != name else name or own
        for own, group, name in zip(upper, covering, lower, strict=True)
    ]


def skipped(rows: list[Row]) -> list[str]:
    if not rows:
        return []
    first, last = rows[0], rows[-1]
    lines = f"line {first.line}" if first is last else f"lines {first.line} to {last.line}"
    advice = Message("`header` names the header's line.")
    return [f"Skipped {lines} above the table: {first.excerpt}. " + advice]


def count_footer_rows(rows: list[Row], width: int) -> int:
    """How many of a table's last rows are totals or footnotes."""
    values = value_columns(rows[: max(1, len(rows) * 3 // 4)])
    for count in range(len(rows) - 1):
        if not is_footer(rows[-1 - count], rows[: -1 - count], values, width):
            return count
    return max(0, len(rows) - 1)


def is_footer(row: Row, above: list[Row], values: list[int], width: int) -> bool:
    if width == 1:
        return False
    words = [cell for cell in row.filled if is_word(cell)]
    if not words:
        return False
    label, rest = words[0], row.filled[1:]
    column = row.cells.index(label)
    if any(other.cells[column] == label for other in above):
        return False
    if TOTAL.fullmatch(name_key(label)):
        return len(set(words)) == 1
    if label != row.filled[0]:
        return False
    if REMARK.match(label):
        return not rest or (len(rest) == 1 and not row.count_values(values) and width > 2)
    is_apart = any(after.line - before.line > 1 for before, after in pairwise([*above[-3:], row]))
    is_sentence = " " in label and (row.width == 1 or is_apart)
    return not rest and column == 0 and (0 in values or is_sentence)
