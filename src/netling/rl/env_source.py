"""The ways to give an agent its environment: an id, an instance, a factory or a tensor one."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from pickle import PickleError
from typing import Any

from netling.errors import InputError
from netling.rl.native_envs import native_env_of
from netling.rl.runner import EnvRunner, gymnasium_module, time_limit
from netling.rl.spaces import Observations, actions_of, specs_of
from netling.rl.tensor_env import TensorEnv

_COPY_ERRORS = TypeError, ValueError, AttributeError, RuntimeError, OSError, copy.Error, PickleError


class EnvSource:
    """Makes the copies of one environment that training and evaluation need.

    An instance may stand for something unique, such as a robot, so it is used as it is, for both
    training and evaluation, and copied only if the user asks for several.
    """

    def __init__(self, given: Any) -> None:
        gymnasium = gymnasium_module()
        self._make: Callable[[], Any] | None = None
        if isinstance(given, str):
            self._make = partial(_from_id, given)
        elif callable(given) and not isinstance(given, gymnasium.Env):
            self._make = given
        first = self._make() if self._make else given
        self._tensor_env = first if isinstance(first, TensorEnv) else None
        if self._tensor_env is not None:
            self._make, first = self._tensor_env.to_gymnasium, self._tensor_env.to_gymnasium()
        if not isinstance(first, gymnasium.Env):
            is_vector = hasattr(first, "num_envs")
            hint = " For several copies, pass one environment and n_envs." if is_vector else ""
            raise InputError(
                "An environment is an id such as 'CartPole-v1', a gymnasium.Env, a function that "
                f"makes one, or an rl.TensorEnv, but got {first!r:.100}.{hint}"
            )
        self.observations = Observations(specs_of(first.observation_space, "observation"))
        self.actions = actions_of(*specs_of(first.action_space, "action"))
        self._runners = [self._runner(first)]
        self.name: str = (
            first.spec.id if first.spec else type(self._tensor_env or first.unwrapped).__name__
        )
        self._is_id = isinstance(given, str)

    @property
    def evaluation(self) -> EnvRunner:
        """The runner for whole episodes, as opposed to training."""
        env = self._tensor_env
        if env and time_limit(self._runners[0].env) != env.max_episode_steps:
            self._runners = [self._runner(env.to_gymnasium())]
        return self._runners[0]

    def training(self, n_envs: int | None, default: int) -> list[EnvRunner]:
        """`n_envs` runners, or else the `default` number if more can be made."""
        # Of a factory's environments, the first is kept for evaluation.
        first, count = (1, n_envs or default) if self._make else (0, n_envs or 1)
        while len(self._runners) < first + count:
            made = self._make() if self._make else self._copy()
            if self._make and made.unwrapped is self._runners[0].env.unwrapped:
                self._make = None  # it gives the same instance each time
                return self.training(n_envs, default)
            self._runners.append(self._runner(made))
        return self._runners[first : first + count]

    def native_env(self) -> TensorEnv | None:
        """The same environment in tensor operations, if there is one."""
        return self._tensor_env or native_env_of(self._runners[0].env)

    def registered_id(self) -> str | None:
        """The id that makes this very environment again, if there is one."""
        env = self._runners[0].env
        is_plain = self._is_id or (self._tensor_env is None and self.native_env() is not None)
        return env.spec.id if is_plain and env.spec else None

    def _runner(self, env: Any) -> EnvRunner:
        return EnvRunner(env, self.observations, self.actions)

    def _copy(self) -> Any:
        try:
            return copy.deepcopy(self._runners[0].env)
        except _COPY_ERRORS as error:
            raise InputError(
                f"n_envs needs copies of the environment, but it cannot be copied ({error}). Pass "
                "a function that makes a new one each time, or set n_envs=1."
            ) from error


def _from_id(name: str) -> Any:
    gymnasium = gymnasium_module()
    try:
        with warnings.catch_warnings():  # about the version that a bare name stands for
            warnings.filterwarnings("ignore", ".*(latest versioned environment|is out of date)")
            # A runner checks every step itself, and words its errors for the user.
            return gymnasium.make(name, disable_env_checker=True)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Cannot make the environment {name!r}: {error}{_hint(name)}") from None


def _hint(name: str) -> str:
    from difflib import get_close_matches

    registry = gymnasium_module().registry
    if name in registry:
        return ""
    ids = {each.lower(): each for each in registry}
    close = [ids[each] for each in get_close_matches(name.lower(), ids, n=3, cutoff=0.7)]
    return f" Try {' or '.join(close or ['CartPole-v1', 'Pendulum-v1', 'FrozenLake-v1'])}."
