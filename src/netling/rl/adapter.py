"""A tensor environment as a Gymnasium one, for evaluation, recording and the tabular agents."""

from typing import Any

import gymnasium
import numpy as np

from netling.backends.jit import jit
from netling.core.creation import as_tensor
from netling.core.dtypes import UINT32, Array
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.errors import InputError, whole_number
from netling.rl.tensor_env import Copies, State, TensorEnv


def adapted(env: TensorEnv) -> gymnasium.Env[Any, Any]:
    limit = whole_number("max_episode_steps", env.max_episode_steps)
    return gymnasium.wrappers.TimeLimit(OneCopy(env), limit)


class OneCopy(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, rules: TensorEnv) -> None:
        for name in "observation_space", "action_space":
            if getattr(getattr(rules, name, None), "shape", None) is None:
                raise InputError(
                    f"{type(rules).__name__} needs the attribute {name}, as a Box or Discrete of "
                    "gymnasium.spaces."
                )
        self.observation_space, self.action_space = rules.observation_space, rules.action_space
        self.rules, self._random = rules, Generator(0)
        self._copy = Copies(rules, 1, self._random)
        self._state: State = ()
        if type(rules).render is not TensorEnv.render:  # Gymnasium's recorders ask for the mode
            self.render_mode = "rgb_array"
        # The rules are an argument, so that a change to one of their attributes is noticed.
        self._start, self._step = jit(_start), jit(_step)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._random.state.assign(self.np_random.integers(2**32, dtype=UINT32))
        self._state, seen = self._start(self.rules, self._copy)
        return self._observation(seen), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = as_tensor(np.asarray(action, self.action_space.dtype)[None])
        self._state, seen, reward, ended = self._step(self.rules, self._copy, self._state, actions)
        return self._observation(seen), reward.item(), ended.item(), False, {}

    def render(self) -> Any:
        return self.rules.render(tuple(each.numpy()[0] for each in self._state))

    def _observation(self, seen: Tensor) -> Array:
        space = self.observation_space
        return seen.numpy().reshape(space.shape or ()).astype(space.dtype)[()]


def _start(_: TensorEnv, copy: Copies) -> tuple[State, Tensor]:
    state = copy.start()
    return state, copy.observe(state)


def _step(
    _: TensorEnv, copy: Copies, state: State, action: Tensor
) -> tuple[State, Tensor, Tensor, Tensor]:
    state, reward, terminated = copy.step(state, action)
    return state, copy.observe(state), reward, terminated
