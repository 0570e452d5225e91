"""Finished trials on disk, one line of JSON each, so that a sweep resumes after a kill."""

from __future__ import annotations

import json
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from netling.errors import InputError
from netling.files import write_atomically
from netling.sweeps.experiment import DIVERGED, OK, Experiment, Outcome, Trial
from netling.sweeps.fingerprint import fingerprint
from netling.sweeps.space import FIT_SETTINGS, Between, Space
from netling.sweeps.table import plain

JOURNAL_NAME = "trials.jsonl"
_FROM_DAMAGE = ValueError, TypeError, KeyError, OverflowError, RecursionError


class Journal:
    """The first line says which sweep it belongs to. The grid is no part of that: a trial's
    result depends on its own settings alone, so it stays true when values are added."""

    def __init__(self, folder: str | PathLike[str], experiment: Experiment) -> None:
        self.path, self._experiment = Path(folder).expanduser() / JOURNAL_NAME, experiment
        self._outcomes: dict[str, Outcome] = {}
        heading = {
            "data or split": fingerprint(
                [experiment.training, experiment.validation, experiment.columns]
            ),
            "model (build, or a value that it uses)": fingerprint(experiment.build),
            "seed": experiment.seed,
            "training options": fingerprint(experiment.options),
        }
        try:
            if self.path.exists():
                self._read(heading)
            else:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self.path, f"{json.dumps(heading)}\n".encode())
        except OSError as error:
            raise InputError(
                f"Cannot keep the sweep in {folder}: {error.strerror}. Choose another folder."
            ) from None

    def _read(self, heading: dict[str, Any]) -> None:
        first, *lines = self.path.read_bytes().split(b"\n")
        try:
            saved = dict(json.loads(first))
        except (ValueError, TypeError, RecursionError):
            raise InputError(
                f"{self.path} is damaged, or no sweep's record. Choose another folder."
            ) from None
        if changed := [name for name in heading if saved.get(name) != heading[name]]:
            raise InputError(
                f"{self.path.parent} holds another sweep, whose results would be wrong for this "
                f"one. What differs: {'; '.join(changed)}. Choose another folder, or delete "
                f"{self.path} to start again."
            )
        if not lines or lines[-1]:
            self._append("")  # or the next record would run on from an unfinished one
        for line in lines:
            with suppress(*_FROM_DAMAGE):  # a kill may have torn the line
                record = json.loads(line)
                if record["status"] in (OK, DIVERGED):  # a failure may have had a passing cause
                    scores = {name: float(value) for name, value in dict(record["scores"]).items()}
                    self._outcomes[record["key"]] = Outcome(
                        record["status"], scores, record["error"]
                    )

    def _key(self, trial: Trial) -> str:
        return fingerprint([sorted(self._experiment.settings(trial).items()), trial.repeat])

    def find(self, trial: Trial) -> Outcome | None:
        return self._outcomes.get(self._key(trial))

    def add(self, trial: Trial, outcome: Outcome) -> None:
        settings = {name: plain(value) for name, value in self._experiment.settings(trial).items()}
        record = {"settings": settings, "repeat": trial.repeat, **outcome._asdict()}
        self._append(json.dumps(record | {"key": self._key(trial)}))

    def _append(self, line: str) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(f"{line}\n".encode())
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. The trials so far are kept, and the "
                "same sweep with this folder goes on from them."
            ) from None


def settings_left_out(folder: Path, space: Space) -> list[str]:
    """The names for which the folder's trials had values that `space` does not try."""
    tried: dict[str, list[Any]] = {name: [] for name in space.axes}
    for line in (folder / JOURNAL_NAME).read_bytes().splitlines():
        with suppress(ValueError, TypeError, KeyError):
            for name, value in dict(json.loads(line)["settings"]).items():
                tried.setdefault(name, []).append(value)

    def is_kept(name: str, values: list[Any]) -> bool:
        axis = space.axes.get(name)
        if axis is None:  # the record has these also if they were not varied
            return name in FIT_SETTINGS and min(values) == max(values)
        if isinstance(axis, Between):
            return bool(values) and axis.low <= min(values) <= max(values) <= axis.high
        return bool(values) and set(values) <= set(map(plain, axis))

    return [name for name, values in tried.items() if not is_kept(name, values)]
