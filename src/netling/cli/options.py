"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from netling.errors import InputError

Data = Annotated[
    str,
    Argument(
        help="A CSV, text, Excel, Parquet or .npz file, a folder of images or IDX files, or "
        "one of: penguins, digits, mnist, fashion-mnist."
    ),
]
ModelPath = Annotated[Path, Argument(help="A model file, or the folder that `train` wrote.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Sheet = Annotated[str | None, Option(help="Excel: the sheet's name, or its number from 1.")]
Separator = Annotated[str | None, Option(help="Text files: what stands between cells.")]
Encoding = Annotated[str | None, Option(help="Text files: such as utf-8 or cp949.")]
Header = Annotated[int | None, Option(help="The line with the column names; 0 for none.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read a date like 01/02/2024.")
]
Device = Annotated[str, Option(help="cpu, gpu, or jax for JAX's default device.")]
Target = Annotated[list[str] | None, Option(help="The column to predict, or several: a,b.")]
Task = Annotated[str | None, Option(help="classification or regression.")]
Numbers = Annotated[list[str] | None, Option(help="Columns to use as numbers.")]
Categories = Annotated[list[str] | None, Option(help="Columns to use as categories.")]
Dates = Annotated[list[str] | None, Option(help="Columns to use as dates.")]
Ignore = Annotated[list[str] | None, Option(help="Columns to leave out.")]
KeepCase = Annotated[list[str] | None, Option(help="Columns in which Aa and aa differ.")]


def without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    """A command's options have the library's names, so most are passed on as they are."""
    return {name: value for name, value in arguments.items() if name not in names}


def widths(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if text.strip().lower() in ("0", "none"):
        return []
    if not all(part.isdecimal() for part in parts):
        raise InputError(f"--hidden takes widths such as 128,64, or none, but got {text!r}.")
    return [int(part) for part in parts]
