"""Read CSV and other text files, a block of lines at a time so that memory stays small.

The parser is `csv`. Polars is quicker, but refuses a cell such as 6" tall, and tells neither a
row's line nor its number of cells.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from netling.data.tables.blocks import RowBlock, assemble
from netling.data.tables.layout import is_value
from netling.data.tables.names import ExpectedColumns
from netling.data.tables.table import RawTable
from netling.errors import InputError
from netling.messages import Message
from netling.options import ReadOptions

BLOCK_CHARACTERS = 16_000_000
CELLS_AT_A_TIME = 10_000  # as Python's strings, which take far more memory than a Polars column
# Offered every encoding, the library takes short Korean files for Chinese ones.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp949", "cp1252"]
SEPARATORS = "\t;|,"  # in a tie the first wins: commas also occur inside numbers
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
ONE_COLUMN = "\x1f"  # a separator that no file contains


def read_text(path: Path, options: ReadOptions, expected: ExpectedColumns) -> RawTable:
    encoding = options.encoding or detect_encoding(path)
    plain = encoding == "utf_8" or options.encoding
    note = Message("Read the text as {encoding}; `encoding` names another.", encoding=encoding)
    notes: list[str] = [] if plain else [note]
    try:
        file = path.open(encoding=encoding)
    except LookupError as error:
        problem = Message("Unknown `encoding={name}`. Try utf-8 or cp949.", name=encoding)
        raise InputError(problem) from error
    try:
        with file:
            sample = [line.lstrip("\ufeff") for line in islice(file, 200)]
            check_is_table(path, "".join(sample))
            declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0])  # Excel's own convention
            given = options.separator or (declared[1] if declared else None)
            separator = checked_separator(given) if given else detect_separator(sample)
            file.seek(0)
            if declared:
                file.readline()
            blocks = read_blocks(file, separator, line=2 if declared else 1)
            return assemble(blocks, options, expected, notes, separator)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in {encoding} throughout. "
            + Message("Name its encoding with `encoding`, such as utf-8, cp949 or latin-1.")
        ) from error


def detect_encoding(path: Path) -> str:
    """Ask the library about the first megabyte that has anything beyond ASCII."""
    with path.open("rb") as file:
        while (sample := file.read(2**20)) and sample.isascii():
            pass
        sample += file.readline()
        sample += file.read(len(sample) % 2 if sample.endswith(b"\x00\n") else 0)  # half of UTF-16
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=9, preemptive_behaviour=False)
    # The library ranks by language, but bytes are hardly ever valid UTF-8 by chance.
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if best is None:
        raise InputError(
            f"{path} is not a workbook, Parquet, or text in a usual encoding. "
            + Message("If it is text, name its encoding with `encoding`.")
        )
    return best.encoding


def check_is_table(path: Path, start: str) -> None:
    if not start:
        raise InputError(f"{path} is empty. Export the table again.")
    if start.count("\x00") > len(start) / 4:
        raise InputError(
            f"{path} is not readable text. "
            + Message("If it is UTF-16, give `encoding=utf-16-le`.")
        )
    if re.match(r'\s*(<(!doctype|html|table|meta|\?xml)|\[\s*\{|\{\s*")', start, re.IGNORECASE):
        raise InputError(f"{path} holds HTML, XML or JSON. Save the table as CSV or Excel.")


def checked_separator(given: str) -> str:
    separator = SEPARATOR_NAMES.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InputError(
            Message(
                "`separator` must be a character such as ';', or 'tab', not {given!r}.", given=given
            )
        )
    return separator


def detect_separator(sample: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    lines = [line[:100_000] for line in sample if line.strip()]

    def cut(separator: str) -> list[list[str]]:
        # Line by line, so that a stray quote spoils only its own.
        return [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        ]

    def agreement(separator: str) -> float:
        widths = Counter(len(row) for row in cut(separator) if len(row) > 1)
        return max(widths.values()) / len(lines) if widths else 0

    best = max(SEPARATORS, key=agreement)
    if agreement(best) >= 0.3:
        # A lone name above '1,200' and '3,400' heads one column of numbers.
        is_one_column = best == "," and "," not in lines[0] and " " not in lines[0].strip()
        if is_one_column and all(is_value(line.strip()) for line in lines[1:]):
            return ONE_COLUMN
        return best
    lines = [line.strip() for line in lines]
    if agreement(" ") > 0.9 and not is_value(lines[-1]) and any(map(is_value, cut(" ")[-1])):
        return " "
    return ","


def read_blocks(file: TextIO, separator: str, line: int) -> Iterator[RowBlock]:
    """The rest of the file, whose next line has the number `line`."""
    while lines := file.readlines(BLOCK_CHARACTERS):
        lines[0] = lines[0].lstrip("\ufeff")
        limit = csv.field_size_limit(2**31 - 1)
        try:
            block = parse(lines, file, separator, line)
        finally:
            csv.field_size_limit(limit)
        line += len(lines)
        yield block


def parse(lines: list[str], rest: TextIO, separator: str, line: int) -> RowBlock:
    """Split `lines` into cells. If a quoted cell runs on into `rest`, those lines are added."""

    def further_lines() -> Iterator[str]:
        for each in rest:
            lines.append(each)
            yield each

    source: Iterator[str] = chain(lines, further_lines())
    if separator == " ":
        source = (each.strip() + "\n" for each in source)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    pieces, widths, ends = [], [], [0]
    while reader.line_num < len(lines):
        cells = []
        for row in reader:
            cells += row
            widths.append(len(row))
            ends.append(reader.line_num)
            if len(cells) > CELLS_AT_A_TIME or reader.line_num == len(lines):
                break
        pieces.append(pl.Series(cells, dtype=pl.String))
    bounds = np.array(ends)
    for index in np.flatnonzero(np.diff(bounds) > 1):
        check_quotes(lines[ends[index] : ends[index + 1]], separator, line + ends[index])
    return RowBlock.from_cells(pl.concat(pieces, rechunk=True), widths, line + bounds[:-1])


def check_quotes(row_lines: list[str], separator: str, line: int) -> None:
    """A row of several lines has a line break in a cell, or a stray quote that swallows rows."""
    try:
        list(csv.reader(row_lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(
            f"Line {line} opens a quote that is not closed properly: "
            f"{row_lines[0].strip()[:80]!r}. Close or remove the quote."
        ) from error
