"""The commands that train a model on data and use it.

The library is imported inside them, so that `--help` needs none of it.
"""

import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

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
    ModelPath,
    Numbers,
    Separator,
    Sheet,
    Target,
    Task,
    widths,
    without,
)
from netling.errors import Diverged, InputError, Interrupted

if TYPE_CHECKING:
    from netling.cli.resuming import RunFolder
    from netling.tasks.predictor import Result

_NOT_FOR_THE_LIBRARY = "out", "overwrite", "resume", "repair", "repair_seconds", "as_json"


@app.command()
def train(
    data: Data,
    target: Target = None,
    task: Task = None,
    numbers: Numbers = None,
    categories: Categories = None,
    dates: Dates = None,
    ignore: Ignore = None,
    keep_case: KeepCase = None,
    time: Annotated[str | None, Option(help="Score on the latest rows by this column.")] = None,
    group: Annotated[str | None, Option(help="Score on unseen values of this column.")] = None,
    window: Annotated[int | None, Option(help="Forecast from so many past steps.")] = None,
    horizon: Annotated[int | None, Option(help="Forecast so many steps ahead.")] = None,
    model: Annotated[str | None, Option(help="For images: cnn, or mlp for a dense one.")] = None,
    pretrained: Annotated[str | None, Option(help="Images: resnet18, or its folder.")] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Train its last block too.")] = False,
    test_share: Annotated[float | None, Option(help="Share of rows held out to score.")] = None,
    hidden: Annotated[str | None, Option(help="A plain network's widths, as in 128,64.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the training rows.")] = None,
    activation: Annotated[str | None, Option(help="relu, tanh, gelu, sigmoid, ...")] = None,
    dropout: Annotated[float | None, Option(help="Share of units dropped in training.")] = None,
    optimizer: Annotated[str | None, Option(help="adam, adamw, sgd, ranger, ...")] = None,
    learning_rate: Annotated[float | None, Option(help="The optimizer's step size.")] = None,
    batch_size: Annotated[int | None, Option(help="Rows in each step.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
    device: Device = "cpu",
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    out: Annotated[Path | None, Option(help="Folder to write to; else a new one in runs.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model in --out.")] = False,
    resume: Annotated[bool, Option("--resume", help="Continue an unfinished run.")] = False,
    repair: Annotated[bool, Option("--repair", help="Try fixes, and keep the best.")] = False,
    repair_seconds: Annotated[float, Option(min=0, help="The time for trying them.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Train a model, score it on rows that it never saw, and save it with a report."""
    options = without(locals(), "data", *_NOT_FOR_THE_LIBRARY)
    from netling.cli.resuming import RunFolder

    options |= {"hidden": None if hidden is None else widths(hidden), "verbose": 1}
    run = RunFolder(out, data, options, overwrite, resume)
    if out is not None and run.is_finished:
        advice = "To train again, add --overwrite."
        print(f"The run in {out} has finished, so nothing is resumed. {advice}", file=sys.stderr)
        if as_json:
            print(json.dumps({"model": str(out / outputs.MODEL_NAME)}))
        return
    try:
        result = _trained(data, options, run, repair_seconds if repair else None, as_json)
    except Interrupted as interruption:
        interruption.model.save(path := run.model_path(is_whole=False))
        print("To go on, repeat the command with --resume.", file=sys.stderr)
        print(f"Interrupted. The model so far is in {path}", file=sys.stderr)
        raise typer.Exit(130) from None
    path = run.model_path(is_whole=True)
    result.model.save(path)  # first, so that nothing below can lose it
    if repair and result.trials is None:
        try:
            result = result.repair(repair_seconds)
        except KeyboardInterrupt:
            print(f"Interrupted. The model without a repair is in {path}", file=sys.stderr)
            raise typer.Exit(130) from None
        result.model.save(path)
    written = _reported(result, path.with_name(outputs.REPORT_NAME))
    run.close()
    outputs.show(result, result.to_json() if as_json else None, written | {"model": str(path)})


def _trained(
    data: str,
    options: dict[str, Any],
    run: "RunFolder",
    repair_seconds: float | None,
    as_json: bool,
) -> "Result":
    """A run that diverges ends with its findings, unless it may be repaired and a fix helps."""
    from netling.tasks import entry

    try:
        with run.checkpoints.kept():
            return entry.train(data, **options)
    except Diverged as error:
        from netling.tasks.explaining import findings_of
        from netling.tasks.repairing import repaired
        from netling.tasks.wording import describe_findings

        findings, trials = findings_of(error.run, None, options), None
        if repair_seconds is not None:
            retrain = partial(entry.train, data, **options)
            result, trials = repaired(
                retrain, data, options, error.run, findings, None, repair_seconds
            )
            if result is not None:
                result.trials = trials
                return result
        run.close()
        if as_json:
            tried = {"repair": trials.to_json()} if trials else {}
            print(json.dumps({"findings": list(map(asdict, findings))} | tried))
        elif trials:
            print(trials)
        message = " ".join(describe_findings(findings, can_repair=trials is None).split())
        raise Diverged(f"{message} No model was saved.", error.run) from None


def _reported(result: "Result", path: Path) -> dict[str, str]:
    try:
        result.report(path)
    except Exception as error:  # the model and its score matter more
        print(f"The model is saved, but its report is not: {error}", file=sys.stderr)
        return {}
    return {"report": str(path)}


@app.command()
def predict(
    model: ModelPath,
    data: Annotated[list[str], Argument(help="Data as for `train`, or one or more images.")],
    out: Annotated[Path | None, Option(help="CSV file to write; else standard output.")] = None,
    device: Device = "cpu",
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
) -> None:
    """Write one row of predictions for each row of the data."""
    reading = without(locals(), "model", "data", "out", "device")
    from netling.data.tables.reading import ReadOptions
    from netling.data.tables.writing import write_csv
    from netling.tasks import entry
    from netling.text import printable

    options, path = ReadOptions(**reading), _model_file(model)
    if out is not None and out.exists():
        for kept in (path, *map(Path, data)):
            if kept.exists() and out.samefile(kept):
                raise InputError(f"--out {out} would overwrite an input. Choose another name.")
    predictor = entry.load_predictor(path, device)
    if len(data) > 1 and not predictor.takes_several:
        raise InputError(f"This model predicts for one file at a time, but got {len(data)}.")
    columns, notes = predictor.tabulate(data if len(data) > 1 else data[0], options)
    for note in notes:
        print(printable(note), file=sys.stderr)
    write_csv(out, columns)
    if out is not None:
        print(f"Wrote {len(next(iter(columns.values()))):,} predictions to {out}")


@app.command()
def evaluate(
    model: ModelPath,
    data: Data,
    device: Device = "cpu",
    sheet: Sheet = None,
    separator: Separator = None,
    encoding: Encoding = None,
    header: Header = None,
    decimal: Decimal = None,
    day_first: DayFirst = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on data that includes the target."""
    options = without(locals(), "model", "data", "as_json", "device")
    from netling.tasks import entry

    result = entry.load_predictor(_model_file(model), device).evaluate(data, **options)
    outputs.show(result, result.to_json() if as_json else None, {})


@app.command()
def export(model: ModelPath, out: Annotated[Path, Option(help="The .onnx file to write.")]) -> None:
    """Write a model as ONNX, with its preprocessing, to run it without netling."""
    from netling.tasks import entry

    entry.export(_model_file(model), out)
    print(f"Wrote {out}")


def _model_file(path: Path) -> Path:
    return path / outputs.MODEL_NAME if path.is_dir() else path
