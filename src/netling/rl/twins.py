"""Telling whether a Gymnasium environment is exactly one that netling has in tensor operations."""

from typing import Any

import numpy as np

from netling.rl.classic import CartPole, Pendulum
from netling.rl.game import layers_of, time_limit
from netling.rl.tensor_env import TensorEnv

_TWINS: dict[str, type[TensorEnv]] = {"CartPoleEnv": CartPole, "PendulumEnv": Pendulum}
# These attributes change in play, or say nothing of the rules.
_PASSING = {
    *("state", "last_u", "steps_beyond_terminated", "spec", "_np_random", "_np_random_seed"),
    *("render_mode", "screen", "surf", "clock", "isopen"),
}
_METHODS = "step", "reset", "_get_obs"


def twin_of(env: Any) -> TensorEnv | None:
    """None if anything is different: a wrapper, an attribute, a method or the time limit."""
    from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

    *wrappers, core = layers = layers_of(env)
    twin = _TWINS.get(type(core).__name__)
    if (
        twin is None
        or not all(map(_is_as_installed, layers))
        or not all(
            type(each) in (TimeLimit, OrderEnforcing, PassiveEnvChecker) for each in wrappers
        )
        or time_limit(env) != twin.max_episode_steps
        or core.render_mode == "human"
    ):
        return None
    standard = type(core)()
    given, usual = (
        {n: v for n, v in vars(e).items() if n not in _PASSING} for e in (core, standard)
    )
    same = given.keys() == usual.keys() and all(np.array_equal(given[n], usual[n]) for n in usual)
    spaces = [(each.observation_space, each.action_space) for each in (env, standard)]
    return twin() if same and spaces[0] == spaces[1] else None


def _is_as_installed(layer: Any) -> bool:
    """Whether the class is Gymnasium's own, and nobody has replaced a method that matters."""
    methods = [getattr(layer, name) for name in _METHODS if hasattr(layer, name)]
    homes = [getattr(each, "__globals__", {}).get("__name__", "") for each in methods]
    return all(home.startswith("gymnasium.") for home in [type(layer).__module__, *homes])
