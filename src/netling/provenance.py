"""Telling netling's own classes and functions from the user's."""


def is_built_in(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("netling.")
