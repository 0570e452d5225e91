"""Environments in tensor operations, which compile into one loop with the agent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from netling.backends.guards import Watched
from netling.core.creation import as_tensor
from netling.core.dtypes import BOOL, FLOAT32, Array, DType, Shape
from netling.core.mode import switched
from netling.core.random import Generator
from netling.core.shapes import broadcast_to, stack
from netling.core.tensor import Operand, Tensor
from netling.errors import InputError, whole_number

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


class VectorEnv:
    """Calls a user's methods for `count` copies, and checks the shapes of what they return."""

    def __init__(self, env: TensorEnv, count: int, random: Generator) -> None:
        self.env, self._count, self.random = env, count, random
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
