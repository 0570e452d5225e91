"""The errors that netling raises on purpose, and helpers that word them alike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

Choice = TypeVar("Choice")


class NetlingError(Exception):
    """The base of every error whose message is written for the user."""


class InputError(NetlingError, ValueError):
    """Data, a shape or a setting that cannot be used."""


class OutOfRangeError(InputError, IndexError):
    """An index or a class label beyond what exists."""


class ModelFileError(InputError):
    """A model file that cannot be read or written."""


class TooLargeError(InputError, MemoryError):
    """A request that cannot fit in memory."""


class TracingError(NetlingError, TypeError):
    """Python code that needs a tensor's value while that code is being compiled."""


class Diverged(NetlingError, ArithmeticError):
    """Training reached infinity or NaN. `run` holds the history up to that point."""

    def __init__(self, message: str, run: Any) -> None:
        super().__init__(message)
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.run)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `nl.train`. `model` is usable, and as good as it had become."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


def choose(what: str, name: object, choices: Mapping[str, Choice]) -> Choice:
    """Look a name up regardless of case, spaces, hyphens and underscores."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    spellings = {plain(key): key for key in choices}
    if isinstance(name, str) and plain(name) in spellings:
        return choices[spellings[plain(name)]]
    from difflib import get_close_matches

    close = get_close_matches(plain(str(name)), spellings, n=1)
    hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
    raise InputError(f"Unknown {what} {name!r}.{hint} The choices are: {', '.join(choices)}.")


def one_of(what: str, name: object, names: Iterable[str]) -> str:
    """`choose`, for the right spelling of the name itself."""
    return choose(what, name, {each: each for each in names})


def needs_extra(problem: str, extra: str) -> str:
    """The message for a library that is not installed."""
    return f'{problem}. Install it from the clone with: pip install ".[{extra}]"'


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return a setting that has to be an integer from `least` to `most`.

    `name` may be a `Message`, which `+` keeps and an f-string would not.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(name + f" must be a whole number of at least {least}, but is {value!r}.")
    if int(value) > most:
        raise InputError(name + f" may be at most {most:,}, but is {int(value):,}.")
    return int(value)


def number(name: str, value: object, least: float = 0.0, below: float = math.inf) -> float:
    """Return a setting that has to be a finite number from `least` up to, but not, `below`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < below:
        bounds = f"at least {least:g}" + (f" and below {below:g}" if below < math.inf else "")
        raise InputError(name + f" must be a number that is {bounds}, but is {value!r}.")
    return float(value)
