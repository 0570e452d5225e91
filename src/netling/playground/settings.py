"""All that can be set on the page. Links and messages are checked alike, here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any
from urllib.parse import parse_qs, urlencode

from netling.errors import InputError, choose, one_of
from netling.playground import choices
from netling.playground.points import SHAPES
from netling.playground.terms import TERMS

Reader = Callable[[str, Any], Any]  # from a setting's name and what was given to its value
_LONGEST_TEXT = 1000


def within(least: float, most: float, kind: type = float) -> Reader:
    def read(name: str, given: Any) -> Any:
        try:
            if least <= (value := kind(str(given))) <= most:
                return value
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        raise InputError(f"{name} must be {what} from {least:g} to {most:g}, but is {given!r:.40}.")

    return read


def text(name: str, given: Any) -> str:
    if not isinstance(given, str) or len(given) > _LONGEST_TEXT:
        raise InputError(
            f"{name} must be text of at most {_LONGEST_TEXT:,} characters, but is {given!r:.40}."
        )
    return given


def _among(names: Collection[str]) -> Reader:
    return lambda name, given: one_of(name, str(given)[:40], names)


def _several(read: Reader, least: int, most: int) -> Reader:
    def read_all(name: str, given: Any) -> tuple[Any, ...]:
        items = given if isinstance(given, list) else list(filter(None, str(given).split(",")))
        if not least <= len(items) <= most:
            raise InputError(f"{name} takes {least} to {most} entries, but has {len(items)}.")
        return tuple(read(f"Each entry of {name}", item) for item in items)

    return read_all


def _features(name: str, given: Any) -> tuple[str, ...]:
    chosen = _several(lambda _, each: _among(TERMS)("feature", each), 0, len(TERMS))(name, given)
    if not chosen:
        raise InputError("The network needs at least one input. Switch another feature on first.")
    return tuple(each for each in TERMS if each in chosen)


def _setting(default: Any, read: Reader, restarts: bool = True) -> Any:
    return field(default=default, metadata={"read": read, "restarts": restarts})


@dataclass(frozen=True)
class PageSettings:
    """A change to a setting that `restarts` begins a new run. With the others, the run goes on."""

    data: str = _setting("circle", _among([*SHAPES, "penguins", "table"]))
    noise: float = _setting(0.0, within(0, 0.5))
    test_share: float = _setting(0.3, within(0.1, 0.9))
    seed: int = _setting(0, within(0, 999_999, int))
    features: tuple[str, ...] = _setting(("x1", "x2"), _features)
    hidden: tuple[int, ...] = _setting(
        (5, 3), _several(within(1, choices.MOST_NEURONS, int), 0, choices.MOST_LAYERS)
    )
    activation: str = _setting("tanh", _among(choices.ACTIVATIONS))
    optimizer: str = _setting("Adam", _among(choices.OPTIMIZERS))
    l1: float = _setting(0.0, within(0, 1))
    l2: float = _setting(0.0, within(0, 1))
    dropout: float = _setting(0.0, within(0, 0.9))
    learning_rate: float = _setting(0.003, within(1e-6, 100), restarts=False)
    batch_size: int = _setting(16, within(1, 512, int), restarts=False)
    speed: int = _setting(60, within(1, 3000, int), restarts=False)  # epochs a second
    # For tables. Empty text leaves the choice to the playground.
    target: str = _setting("", text)
    task: str = _setting("", _among(["", "classification", "regression"]))
    ignore: tuple[str, ...] = _setting((), _several(text, 0, choices.MOST_COLUMNS))
    across: str = _setting("", text, restarts=False)
    up: str = _setting("", text, restarts=False)
    race_rate: float = _setting(0.1, within(1e-4, 10), restarts=False)
    race_x: float = _setting(-2.9, within(-3, 3), restarts=False)
    race_y: float = _setting(-1.6, within(-2, 2), restarts=False)

    def changed(self, changes: Mapping[str, Any]) -> PageSettings:
        """These settings with some replaced. One that is bad raises."""
        known = {each.name: each for each in fields(self)}
        values = {}
        for name, given in changes.items():
            setting = choose("setting", name[:40], known)
            values[setting.name] = setting.metadata["read"](setting.name, given)
        return replace(self, **values)

    def restarts(self, other: PageSettings) -> bool:
        names = [each.name for each in fields(self) if each.metadata["restarts"]]
        return any(getattr(self, name) != getattr(other, name) for name in names)

    @property
    def data_settings(self) -> tuple[Any, ...]:
        """While these stay the same, the data need not be made or read again."""
        points = self.noise, self.features
        return self.data, self.seed, self.test_share, points, self.target, self.task, self.ignore

    def to_query(self) -> str:
        """The settings that differ from the defaults, as the query of a link."""
        defaults = asdict(PageSettings())
        values = {name: value for name, value in asdict(self).items() if value != defaults[name]}
        for name in values.keys() & {"features", "hidden"}:
            values[name] = ",".join(map(str, values[name]))
        return urlencode(values, doseq=True, safe=",", errors="replace")

    @classmethod
    def from_query(cls, query: str) -> tuple[PageSettings, list[str]]:
        """The good settings of a link, and what is wrong with the others."""
        settings, problems = cls(), []
        for name, values in parse_qs(query.removeprefix("?"), keep_blank_values=True).items():
            try:  # a column's name may hold a comma, so `ignore` is repeated instead
                settings = settings.changed({name: values if name == "ignore" else values[-1]})
            except InputError as error:
                problems.append(f"A setting in the link was left out: {error}")
        return settings, problems[:5]
