"""A tensor environment as a Gymnasium one, for evaluation, recording and the tabular agents."""

from typing import Any, Protocol

import gymnasium
import numpy as np

from netling.backends.jit import jit
from netling.core.creation import as_tensor
from netling.core.dtypes import UINT32, Array
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.errors import InputError

State = tuple[Tensor, ...]


class Simulator(Protocol):
    """One copy of the user's tensor environment `env`, which draws from `random`."""

    env: Any
    random: Generator

    def start(self) -> State: ...
    def step(self, state: State, action: Tensor) -> tuple[State, Tensor, Tensor]: ...
    def observe(self, state: State) -> Tensor: ...


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, simulator: Simulator, can_render: bool) -> None:
        self._simulator, self._env = simulator, simulator.env
        for name in "observation_space", "action_space":
            if getattr(getattr(self._env, name, None), "shape", None) is None:
                raise InputError(
                    f"{type(self._env).__name__} needs the attribute {name}, as a Box or Discrete "
                    "of gymnasium.spaces."
                )
            setattr(self, name, getattr(self._env, name))
        self.render_mode = "rgb_array" if can_render else None  # Gymnasium's recorders ask for it
        self._state: State = ()
        self._start, self._step = jit(_start), jit(_step)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator.random.state.assign(self.np_random.integers(2**32, dtype=UINT32))
        self._state, row = self._start(self._simulator)
        return self._observation(row), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = as_tensor(np.asarray(action, self.action_space.dtype)[None])
        self._state, row, reward, done = self._step(self._simulator, self._state, action)
        return self._observation(row), reward.item(), done.item(), False, {}

    def render(self) -> Any:
        return self._env.render(tuple(each.numpy()[0] for each in self._state))

    def _observation(self, row: Tensor) -> Array:
        space = self.observation_space
        return row.numpy().reshape(space.shape or ()).astype(space.dtype)[()]


def _start(simulator: Simulator) -> tuple[State, Tensor]:
    state = simulator.start()
    return state, simulator.observe(state)


def _step(
    simulator: Simulator, state: State, action: Tensor
) -> tuple[State, Tensor, Tensor, Tensor]:
    state, reward, terminated = simulator.step(state, action)
    return state, simulator.observe(state), reward, terminated
