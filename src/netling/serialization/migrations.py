"""Bringing a model file of an earlier format version up to the current one."""

from typing import Any

from netling.core.dtypes import Array


def upgrade(description: dict[str, Any], arrays: dict[str, Array], version: int) -> None:
    """Change what was read from a file of this version, in place."""
