"""Dataclasses from the JSON of a model file, in which anything may stand."""

from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from netling.errors import ModelFileError

Record = TypeVar("Record")
_hints = cache(get_type_hints)


def rebuilt(kind: type[Record], saved: Any, place: str) -> Record:
    """The dataclass that `asdict` turned into `saved`, if each field is as it is annotated."""
    record: Record = _checked(kind, saved, place)
    return record


def expect(holds: object, place: str) -> None:
    if not holds:
        raise ModelFileError(
            f"The model file's description of its {place} is not valid. Save the model again."
        )


def _checked(kind: Any, value: Any, place: str) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        matching = (each for each in parts if type(value) is (get_origin(each) or each))
        return _checked(next(matching, parts[0]), value, place)
    if isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        # A field that a later version adds has a default, so that older files still open.
        needed = {
            each.name for each in fields(kind) if each.default is each.default_factory is MISSING
        }
        expect(isinstance(value, dict) and needed <= value.keys() <= hints.keys(), place)
        return kind(
            **{name: _checked(hints[name], value[name], f"{place}.{name}") for name in value}
        )
    if origin is dict:
        expect(isinstance(value, dict), place)
        return {key: _checked(parts[1], each, place) for key, each in value.items()}
    if origin is list:
        expect(isinstance(value, list), place)
        return [_checked(parts[0], each, place) for each in value]
    if origin is tuple:
        expect(isinstance(value, list) and len(value) == len(parts), place)
        return tuple(_checked(*pair, place) for pair in zip(parts, value, strict=True))
    allowed = {Any: (str, int, float, bool), float: (int, float)}.get(kind, (kind,))
    expect(type(value) in allowed and (type(value) is not int or abs(value) < 2**63), place)
    return value
