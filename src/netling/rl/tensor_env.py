"""Environments in tensor operations, which compile into one loop with the agent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from netling.backends.guards import Watched
from netling.core import random
from netling.core.creation import as_tensor, zeros
from netling.core.dtypes import BOOL, FLOAT32, INT32, Array, DType, Shape
from netling.core.maths import clip, cos, sin, where
from netling.core.mode import no_grad, switched
from netling.core.random import Generator
from netling.core.shapes import broadcast_to, stack
from netling.core.tensor import Operand, Tensor
from netling.core.variable import Variable
from netling.errors import InputError, needs_extra, whole_number

if TYPE_CHECKING:
    import gymnasium

State = tuple[Tensor, ...]


class TensorEnv(Watched):
    """Many copies of an environment at once. A subclass sets the spaces and defines two methods.

    A state is a tuple of tensors, each with one row for each copy. The methods change no
    attribute, use `nl.where` for `if`, and draw from `nl.random`.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_episode_steps: int = 1000  # after which an episode is truncated

    def start(self, count: int) -> Sequence[Tensor]:
        """The first state of `count` episodes."""
        raise InputError(f"{type(self).__name__} needs a method `start(self, count)`.")

    def step(self, state: State, action: Tensor) -> tuple[Sequence[Tensor], Operand, Operand]:
        """The next state, the reward, and whether the episode has terminated."""
        raise InputError(f"{type(self).__name__} needs a method `step(self, state, action)`.")

    def observe(self, state: State) -> Tensor:
        """What the agent sees. By default, each tensor of the state is one of its numbers."""
        return stack([each.astype(FLOAT32) for each in state], axis=1)

    def render(self, state: tuple[Array, ...]) -> Array:
        """For `rl.record`: one copy's state as a picture of height x width x 3 bytes."""
        raise InputError(f"To be recorded, {type(self).__name__} needs `render(self, state)`.")

    def to_gymnasium(self) -> gymnasium.Env[Any, Any]:
        """One copy of it, as an ordinary Gymnasium environment."""
        from gymnasium.wrappers import TimeLimit

        from netling.rl.adapter import GymnasiumAdapter

        limit = whole_number("max_episode_steps", self.max_episode_steps)
        can_render = type(self).render is not TensorEnv.render
        return TimeLimit(GymnasiumAdapter(VectorEnv(self, 1, Generator(0)), can_render), limit)


class VectorEnv(Watched):
    """Calls a user's methods for `count` copies, and checks the shapes of what they return."""

    def __init__(self, env: TensorEnv, count: int, generator: Generator) -> None:
        self.env, self._count, self.random = env, count, generator
        self._name = type(env).__name__

    def start(self) -> State:
        with switched("generator", self.random):
            return self._as_state("start", self.env.start(self._count))

    def step(self, state: State, action: Tensor) -> tuple[State, Tensor, Tensor]:
        with switched("generator", self.random):
            result = self.env.step(state, action)
        if not isinstance(result, tuple) or len(result) != 3:
            raise InputError(f"{self._name}.step must return (state, reward, terminated).")
        after = self._as_state("step", result[0])
        shapes = [[(each.shape, str(each.dtype)) for each in one] for one in (state, after)]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{self._name}.step must keep the shapes and types of the state, {shapes[0]}, but "
                f"returned {shapes[1]}."
            )
        reward, terminated = result[1:]
        return (
            after,
            self._per_copy("reward", reward, FLOAT32),
            self._per_copy("ending", terminated, BOOL),
        )

    def observe(self, state: State) -> Tensor:
        """The observations as rows."""
        with switched("generator", self.random):
            seen = as_tensor(self.env.observe(state))
        shape: Shape = self._count, *(self.env.observation_space.shape or ())
        if seen.shape != shape and (len(shape) > 1 or seen.shape != (self._count, 1)):
            raise InputError(
                f"For {self._count} copies, {self._name}.observe must return shape {shape} to "
                f"match the observation space, but returned {seen.shape}."
            )
        return seen.astype(FLOAT32).reshape(self._count, -1)

    def _as_state(self, method: str, given: Any) -> State:
        if isinstance(given, tuple | list) and given:
            state = tuple(as_tensor(each).read() for each in given)
            if all(each.shape[:1] == (self._count,) for each in state):
                return state
        raise InputError(
            f"{self._name}.{method} must give the state as a tuple of tensors, each with one row "
            f"for each of the {self._count} copies, but gave {given!r:.200}."
        )

    def _per_copy(self, what: str, given: Operand, dtype: DType) -> Tensor:
        value = as_tensor(given).astype(dtype)
        if value.shape not in ((), (self._count,)):
            raise InputError(
                f"{self._name}.step must return one {what} for each copy, in shape "
                f"({self._count},), but returned shape {value.shape}."
            )
        return broadcast_to(value, (self._count,))


def state_variable(value: Tensor) -> Variable:
    return Variable(value, trainable=False, dtype=value.dtype)


class AutoresetEnv(Watched):
    """The copies of a tensor environment, each of which starts a new episode when one ends."""

    def __init__(self, env: TensorEnv, count: int, generator: Generator) -> None:
        self._vector = VectorEnv(env, count, generator)
        with switched("trace", None), no_grad():
            first = self._vector.start()
            self._state = [state_variable(each) for each in first]
            self.rows = state_variable(self._vector.observe(first))
            self._length, self._total = (state_variable(zeros(count, k)) for k in (INT32, FLOAT32))

    @property
    def variables(self) -> list[Variable]:
        """All that the next steps depend on."""
        return [*self._state, self.rows, self._length, self._total, self._vector.random.state]

    def restart(
        self, which: Tensor, state: State | None = None, rows: Tensor | None = None
    ) -> None:
        """Start new episodes in some copies, and leave the others with `state` and `rows`."""
        first = self._vector.start()
        fresh = [*first, self._vector.observe(first), as_tensor(0), as_tensor(0)]
        others = [*(state or self._state), self.rows if rows is None else rows]
        variables = [*self._state, self.rows, self._length, self._total]
        for variable, new, old in zip(variables, fresh, others + variables[-2:], strict=True):
            variable.assign(where(which.reshape(-1, *[1] * (variable.ndim - 1)), new, old))

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The rewards, next observations, `terminated`, `ended`, and each episode's total."""
        before = tuple(each.read() for each in self._state)
        state, rewards, terminated = self._vector.step(before, actions)
        rows = self._vector.observe(state)
        self._length += 1
        self._total += rewards
        ended = terminated | (self._length >= self._vector.env.max_episode_steps)
        total = self._total.read()
        self.restart(ended, state, rows)
        return rewards, rows, terminated, ended, total


class CartPole(TensorEnv):
    """CartPole-v1: push a cart left or right to keep a pole upright. Each step's reward is 1."""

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
    """Pendulum-v1: swing it up with a weak motor. A step costs more the farther from rest."""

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


def gymnasium_module() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError(needs_extra("An environment needs Gymnasium", "rl")) from None
    return gymnasium
