"""Where higher packages plug into lower ones, which never import them.

The package's `__init__` fills these in by name, so nothing loads before it is needed.
"""

from typing import Any

_registered: dict[str, list[str]] = {}


def register(point: str, *names: str) -> None:
    """Each name is "module" or "module:attribute"."""
    _registered.setdefault(point, []).extend(names)


def load(point: str) -> list[Any]:
    from pkgutil import resolve_name

    return [resolve_name(name) for name in _registered.get(point, [])]
