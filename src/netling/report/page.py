"""A page: a title, a verdict, and sections of blocks."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from netling.errors import InputError
from netling.files import write_atomically
from netling.report.blocks import Block, Text

if TYPE_CHECKING:
    from jinja2 import Template

Tone = Literal["good", "warning", "bad"]


class Section(NamedTuple):
    heading: str
    blocks: list[Block]


@dataclass(repr=False)
class Page:
    """It needs no other file, runs no script, and shows itself as a notebook cell's last value."""

    title: str
    verdict: str
    detail: str = ""  # under the verdict
    tone: Tone = "good"
    subtitle: str = ""
    sections: list[Section] = field(default_factory=list)
    path: Path | None = None  # where it was last saved

    def section(self, heading: str, *blocks: Block | str | None) -> Self:
        """Add a section, unless all its blocks are None or empty. Charts sit side by side."""
        present = [Text(each) if isinstance(each, str) else each for each in blocks if each]
        if present:
            self.sections.append(Section(heading, present))
        return self

    def html(self) -> str:
        return _template().render(page=self, whole=True)

    def save(self, path: str | PathLike[str]) -> Self:
        file = Path(path).expanduser()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, self.html().encode(errors="replace"), durable=False)
        except OSError as error:
            raise InputError(f"Cannot write the report {file}: {error.strerror}.") from None
        self.path = file
        return self

    def _repr_html_(self) -> str:
        return _template().render(page=self, whole=False)

    def __repr__(self) -> str:
        where = f"It is in {self.path}." if self.path else 'Write it with .save("report.html").'
        return f"{self.title}: {self.verdict} {where}"


@cache
def _template() -> Template:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("netling.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
