"""A user's table, kept in memory. It is on disk only while it is being read."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from netling.data.tables.reading import RawTable, read_table
from netling.errors import InputError, choose
from netling.messages import worded
from netling.options import ReadOptions
from netling.playground.choices import MOST_BYTES, MOST_CLASSES, MOST_COLUMNS, MOST_ROWS
from netling.playground.settings import Reader, text, within
from netling.playground.transport import scratch_file
from netling.playground.wording import PAGE
from netling.tasks.config import Config
from netling.tasks.heads.choosing import head_for_columns

_READERS: dict[str, Reader] = {
    "sheet": text,
    "separator": text,
    "encoding": text,
    "header": within(0, 1000, int),
    "decimal": text,
    "day_first": lambda name, given: choose(name, given, {"yes": True, "no": False}),
}
_ROLES: dict[str, Reader] = {"numbers": text, "categories": text}
_PACKING = 10  # about how many times larger a workbook is when unpacked
_TARGET_NAME = re.compile(r"(?i)^(target|label|class|y|species|survived|churn|정답|라벨|결과)$")


class Upload:
    """`name` is only ever shown and quoted. `reading` holds the command's options for reading."""

    def __init__(self, name: str, content: bytes, reading: Mapping[str, Any]) -> None:
        self.name, self.content = name, content
        self.options = {
            option: read(option, reading[option])
            for option, read in (_READERS | _ROLES).items()
            if option in reading
        }
        reading = {option: self.options[option] for option in self.options.keys() & _READERS}
        self._check_size(len(content), MOST_BYTES, "bytes")
        with self.on_disk() as path:
            self._check_packed(path)
            table = read_table(path, ReadOptions(**reading))
        self._check_size(len(table), MOST_ROWS, "rows")
        self._check_size(len(table.names), MOST_COLUMNS, "columns")
        self.names, self.likely_target = table.names, _likely_target(table)

    def _check_size(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise InputError(
                f"{self.name} has {count:,} {what}, but the playground takes up to {most:,}. "
                "Use a part of it here, and all of it with `netling train`."
            )

    def _check_packed(self, path: Path) -> None:
        """A small workbook or Parquet file can hold far too much to read. Each says how much."""
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as workbook:
            size = sum(each.file_size for each in workbook.infolist())
            self._check_size(size, _PACKING * MOST_BYTES, "bytes when unpacked")
        if self.content.startswith(b"PAR1"):
            import polars as pl

            with suppress(pl.exceptions.PolarsError):  # the reader words what is wrong with it
                rows = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
                self._check_size(rows, MOST_ROWS, "rows")

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        try:
            with scratch_file(self.content) as path:
                yield path
        except InputError as error:
            raise InputError(worded(error, PAGE).replace(str(path), self.name)) from None


def _likely_target(table: RawTable) -> str:
    """One that is named like a target, or else the last column that can be predicted."""
    for name in [*filter(_TARGET_NAME.match, table.names), *reversed(table.names)]:
        with suppress(InputError):
            head, _ = head_for_columns(table, [name], Config())
            if len(head.classes or ()) <= MOST_CLASSES:
                return name
    return table.names[-1]
