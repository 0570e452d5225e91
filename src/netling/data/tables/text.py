"""Read CSV and other text files, a block of lines at a time so that memory stays small."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from netling.data.tables.blocks import Block, assemble
from netling.data.tables.layout import is_value
from netling.data.tables.names import Expected
from netling.data.tables.table import RawTable, ReadOptions
from netling.errors import InputError
from netling.messages import Message

BLOCK_CHARACTERS = 16_000_000
# Offered every encoding, the library takes short Korean files for Chinese ones.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp949", "cp1252"]
SEPARATORS = "\t;|,"  # in a tie the first wins: commas also occur inside numbers
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
ONE_COLUMN = "\x1f"  # a separator that no file contains


def read_text(path: Path, options: ReadOptions, expected: Expected) -> RawTable:
    encoding = options.encoding or detect_encoding(path)
    plain = encoding == "utf_8" or options.encoding
    note = Message("Read the text as {encoding}; `encoding` names another.", encoding=encoding)
    notes: list[str] = [] if plain else [note]
    try:
        with path.open(encoding=encoding) as file:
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
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(
            Message("Unknown `encoding={name}`. Try utf-8 or cp949.", name=encoding)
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


def read_blocks(file: TextIO, separator: str, line: int) -> Iterator[Block]:
    """Polars splits regular blocks. The rest go to `csv`, which is slower but forgiving."""
    is_start = True
    while text := file.read(BLOCK_CHARACTERS) + file.readline():
        if is_start:
            text, is_start = text.lstrip("\ufeff"), False
        if not text.endswith("\n"):
            text += "\n"
        count = text.count("\n")
        cells = split_regular(text, separator, count)
        if cells is None:
            block, count = split_irregular(text, file, separator, line)
        else:
            block = Block.from_cells(cells, line + np.arange(count), np.full(count, cells.width))
        yield block
        line += count


def split_regular(text: str, separator: str, count: int) -> pl.DataFrame | None:
    """The cells, provided that each line is one row, all are as wide, and quotes are standard."""
    edge = re.escape(separator) + "\n"
    standard = f'(?:[^"]*+(?<![^{edge}])(?:"[^"\n]*+")++(?=[{edge}]))*+[^"]*+'
    has_quotes = '"' in text
    if separator == " " or (has_quotes and not re.fullmatch(standard, text)):
        return None
    try:
        cells = pl.read_csv(
            text.encode(), has_header=False, separator=separator, infer_schema=False
        )
    except pl.exceptions.PolarsError:
        return None
    if cells.width == 1 and cells.to_series().has_nulls():
        return None  # only `csv` tells a blank line from an empty cell in quotes
    # Polars fills a short row without a word, so count the separators.
    surplus = text.count(separator) - count * (cells.width - 1)
    if has_quotes:
        surplus -= sum(
            cells.select(pl.all().str.count_matches(separator, literal=True).sum()).row(0)
        )
    return cells if cells.height == count and not surplus else None


def split_irregular(text: str, rest: TextIO, separator: str, line: int) -> tuple[Block, int]:
    """The rows and the number of lines they took. The last row may run on into `rest`."""
    row_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for text_line in chain(io.StringIO(text), iter(rest.readline, "")):
            row_lines.append(text_line)
            yield text_line.strip() + "\n" if separator == " " else text_line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True)
    count, used = text.count("\n"), 0
    rows, lines = [], []
    try:
        while used < count:
            rows.append(next(reader))
            lines.append(line + used)
            if len(row_lines) > 1:  # a break inside a cell, or a quote that swallows rows?
                list(csv.reader(row_lines, delimiter=separator, skipinitialspace=True, strict=True))
            used = reader.line_num
            row_lines.clear()
    except csv.Error as error:
        raise InputError(
            f"Line {line + used} opens a quote that is not closed properly, or has a cell that is "
            f"too long: {row_lines[0].strip()[:80]!r}. Close or remove the quote."
        ) from error
    return Block.from_rows(rows, lines), used
