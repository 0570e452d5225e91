"""From the command's `--vary NAME=VALUES` to a grid."""

import math
import re
from collections.abc import Sequence
from typing import Any

from netling.errors import InputError, choose
from netling.sweeps.space import MOST_TRIALS, Between

_WHOLE = "width", "depth", "epochs", "batch_size"
_FRACTIONS = "learning_rate", "dropout"
_NAMES = {name: name for name in (*_WHOLE, *_FRACTIONS, "hidden", "activation", "optimizer")}
_AND_SO_ON = "...", "…"


def parse_grid(options: Sequence[str]) -> dict[str, Any]:
    grid: dict[str, Any] = {}
    for option in options:
        given, _, text = option.partition("=")
        parts = text.strip("[]() ").replace(",", " ").split()
        if not parts:
            raise InputError(f"--vary takes NAME=VALUES, such as width=8,32, but got {option!r}.")
        name = choose("setting", given, _NAMES | {"lr": "learning_rate"})
        if name in grid:
            raise InputError(f"{name} is varied twice. List all its values in one --vary.")
        grid[name] = _values(name, parts)
    if not grid:
        raise InputError(
            f"What is to be varied? Pass, say, --vary width=8,32. The names: {', '.join(_NAMES)}."
        )
    return grid


def _values(name: str, parts: list[str]) -> list[Any] | Between:
    if name == "hidden":
        return list(dict.fromkeys(map(_widths, parts)))
    if name not in (*_WHOLE, *_FRACTIONS):
        return list(dict.fromkeys(parts))
    if len(parts) == 1 and len(ends := re.split(r"\.\.+", parts[0])) == 2:
        return Between(_number(name, ends[0]), _number(name, ends[1]))
    values: list[float] = []
    for before, part in zip(["", *parts], parts, strict=False):
        if before in _AND_SO_ON:
            values += _up_to(name, values[-3:], _number(name, part))
        elif part not in _AND_SO_ON or part is parts[-1]:
            values.append(_number(name, part))
    return list(dict.fromkeys(values))


def _widths(text: str) -> tuple[int, ...]:
    if text.lower() in ("0", "none"):
        return ()
    if not re.fullmatch(r"[0-9]{1,9}([-xX×][0-9]{1,9})*", text):  # noqa: RUF001
        raise InputError(f"hidden takes networks such as 64,128x64,none, but got {text!r}.")
    return tuple(map(int, re.findall("[0-9]+", text)))


def _number(name: str, text: str) -> float:
    is_whole = name in _WHOLE
    try:
        if abs(value := int(text) if is_whole else float(text)) < 1e15:
            return value
    except ValueError:
        pass
    kind, example = ("whole numbers", "10,20,...,50") if is_whole else ("numbers", "0.001,0.01")
    raise InputError(f"{name} takes {kind}, as in {name}={example}, but got {text!r}.")


def _up_to(name: str, known: list[float], last: float) -> list[float]:
    """Go on by the factor of the last three values if that reaches `last`, or by the last step."""
    if len(known) > 1 and known[-1] != known[-2]:
        *_, previous, latest = known
        has_factor = len(known) == 3 and math.isclose(known[0] * latest, previous**2)
        if has_factor and min(*known, last) > 0:
            factor = latest / previous
            if steps := _steps(math.log(last / latest, factor)):
                return [_tidy(name, latest * factor**step) for step in steps]
        if steps := _steps((last - latest) / (latest - previous)):
            return [_tidy(name, latest + (latest - previous) * step) for step in steps]
    raise InputError(
        f"The values of {name} before the dots do not lead to {last:g} in at most "
        f"{MOST_TRIALS:,} steps. Write even steps (10,20,...,50) or three values of one factor "
        "(8,16,32,...,256)."
    )


def _steps(count: float) -> range:
    is_whole = count <= MOST_TRIALS and math.isclose(count, round(count))
    return range(1, round(count) + 1 if is_whole else 0)


def _tidy(name: str, value: float) -> float:
    return round(value) if name in _WHOLE else round(value, 12)
