"""Checked dataclasses from the JSON of a model file, in which anything may stand."""

from typing import Any, TypeVar

from netling.errors import ModelFileError

Record = TypeVar("Record")


def from_json(kind: type[Record], saved: Any, place: str) -> Record:
    """The record that `to_json` turned into `saved`, if each field is as it is annotated."""
    import msgspec

    try:
        return msgspec.convert(saved, kind)
    except msgspec.ValidationError as error:
        raise _invalid(place, f" ({error})") from None


def to_json(record: object) -> Any:
    import msgspec

    return msgspec.to_builtins(record)


def require_valid(holds: object, place: str) -> None:
    """For what annotations cannot say, such as that two lengths agree."""
    if not holds:
        raise _invalid(place, "")


def _invalid(place: str, detail: str) -> ModelFileError:
    return ModelFileError(
        f"The model file's description of its {place} is not valid{detail}. Save the model again."
    )
