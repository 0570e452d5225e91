"""Native environments: CartPole-v1 and Pendulum-v1 in tensor operations.

A deep agent trains in one of these if the Gymnasium environment it was given is exactly the same.
"""

import math
from typing import Any

import numpy as np

from netling.core import random
from netling.core.maths import clip, cos, sin, where
from netling.core.shapes import stack
from netling.core.tensor import Tensor
from netling.rl.runner import gymnasium_module, time_limit, wrapper_chain
from netling.rl.tensor_env import State, TensorEnv


class CartPole(TensorEnv):
    """Push a cart left or right to keep a pole upright. Each step's reward is 1."""

    max_episode_steps = 500
    gravity, cart_mass, pole_mass, half_length = 9.8, 1.0, 0.1, 0.5
    force, seconds_per_step = 10.0, 0.02
    farthest, steepest = 2.4, math.radians(12)

    def __init__(self) -> None:
        spaces = gymnasium_module().spaces
        high = np.array([2 * self.farthest, np.inf, 2 * self.steepest, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)

    def start(self, count: int) -> State:
        return tuple(random.uniform((4, count), -0.05, 0.05))

    def step(self, state: State, action: Tensor) -> tuple[State, float, Tensor]:
        position, speed, angle, spin = state
        mass, lever = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        push = (where(action == 1, self.force, -self.force) + lever * spin**2 * sin(angle)) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos(angle) ** 2 / mass)
        spin_change = (self.gravity * sin(angle) - cos(angle) * push) / inertia
        speed_change = push - lever * spin_change * cos(angle) / mass
        time = self.seconds_per_step
        position, speed = position + time * speed, speed + time * speed_change
        angle, spin = angle + time * spin, spin + time * spin_change
        fallen = (abs(position) > self.farthest) | (abs(angle) > self.steepest)
        return (position, speed, angle, spin), 1.0, fallen


class Pendulum(TensorEnv):
    """Swing a pendulum up with a weak motor. Each step costs more the farther it is from rest."""

    max_episode_steps = 200
    gravity, mass, length, seconds_per_step = 10.0, 1.0, 1.0, 0.05
    most_torque, fastest = 2.0, 8.0

    def __init__(self) -> None:
        spaces = gymnasium_module().spaces
        high = np.array([1, 1, self.fastest], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-self.most_torque, self.most_torque, (1,))

    def start(self, count: int) -> State:
        return random.uniform(count, -math.pi, math.pi), random.uniform(count, -1, 1)

    def step(self, state: State, action: Tensor) -> tuple[State, Tensor, bool]:
        angle, spin = state
        torque = clip(action[:, 0], -self.most_torque, self.most_torque)
        from_top = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = from_top**2 + 0.1 * spin**2 + 0.001 * torque**2
        pull = 3 * self.gravity / (2 * self.length) * sin(angle)
        spin_change = pull + 3 / (self.mass * self.length**2) * torque
        spin = clip(spin + self.seconds_per_step * spin_change, -self.fastest, self.fastest)
        return (angle + self.seconds_per_step * spin, spin), -cost, False

    def observe(self, state: State) -> Tensor:
        angle, spin = state
        return stack([cos(angle), sin(angle), spin], axis=1)


_NATIVE_ENVS: dict[str, type[TensorEnv]] = {"CartPoleEnv": CartPole, "PendulumEnv": Pendulum}
# These attributes change during an episode, or do not affect the dynamics.
_IGNORED_ATTRIBUTES = {
    *("state", "last_u", "steps_beyond_terminated", "spec", "_np_random", "_np_random_seed"),
    *("render_mode", "screen", "surf", "clock", "isopen"),
}
_METHODS = "step", "reset", "_get_obs"


def native_env_of(env: Any) -> TensorEnv | None:
    """None if anything is different: a wrapper, an attribute, a method or the time limit."""
    from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

    *wrappers, core = layers = wrapper_chain(env)
    native = _NATIVE_ENVS.get(type(core).__name__)
    if (
        native is None
        or not all(map(_is_as_installed, layers))
        or not all(
            type(each) in (TimeLimit, OrderEnforcing, PassiveEnvChecker) for each in wrappers
        )
        or time_limit(env) != native.max_episode_steps
        or core.render_mode == "human"
    ):
        return None
    standard = type(core)()
    given, usual = (
        {n: v for n, v in vars(e).items() if n not in _IGNORED_ATTRIBUTES} for e in (core, standard)
    )
    same = given.keys() == usual.keys() and all(np.array_equal(given[n], usual[n]) for n in usual)
    spaces = [(each.observation_space, each.action_space) for each in (env, standard)]
    return native() if same and spaces[0] == spaces[1] else None


def _is_as_installed(layer: Any) -> bool:
    """Whether the class is Gymnasium's own, and nobody has replaced a method that matters."""
    methods = [getattr(layer, name) for name in _METHODS if hasattr(layer, name)]
    homes = [getattr(each, "__globals__", {}).get("__name__", "") for each in methods]
    return all(home.startswith("gymnasium.") for home in [type(layer).__module__, *homes])
