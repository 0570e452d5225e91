"""Checks of the agents' settings."""

from numbers import Real

import numpy as np

from netling.errors import InputError, whole_number

EXPLORATION = "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"


def check_shares(agent: object, *names: str) -> None:
    for name in names:
        value = getattr(agent, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise InputError(f"{name} must be a number from 0 to 1, but is {value!r}.")


def check_counts(agent: object, *names: str, least: int = 1, optional: bool = False) -> None:
    for name in names:
        if not optional or getattr(agent, name) is not None:
            whole_number(name, getattr(agent, name), least)


def check_flags(agent: object, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(agent, name), bool | np.bool_):
            raise InputError(f"{name} must be True or False, but is {value!r}.")
