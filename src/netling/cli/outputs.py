"""A run's folder, and what `--resume` finds in it. No earlier result is overwritten unasked."""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from netling.errors import InputError
from netling.files import is_writable, write_atomically
from netling.messages import COMMAND
from netling.tasks.config import MODEL_NAME as MODEL_NAME

REPORT_NAME, OUT_OF_FOLD_NAME = "report.html", "out_of_fold.csv"
CHECKPOINT_FOLDER = "netling-checkpoint"  # it is there for as long as a run is unfinished
_OUTPUTS = MODEL_NAME, REPORT_NAME, OUT_OF_FOLD_NAME
_RECORD = Path(CHECKPOINT_FOLDER, "run.json")


def check_folder(out: Path | None, overwrite: bool) -> None:
    """Fail before training instead of after it."""
    folder = out or Path("runs")
    for path in [] if out is None or overwrite else [out / name for name in _OUTPUTS]:
        if path.exists():
            raise InputError(
                f"{path} exists. Choose another --out, or add --overwrite to replace it."
            )
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not is_writable(nearest):
        raise InputError(
            f"Cannot write into {folder}: {nearest} is no writable folder. Pass --out."
        )


def default_folder(data: str) -> Path:
    return Path("runs", re.sub(r"[^\w-]+", "-", Path(data).absolute().stem) or "run")


def model_path(out: Path | None, overwrite: bool, data: str) -> Path:
    """In `out`, or else in a new folder under `runs` that is named after the data."""
    if out is not None and (overwrite or not (out / MODEL_NAME).exists()):
        return out / MODEL_NAME
    # With `out` given, another run has finished there meanwhile; both models are kept.
    first = out or default_folder(data)
    first = first.resolve() if first.name in ("", "..") else first
    for number in count(1):
        folder = first if number == 1 else first.with_name(f"{first.name}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder / MODEL_NAME


def show(text: object, facts: dict[str, Any] | None, written: dict[str, str]) -> None:
    """Print a result and its files: as JSON if `facts` are given, and else as text."""
    if facts is not None:
        print(json.dumps(facts | written))
    else:
        print(text, *(f"Wrote {path}" for path in written.values()), sep="\n")


class RunFolder:
    """Nothing is made on disk until there is something to keep."""

    def __init__(
        self, out: Path | None, data: str, options: dict[str, Any], overwrite: bool, resume: bool
    ) -> None:
        self.out, self.data, self.overwrite = out, data, overwrite
        self.options = json.loads(json.dumps(options))
        self.folder = out or (self._latest_unfinished() if resume else None)
        record = _record_in(self.folder) if self.folder else None
        self.resumes = resume and record is not None and record["options"] == self.options
        if record is not None and not self.resumes and not overwrite:
            raise InputError(self._refusal(record["options"]))
        has_model = self.folder is not None and (self.folder / MODEL_NAME).exists()
        self.has_whole_model = record["has_whole_model"] if record and self.resumes else has_model
        self.is_finished = resume and has_model and record is None and not overwrite
        check_folder(self.folder, overwrite or self.resumes or self.is_finished)
        if resume and not self.resumes and not self.is_finished:
            print("There is no such run to resume, so it starts now.", file=sys.stderr)
        from netling.training.checkpoints import Checkpoints  # `--help` must not load NumPy

        earlier = self.folder / CHECKPOINT_FOLDER if self.folder and self.resumes else None
        self.checkpoints = Checkpoints(self._open, earlier, json.dumps(options))
        self._is_open = self.resumes

    def _latest_unfinished(self) -> Path | None:
        first = default_folder(self.data)
        folders = [
            folder
            for folder in first.parent.glob(f"{first.name}*")
            if re.fullmatch(r"(-\d+)?", folder.name.removeprefix(first.name))
            and (_record_in(folder) or {}).get("options") == self.options
        ]
        return max(folders, key=lambda each: (each / _RECORD).stat().st_mtime, default=None)

    def _refusal(self, earlier: dict[str, Any]) -> str:
        changes = [
            f"{_worded(name)} was {_shown(earlier.get(name))}, and is {_shown(value)}"
            for name, value in self.options.items()
            if earlier.get(name) != value
        ]
        if not changes:
            return (
                f"{self.folder} holds an unfinished run. Add --resume to continue it, or "
                "--overwrite to start again."
            )
        return (
            f"{self.folder} holds an unfinished run with other options: {'; '.join(changes)}. "
            "Repeat its options with --resume, choose another --out, or add --overwrite."
        )

    def _open(self) -> Path:
        """The folder for checkpoints. Its record marks the run as unfinished."""
        self.folder = self.folder or model_path(None, False, self.data).parent
        checkpoints = self.folder / CHECKPOINT_FOLDER
        if not self._is_open:
            shutil.rmtree(checkpoints, ignore_errors=True)  # of a run that is overwritten
            checkpoints.mkdir(parents=True, exist_ok=True)
            record = {"options": self.options, "has_whole_model": self.has_whole_model}
            write_atomically(self.folder / _RECORD, json.dumps(record).encode())
            self._is_open = True
        return checkpoints

    def model_path(self, is_whole: bool) -> Path:
        """Half a run replaces only its own earlier half, and never a whole one."""
        with suppress(OSError):  # saving the model will tell what is wrong
            self._open()
        if is_whole:
            return model_path(self.folder, self.overwrite or self.resumes, self.data)
        return model_path(self.folder, self.resumes and not self.has_whole_model, self.data)

    def say_finished(self, origin: dict[str, str], as_json: bool) -> None:
        """For a run that `is_finished`. It raises unless this very run made the model."""
        assert self.folder is not None
        _check_same_origin(model := self.folder / MODEL_NAME, origin)
        finished = f"The run in {self.folder} has finished, so nothing is resumed."
        print(finished, "To train again, add --overwrite.", file=sys.stderr)
        if as_json:
            print(json.dumps({"model": str(model)}))

    def close(self) -> None:
        """The run has ended, so there is nothing left to resume."""
        if self.folder is not None and self._is_open:
            shutil.rmtree(self.folder / CHECKPOINT_FOLDER, ignore_errors=True)
            with suppress(OSError):
                if self.out is None:
                    self.folder.rmdir()  # if a run that diverged has left it empty


def origin_of(data: str | None, options: dict[str, Any]) -> dict[str, str]:
    """A fingerprint of the data and of each option, which tells one finished run from another."""
    from netling.hashing import fingerprint

    given = {name: json.dumps(value) for name, value in options.items() if value is not None}
    if data is not None:
        given["data"] = str(_contents(data))
    return {name: fingerprint(text)[:16] for name, text in given.items()}


def _contents(data: str) -> list[str]:
    from netling.hashing import file_fingerprint

    path = Path(data).expanduser()
    if path.is_file():
        return [file_fingerprint(path)]
    if not path.is_dir():  # a pipe can be read only once, so it counts as new
        return [os.urandom(8).hex() if path.exists() else data.lower()]  # or a built-in name
    contents = []
    for each in filter(_is_data, sorted(path.rglob("*"))):
        with suppress(PermissionError):  # training cannot read it either
            contents.append(f"{each.relative_to(path)} {file_fingerprint(each)}")
    return contents


def _is_data(path: Path) -> bool:
    """A run's folder may lie within the folder of its data."""
    is_output = path.name in _OUTPUTS or CHECKPOINT_FOLDER in path.parts
    return not is_output and path.is_file()


def _check_same_origin(model: Path, origin: dict[str, str]) -> None:
    """Raise unless this very run made the model."""
    from netling.tasks.loading import load

    opened = load(model)
    # A predictor or an agent holds the network whose file this is.
    network = getattr(opened, "network", getattr(opened, "model", opened))
    saved = getattr(network, "metadata", {}).get("origin")
    if saved == origin:
        return
    difference = "that does not say what it was trained on"
    if isinstance(saved, dict):
        names = [name for name in origin | saved if saved.get(name) != origin.get(name)]
        difference = f"from a run with other {' and '.join(map(_worded, names))}"
    raise InputError(
        f"{model.parent} holds a finished model {difference}, so there is nothing to resume. "
        "Choose another --out, or add --overwrite to replace it."
    )


def _record_in(folder: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        return {"options": dict(record["options"]), "has_whole_model": record["has_whole_model"]}
    except (OSError, ValueError, TypeError, KeyError):
        return None


def _worded(name: str) -> str:
    """A command's argument has no dashes, unlike its options."""
    return name if name in ("data", "env") else COMMAND.option(name)


def _shown(value: Any) -> str:
    if value is None:
        return "not given"
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
