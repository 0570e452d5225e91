"""Making a Gymnasium environment, and running it with everything that it returns checked."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pickle import PickleError
from typing import Any

import numpy as np

from netling.errors import InputError
from netling.rl.spaces import HUGE, Actions, Observations, Row, actions_of, specs_of
from netling.rl.tensor_env import CartPole, Pendulum, TensorEnv, gymnasium_module
from netling.text import counted

LONGEST_EPISODE = 10_000  # steps, where the environment has no time limit
_COPY_ERRORS = TypeError, ValueError, AttributeError, RuntimeError, OSError, copy.Error, PickleError
_NATIVE_ENVS: dict[str, type[TensorEnv]] = {"CartPoleEnv": CartPole, "PendulumEnv": Pendulum}
# These attributes change during an episode, or do not affect the dynamics.
_IGNORED_ATTRIBUTES = {
    *("state", "last_u", "steps_beyond_terminated", "spec", "_np_random", "_np_random_seed"),
    *("render_mode", "screen", "surf", "clock", "isopen"),
}
_METHODS = "step", "reset", "_get_obs"

Policy = Callable[[Row], Any]  # gives the code of an action


@dataclass(frozen=True)
class Score:
    """The return (total reward) and the length of each episode. It unpacks as `mean, std = score`.

    `cut_off` counts the episodes that netling truncated because the environment never did.
    """

    rewards: list[float]
    lengths: list[int]
    cut_off: int = 0

    @property
    def mean(self) -> float:
        return float(np.mean(self.rewards))

    @property
    def std(self) -> float:
        return float(np.std(self.rewards))

    def __iter__(self) -> Iterator[float]:
        return iter((self.mean, self.std))

    def __float__(self) -> float:
        return self.mean

    def __str__(self) -> str:
        text = f"{self.mean:,.4g} +/- {self.std:,.3g} over {counted(len(self.rewards), 'episode')}"
        if self.cut_off:
            text += f", of which {self.cut_off} did not end in {max(self.lengths):,} steps"
        return text.replace("e+0", "e")

    def __repr__(self) -> str:
        return f"Score({self})"


class EnvRunner:
    """`row` is the current observation, or None if the next step needs a `reset` first."""

    def __init__(self, env: Any, observations: Observations, actions: Actions) -> None:
        self.env, self.observations, self.actions = env, observations, actions
        self._limit = math.inf if time_limit(env) else LONGEST_EPISODE
        self.row: Row | None = None
        self.total, self.length = 0.0, 0  # of the current episode

    def reset(self, seed: int | None = None) -> Row:
        self.total, self.length = 0.0, 0
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise self._error(f"reset() must return (observation, info), but gave {result!r:.100}.")
        self.row = self._read(result[0])
        return self.row

    def resume(self, random: np.random.Generator) -> Row:
        """The current observation. An episode starts if the last has ended or was broken off."""
        return self.row or self.reset(int(random.integers(2**31)))

    def step(self, code: Any) -> tuple[Row, float, bool, bool]:
        """The next observation, the reward, and whether the episode terminated and has ended.

        One that has ended without terminating was truncated, as by a time limit.
        """
        self.row = None
        result = self.env.step(self.actions.decode(code))
        self.length += 1
        try:
            observation, reward, terminated, truncated, _ = result
            reward = float(reward if isinstance(reward, float | int) else reward.item())
            terminated = bool(terminated)
            ended = terminated or bool(truncated) or self.length >= self._limit
        except (TypeError, ValueError, AttributeError):
            raise self._error(
                "step() must return (observation, reward, terminated, truncated, info) with one "
                f"number as the reward, but gave {result!r:.200}."
            ) from None
        if not -HUGE < reward < HUGE:
            raise self._error(f"A reward must be finite and below {HUGE:g}, but is {reward}.")
        row = self._read(observation)
        self.total += reward
        self.row = None if ended else row
        return row, reward, terminated, ended

    def _read(self, observation: Any) -> Row:
        try:
            return self.observations.row(observation)
        except InputError as error:
            raise self._error(str(error)) from None

    def _error(self, problem: str) -> InputError:
        when = f"in step {self.length:,} of an episode" if self.length else "at a reset"
        return InputError(f"The environment went wrong {when}. {problem} Fix it there.")

    def play(self, policy: Policy, seed: int, episodes: int, steps: int | None = None) -> Score:
        """Play whole episodes, the first from `seed`, the next from `seed + 1`, and so on.

        With `steps`, this is an evaluation during training: short episodes go on until they add up
        to that many steps, and an endless one is the last.
        """
        rewards: list[float] = []
        lengths: list[int] = []
        played = cut_off = 0
        while len(rewards) < episodes or played < (steps or 0):
            row, ended = self.reset(seed + len(rewards)), False
            while not ended:
                row, _, _, ended = self.step(policy(row))
            rewards.append(self.total)
            lengths.append(self.length)
            played += self.length
            cut_off += self.length >= self._limit
            if cut_off and steps is not None:
                break
        return Score(rewards, lengths, cut_off)


class EnvSource:
    """Makes the copies that training and evaluation need, from an id, a factory or an instance.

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


def native_env_of(env: Any) -> TensorEnv | None:
    """The same environment in tensors, unless a wrapper, attribute, method or limit is unusual."""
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


def wrapper_chain(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    from gymnasium import Wrapper

    return [env, *wrapper_chain(env.env)] if isinstance(env, Wrapper) else [env]


def time_limit(env: Any) -> int | None:
    from gymnasium.wrappers import TimeLimit

    limits = [each._max_episode_steps for each in wrapper_chain(env) if isinstance(each, TimeLimit)]
    return min(limits, default=None)
