"""The options of a `train` as the command or the call that repeats it."""

from __future__ import annotations

import shlex
from os import PathLike, fspath
from typing import Any

from netling.text import flag


def as_arguments(options: dict[str, Any]) -> list[str]:
    """Options as the command takes them."""
    arguments = []
    for name, value in options.items():
        if name == "hidden" and value is not None:
            value = (
                ",".join(map(str, value if isinstance(value, list | tuple) else [value])) or "none"
            )
        if name == "day_first" and value is False:
            name, value = "month_first", True
        if value is True:
            arguments.append(flag(name))
        elif value is not None and value is not False:
            for each in value if isinstance(value, list | tuple) else [value]:
                arguments += [flag(name), fspath(each) if isinstance(each, PathLike) else str(each)]
    return arguments


def reproduction(source: str | None, options: dict[str, Any]) -> str:
    """The command that trains the same model, or the call if the data was no file."""
    given = {name: value for name, value in options.items() if value is not None}
    given = {"target": given.get("target")} | given | {"seed": given.get("seed", 0)}
    given = {
        name: value
        for name, value in given.items()
        if name != "verbose" and (name, value) not in (("device", "cpu"), ("target", None))
    }
    if source is None:
        return f"nl.train({', '.join(['data', *(f'{k}={v!r}' for k, v in given.items())])})"
    path = "./" * source.startswith("-") + source
    return " ".join(map(quoted, ["netling", "train", path, *as_arguments(given)]))


def quoted(argument: str) -> str:
    """As `shlex.quote`, which would also quote plain Hangul."""
    is_plain = argument and all(each.isalnum() or each in "_-./,=" for each in argument)
    return argument if is_plain else shlex.quote(argument)
