"""Telling whether data, settings and the user's code are what they were in another process."""

import re
from collections.abc import Iterator, Mapping, Set
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from netling import hashing
from netling.backends.guards import content_of, is_library


def fingerprint(value: Any) -> str:
    """A hash of a value and of all that it refers to. Comments and line numbers play no part."""
    return hashing.fingerprint(_digest(value, {}))[:32]


def _digest(value: Any, seen: dict[int, tuple[Any, bytes]]) -> bytes:
    """`seen` keeps each object alive, or a later one could get its id."""
    if value is None or isinstance(value, int | float | complex | str | bytes | range):
        return f"{value!r},".encode()
    if id(value) not in seen:
        seen[id(value)] = value, b"itself"  # for whatever refers back to it
        parts: list[Any]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            parts = [f"{value.dtype}{value.shape}", value]
        else:
            parts = [_digest(part, seen) for part in _parts(value)]
        seen[id(value)] = value, bytes.fromhex(hashing.fingerprint(type(value).__name__, *parts))
    return seen[id(value)][1]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Set):
        yield from sorted(map(fingerprint, value))
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property | staticmethod | classmethod):
        yield value.fget if isinstance(value, property) else value.__func__
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, type):
        yield value.__qualname__
        if not is_library(value.__module__):
            yield value.__bases__
            for name, member in vars(value).items():
                if isinstance(member, FunctionType) or not name.startswith("__"):
                    yield name, member
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield array.tolist() if array.dtype.hasobject else array
    elif hasattr(value, "__wrapped__"):
        yield value.__wrapped__
    elif hasattr(value, "__dict__") and _has_stable_attributes(type(value)):
        ignored = getattr(value, "_unwatched", ())
        yield type(value)
        yield {name: each for name, each in vars(value).items() if name not in ignored}
    else:
        yield re.sub(r" at 0x\w+", "", repr(value))


def _has_stable_attributes(kind: type) -> bool:
    """Those of other libraries' objects, such as loggers, change from run to run."""
    package = kind.__module__.partition(".")[0]
    return package in ("netling", "types", "argparse") or not is_library(kind.__module__)


def _parts_of_function(function: FunctionType) -> Iterator[Any]:
    yield [content_of(cell) for cell in function.__closure__ or ()]
    if is_library(function.__module__ or ""):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = sorted(_mentioned(function.__code__))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    yield used
    for module in used:
        if isinstance(module, ModuleType) and not is_library(module.__name__):
            yield [vars(module).get(name) for name in names]


def _mentioned(code: CodeType) -> set[str]:
    """The names in some code. Strings count too, for the sake of `getattr`."""
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    return names.union(*(_mentioned(each) for each in code.co_consts if isinstance(each, CodeType)))
