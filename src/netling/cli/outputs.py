"""Where a run's results go. No earlier run's model or report is overwritten unasked."""

import json
import os
import re
from itertools import count
from pathlib import Path
from typing import Any

from netling.errors import InputError

MODEL_NAME, REPORT_NAME = "model.netling", "report.html"


def check_folder(out: Path | None, overwrite: bool) -> None:
    """Fail before training instead of after it."""
    folder = out or Path("runs")
    for path in [] if out is None or overwrite else [out / MODEL_NAME, out / REPORT_NAME]:
        if path.exists():
            raise InputError(
                f"{path} exists. Choose another --out, or add --overwrite to replace it."
            )
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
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
