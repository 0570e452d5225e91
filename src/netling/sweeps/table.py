"""A sweep's results, one row for each combination of hyperparameters."""

from collections.abc import Iterable, Sequence
from os import PathLike
from textwrap import shorten
from typing import Any

from netling.errors import one_of
from netling.serialization.configuration import encode
from netling.text import amount, printable, table

_MOST_ROWS_SHOWN = 40
_MOST_ERRORS_SHOWN = 3


class Table(list[dict[str, Any]]):
    """A list of dictionaries. `table["val_loss"]` is a column.

    `ranked` has the rows that have a score, from best to worst.
    """

    def __init__(self, rows: Iterable[dict[str, Any]] = (), ranking: Sequence[int] = ()) -> None:
        super().__init__(rows)
        self.ranked: list[dict[str, Any]] = [self[place] for place in ranking]

    @property
    def columns(self) -> list[str]:
        return list(self[0]) if self else []

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        name = key if key in self.columns else one_of("column", key, self.columns)
        return [row[name] for row in self]

    def _plain_columns(self) -> dict[str, list[Any]]:
        """A column that mixes numbers with other things becomes text."""
        columns = {name: list(map(plain, self[name])) for name in self.columns}
        for name, values in columns.items():
            kinds = {type(value) for value in values if value is not None}
            if len(kinds) > 1:
                kind = float if kinds == {int, float} else str
                columns[name] = [None if value is None else kind(value) for value in values]
        return columns

    def to_pandas(self) -> Any:
        import pandas  # type: ignore[import-untyped]

        return pandas.DataFrame(self._plain_columns())

    def to_polars(self) -> Any:
        import polars

        return polars.DataFrame(self._plain_columns())

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write a file that a spreadsheet opens safely."""
        from netling.data.tables.writing import write_csv  # it loads Polars

        write_csv(path, self.to_polars().to_dict())

    def __repr__(self) -> str:
        """The best row is starred. Of a long table, only the best rows are shown."""
        if not self:
            return "No trial has finished."
        is_long = len(self) > _MOST_ROWS_SHOWN
        rows = (self.ranked or self)[: _MOST_ROWS_SHOWN // 2] if is_long else self
        names = [name for name in self.columns if name not in ("status", "error")]
        names = [name for name in names if not _is_score(name) or not name.endswith("_std")]
        best = next(iter(self.ranked), None)
        cells = [["", *names, ""]] + [
            ["*" if row is best else "", *(_cell(row, name) for name in names), _remark(row)]
            for row in rows
        ]
        lines = [table(cells, left=(0, len(names) + 1))]
        if is_long:
            which = "The best" if self.ranked else "The first"
            lost = sum(row["status"] != "ok" for row in self)
            lines.append(f"{which} {len(rows)} of {len(self):,} rows; {lost:,} failed or diverged.")
        errors = dict.fromkeys(row["error"] for row in self if row["status"] == "failed")
        for error in list(errors)[:_MOST_ERRORS_SHOWN]:
            lines.append(f"Failed: {shorten(printable(error), 400, placeholder=' ...')}")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Notebooks would otherwise show the dictionaries."""
        printer.text(repr(self))


def plain(value: Any) -> Any:
    """A setting as a number or as text."""
    return value if value is None or type(value) in (bool, int, float) else label(value)


def label(value: Any) -> str:
    """A setting as a person would write it."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(label, value))}]"
    if hasattr(value, "__name__"):
        return str(value.__name__)
    if isinstance(described := encode(value), dict) and "class" in described:
        first = [label(each) for each in described["settings"].values() if isinstance(each, float)]
        return f"{described['class']}({first[0]})" if first else str(described["class"])
    return type(value).__name__ if " at 0x" in str(value) else str(value)


def _is_score(name: str) -> bool:
    return name.startswith(("val_", "train_loss"))


def _cell(row: dict[str, Any], name: str) -> str:
    if not _is_score(name):
        return label(row[name])
    spread = row.get(f"{name}_std")
    return _figure(row[name]) + ("" if spread is None else f" ± {spread:#.2g}")


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return amount(value) if 1000 <= abs(value) < 1e9 else f"{value:#.4g}"


def _remark(row: dict[str, Any]) -> str:
    return {"ok": "", "failed": "failed"}.get(row["status"], f"diverged {row['error']}")
