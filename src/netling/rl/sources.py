"""The ways to give an agent its environment: an id, an instance, a factory or a tensor one."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from netling.errors import InputError, needs_extra
from netling.rl.game import Game, time_limit
from netling.rl.spaces import Observations, actions_of, parts_of
from netling.rl.tensor_env import TensorEnv


def gymnasium_module() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError(needs_extra("An environment needs Gymnasium", "rl")) from None
    return gymnasium


class Source:
    """Hands out games of one environment.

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
        self._rules = first if isinstance(first, TensorEnv) else None
        if self._rules is not None:
            self._make, first = self._rules.to_gymnasium, self._rules.to_gymnasium()
        if not isinstance(first, gymnasium.Env):
            is_vector = hasattr(first, "num_envs")
            raise InputError(
                "An environment is an id such as 'CartPole-v1', a gymnasium.Env, a function that "
                f"makes one, or an rl.TensorEnv, but got {first!r:.100}."
                + " For several copies, pass one environment and n_envs."
                * is_vector
            )
        self.observations = Observations(parts_of(first.observation_space, "observation"))
        self.actions = actions_of(*parts_of(first.action_space, "action"))
        self._games = [self._game(first)]
        self.name: str = (
            first.spec.id if first.spec else type(self._rules or first.unwrapped).__name__
        )
        self._is_id = isinstance(given, str)

    @property
    def evaluation(self) -> Game:
        """The game for whole episodes, as opposed to training."""
        if self._rules and time_limit(self._games[0].env) != self._rules.max_episode_steps:
            self._games = [self._game(self._rules.to_gymnasium())]
        return self._games[0]

    def training(self, wanted: int | None, usual: int) -> list[Game]:
        """As many games as are `wanted`, or else the `usual` number if there is a way to more."""
        while len(self._games) < (1 + (wanted or usual) if self._make else wanted or 1):
            made = self._make() if self._make else self._copy()
            if made.unwrapped is self._games[0].env.unwrapped:
                self._make = None  # the factory gives the same one each time
            else:
                self._games.append(self._game(made))
        return self._games[1 : 1 + (wanted or usual)] if self._make else self._games[: wanted or 1]

    def in_tensors(self) -> TensorEnv | None:
        """The same environment in tensor operations, if there is one."""
        from netling.rl.twins import twin_of

        return self._rules or twin_of(self._games[0].env)

    def registered_id(self) -> str | None:
        """The id that makes this very environment again, if there is one."""
        env = self._games[0].env
        is_plain = self._is_id or (self._rules is None and self.in_tensors() is not None)
        return env.spec.id if is_plain and env.spec else None

    def _game(self, env: Any) -> Game:
        return Game(env, self.observations, self.actions)

    def _copy(self) -> Any:
        try:
            return copy.deepcopy(self._games[0].env)
        except Exception as error:
            raise InputError(
                f"n_envs needs copies of the environment, but it cannot be copied ({error}). Pass "
                "a function that makes a new one each time, or set n_envs=1."
            ) from error


def _from_id(name: str) -> Any:
    gymnasium = gymnasium_module()
    try:
        with warnings.catch_warnings():  # about the version that a bare name stands for
            warnings.filterwarnings("ignore", ".*(latest versioned environment|is out of date)")
            # A game checks every step itself, and words its errors for the user.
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
