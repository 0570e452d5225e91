"""The arguments that commands share, and the library's options as a command's."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from netling.errors import InputError
from netling.messages import COMMAND

Data = Annotated[
    str,
    Argument(
        help="A CSV, text, Excel, Parquet or .npz file, a folder of images or IDX files, or "
        "one of: penguins, digits, mnist, fashion-mnist."
    ),
]
ModelPath = Annotated[Path, Argument(help="A model file, or the folder that `train` wrote.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Command = Callable[..., None]


def with_options(
    *kinds: type, only: Callable[[Field[Any]], bool] = lambda option: True
) -> Callable[[Command], Command]:
    """Give a command the options that these dataclasses declare, in place of its `options`.

    That parameter gets their values as a dictionary.
    """
    declared = [each for kind in kinds for each in fields(kind) if each.metadata and only(each)]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            options = {each.name: given.pop(each.name) for each in declared}
            if options.get("hidden") is not None:
                options["hidden"] = _widths(options["hidden"])
            command(options=options, **given)

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command).parameters.values():
            parameters += map(_parameter, declared) if own.name == "options" else [own]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _parameter(option: Field[Any]) -> inspect.Parameter:
    kind = option.metadata["typed_as"] | None if "typed_as" in option.metadata else option.type
    flag = COMMAND.option(option.name)
    if option.type == bool | None:  # yes, no, or as the file suggests
        flag += "/" + COMMAND.option(option.name, False)
    annotation: Any = Annotated[kind, Option(flag, help=option.metadata["help"])]
    return inspect.Parameter(
        option.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=option.default,
        annotation=annotation,
    )


def _widths(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if text.strip().lower() in ("0", "none"):
        return []
    if not all(part.isdecimal() for part in parts):
        raise InputError(f"--hidden takes widths such as 128,64, or none, but got {text!r}.")
    return [int(part) for part in parts]
