"""The commands that train a model on data and use it.

The library is imported inside them, so that `--help` needs none of it.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from netling.cli import outputs
from netling.cli.app import app
from netling.cli.options import AsJson, Command, Data, ModelPath, with_options
from netling.errors import Diverged, InputError, Interrupted
from netling.files import when_released
from netling.messages import COMMAND, worded
from netling.options import Hyperparameters, PredictOptions, ReadOptions, option_names
from netling.tasks.config import Config

if TYPE_CHECKING:
    from netling.tasks.job import Job
    from netling.tasks.result import Result


def _with_device_and(kind: type) -> Callable[[Command], Command]:
    names = "device", *option_names(kind)
    return with_options(Config, kind, only=lambda option: option.name in names)


class _Train(TyperCommand):
    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        """`--pretrained` may stand alone, which Typer cannot declare."""
        if "--pretrained" not in arguments:
            return super().parse_args(context, arguments)
        after = arguments.index("--pretrained") + 1
        rest = arguments[after:]
        alone = [*arguments[:after], "auto", *rest]
        if not rest or rest[0].startswith("-"):
            return super().parse_args(context, alone)
        # In `train --pretrained photos`, the word that follows is the data.
        has_data = isinstance(self.make_parser(context).parse_args([*arguments])[0]["data"], str)
        return super().parse_args(context, arguments if has_data else alone)


@app.command(cls=_Train)
@with_options(Config, Hyperparameters, ReadOptions)
def train(
    data: Data,
    options: dict[str, Any],
    out: Annotated[Path | None, Option(help="Folder to write to; else a new one in runs.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model in --out.")] = False,
    resume: Annotated[bool, Option("--resume", help="Continue an unfinished run.")] = False,
    repair: Annotated[bool, Option("--repair", help="Try fixes, and keep the best.")] = False,
    repair_seconds: Annotated[float, Option(min=0, help="The time for trying them.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Train a model, score it on rows that it never saw, and save it with a report."""
    from netling.tasks.job import Job

    job = Job(data, options | {"verbose": 1}, COMMAND)
    run = outputs.RunFolder(out, data, job.options, overwrite, resume)
    origin = outputs.origin_of(data, options | {"repair": repair})
    if run.is_finished:
        run.say_finished(origin, as_json)
        return
    try:
        result = _trained(job, run, repair_seconds if repair else None, as_json)
    except Interrupted as interruption:
        interruption.model.save(path := run.model_path(is_whole=False))
        print("To go on, repeat the command with --resume.", file=sys.stderr)
        print(f"Interrupted. The model so far is in {path}", file=sys.stderr)
        raise typer.Exit(130) from None
    path = run.model_path(is_whole=True)
    result.model.network.metadata["origin"] = origin
    result.model.save(path)  # first, so that nothing below can lose it
    if repair and result.trials is None:
        try:
            result = result.repair(repair_seconds)
        except KeyboardInterrupt:
            print(f"Interrupted. The model without a repair is in {path}", file=sys.stderr)
            raise typer.Exit(130) from None
        result.model.network.metadata["origin"] = origin
        result.model.save(path)
    result.model_path = str(path)
    written = _reported(result, path.with_name(outputs.REPORT_NAME))
    if result.out_of_fold is not None:
        from netling.data.tables.writing import write_csv

        written["out_of_fold"] = str(path.with_name(outputs.OUT_OF_FOLD_NAME))
        write_csv(written["out_of_fold"], result.out_of_fold)
    elif overwrite:  # an earlier run's would pass for this model's
        when_released(lambda: path.with_name(outputs.OUT_OF_FOLD_NAME).unlink(missing_ok=True))
    run.close()
    outputs.show(result, result.to_json() if as_json else None, written | {"model": str(path)})


def _trained(
    job: "Job", run: outputs.RunFolder, repair_seconds: float | None, as_json: bool
) -> "Result":
    """A run that diverges ends with its findings, unless it may be repaired and a fix helps."""
    try:
        with run.checkpoints.kept():
            return job.train()
    except Diverged as error:
        from netling.tasks.findings import findings_of_run
        from netling.tasks.summary import describe_findings

        findings, trials = findings_of_run(error.run, job.options, COMMAND), None
        if repair_seconds is not None:
            trials, result = job.try_fixes(error.run, findings, repair_seconds)
            if result is not None:
                return result
        run.close()
        if as_json:
            tried = {"repair": trials.to_json()} if trials else {}
            print(json.dumps({"findings": list(map(asdict, findings))} | tried))
        elif trials:
            print(trials)
        message = " ".join(describe_findings(findings, trials is None, COMMAND).split())
        raise Diverged(f"{message} No model was saved.", error.run) from None


def _reported(result: "Result", path: Path) -> dict[str, str]:
    try:
        result.report(path)
    except Exception as error:  # the model and its score matter more
        print(f"The model is saved, but its report is not: {error}", file=sys.stderr)
        return {}
    return {"report": str(path)}


@app.command()
@_with_device_and(PredictOptions)
def predict(
    model: ModelPath,
    data: Annotated[list[str], Argument(help="Data as for `train`, or one or more images.")],
    options: dict[str, Any],
    out: Annotated[Path | None, Option(help="CSV file to write; else standard output.")] = None,
) -> None:
    """Write one row of predictions for each row of the data."""
    from netling.data.tables.writing import write_csv
    from netling.tasks import loading
    from netling.text import printable

    device = options.pop("device")
    wanted = PredictOptions(**options)
    if out is not None and out.exists():
        for kept in (model, model / outputs.MODEL_NAME, *map(Path, data)):
            if kept.exists() and out.samefile(kept):
                raise InputError(f"--out {out} would overwrite an input. Choose another name.")
    predictor = loading.load_predictor(model, device)
    if len(data) > 1 and not predictor.takes_several_files:
        raise InputError(f"This model predicts for one file at a time, but got {len(data)}.")
    predictor.refuse_other_extras(wanted)
    columns, notes = predictor.tabulate(data if len(data) > 1 else data[0], wanted)
    for note in notes:
        print(printable(worded(note, COMMAND)), file=sys.stderr)
    write_csv(out, columns)
    if out is not None:
        print(f"Wrote {len(next(iter(columns.values()))):,} predictions to {out}")


@app.command()
@_with_device_and(ReadOptions)
def evaluate(
    model: ModelPath, data: Data, options: dict[str, Any], as_json: AsJson = False
) -> None:
    """Score a model on data that includes the target."""
    from netling.tasks import loading

    predictor = loading.load_predictor(model, options.pop("device"))
    result = predictor.evaluate(data, **options)
    result.interface, result.model_path, result.source = COMMAND, str(model), data
    outputs.show(result, result.to_json() if as_json else None, {})


@app.command()
def export(model: ModelPath, out: Annotated[Path, Option(help="The .onnx file to write.")]) -> None:
    """Write a model as ONNX, with its preprocessing, to run it without netling."""
    from netling.tasks import loading

    loading.export(model, out)
    print(f"Wrote {out}")
