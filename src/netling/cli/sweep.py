"""`netling sweep`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from netling.cli import outputs
from netling.cli.app import app
from netling.cli.options import (
    AsJson,
    Categories,
    Data,
    Dates,
    DayFirst,
    Decimal,
    Device,
    Encoding,
    Header,
    Ignore,
    KeepCase,
    Numbers,
    Separator,
    Sheet,
    Target,
    Task,
    widths,
    without,
)
from netling.errors import InputError

_VARY = (
    "NAME=VALUES, once for each of: width, depth, hidden, epochs, learning_rate, batch_size, "
    "dropout, activation, optimizer. Such as width=10,20,...,150 or hidden=64,128x64; with "
    "--trials, also a range: learning_rate=0.0001..0.1."
)
_READING = "sheet", "separator", "encoding", "header", "decimal", "day_first"
_RUNNING = "repeats", "trials", "workers", "scheduler"
_WRITTEN = {"model": outputs.MODEL_NAME, "csv": "table.csv", "plot": "sweep.png"}


@app.command()
def sweep(
    data: Data,
    target: Target = None,
    vary: Annotated[list[str] | None, Option(help=_VARY)] = None,
    repeats: Annotated[int, Option(help="Seeds to train each combination with.")] = 1,
    trials: Annotated[int | None, Option(help="Let Optuna pick so many combinations.")] = None,
    workers: Annotated[int | None, Option(help="Processes to use; else one a core.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    task: Task = None,
    numbers: Numbers = None,
    categories: Categories = None,
    dates: Dates = None,
    ignore: Ignore = None,
    keep_case: KeepCase = None,
    time: Annotated[str | None, Option(help="Judge on the latest rows by this column.")] = None,
    group: Annotated[str | None, Option(help="Judge on unseen values of this column.")] = None,
    test_share: Annotated[float | None, Option(help="Share of rows to score the best.")] = None,
    hidden: Annotated[str | None, Option(help="For all trials: widths, as in 128,64.")] = None,
    epochs: Annotated[int | None, Option(help="For all trials; each keeps its best.")] = None,
    activation: Annotated[str | None, Option(help="For all trials.")] = None,
    dropout: Annotated[float | None, Option(help="For all trials.")] = None,
    optimizer: Annotated[str | None, Option(help="For all trials.")] = None,
    learning_rate: Annotated[float | None, Option(help="For all trials.")] = None,
    batch_size: Annotated[int | None, Option(help="For all trials.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same table.")] = 0,
    device: Device = "cpu",
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    out: Annotated[Path | None, Option(help="Folder to write to, or to resume from.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a network for each combination of settings, and keep the best."""
    given = without(locals(), "data", "vary", "hidden", "out", "as_json")
    from netling.data.tables.reading import ReadOptions
    from netling.sweeps import SweepInterrupted, networks, preparing, varying
    from netling.sweeps.space import Space
    from netling.tasks.settings import Settings

    reading, running = ({name: given.pop(name) for name in each} for each in (_READING, _RUNNING))
    settings = Settings(**given, hidden=None if hidden is None else widths(hidden))
    grid = varying.parse_grid(vary or [])
    Space(grid).count(trials, repeats)
    networks.check_grid(grid, settings)
    _check_folder(out, grid)
    prepared = preparing.prepare(data, settings, ReadOptions(**reading))
    folder = out or outputs.model_path(None, False, data).parent
    print(f"Keeping trials in {folder}. To resume, repeat with --out {folder}", file=sys.stderr)
    try:
        found = prepared.sweep(grid, settings, out=folder, **running)
    except SweepInterrupted as interruption:
        print(interruption.result)
        print(f"Interrupted. To go on, repeat with --out {folder}", file=sys.stderr)
        raise typer.Exit(130) from None
    result = prepared.judge(found.best)
    paths = {kind: str(folder / name) for kind, name in _WRITTEN.items()}
    result.model.save(paths["model"])
    found.table.to_csv(paths["csv"])
    found.plot(paths["plot"])
    facts = {"table": found.table, "monitor": found.monitor, "best": found.best_settings}
    parts = replace(result, scores=None), found, replace(result, columns=[], notes=[])
    text = "" if as_json else "\n\n".join(filter(None, map(str, parts)))
    outputs.show(text, result.to_json() | facts if as_json else None, paths)


def _check_folder(out: Path | None, grid: dict[str, Any]) -> None:
    """A resumed sweep replaces its own files, but only with ones that hold as much."""
    from netling.sweeps.journal import JOURNAL_NAME, settings_left_out
    from netling.sweeps.space import Space

    outputs.check_folder(out, overwrite=True)
    written = [out / name for name in _WRITTEN.values() if out and (out / name).exists()]
    if out is None or not written:
        return
    if not (out / JOURNAL_NAME).exists():
        raise InputError(f"{written[0]} exists, and is no sweep's. Choose another --out.")
    if names := settings_left_out(out, Space(grid)):
        raise InputError(
            f"{out} holds a sweep with other values of {' and '.join(names)}, whose table and best "
            "model would be lost. List its values too, or choose another --out."
        )
