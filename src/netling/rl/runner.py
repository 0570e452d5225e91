"""Making a Gymnasium environment, and running it with everything that it returns checked."""

import copy
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pickle import PickleError
from typing import Any

import numpy as np

from netling.errors import InputError
from netling.rl.spaces import HUGE, Actions, Observations, Row, actions_of, specs_of
from netling.rl.tensor_env import TensorEnv, gymnasium_module
from netling.rl.wrappers import RewardProbe, native_env_of, time_limit
from netling.text import counted

LONGEST_EPISODE = 10_000  # steps, where the environment has no time limit
_COPY_ERRORS = TypeError, ValueError, AttributeError, RuntimeError, OSError, copy.Error, PickleError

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
    """`row` is the current observation, or None if the next step needs a `reset` first.

    An episode's `total` has the rewards as they were before any `NormalizeReward`.
    """

    def __init__(self, env: Any, observations: Observations, actions: Actions) -> None:
        self.env, self.observations, self.actions = env, observations, actions
        self._limit = math.inf if time_limit(env) else LONGEST_EPISODE
        self.row: Row | None = None
        self.total, self.length = 0.0, 0  # of the current episode
        self._probe = RewardProbe.of(env)
        # An environment cannot be saved, but its episode can be played again from these.
        self._start: int | dict[str, Any] | None = None  # its seed, or its random generator's state
        self._codes: list[Any] = []

    def reset(self, seed: int | None = None) -> Row:
        self.total, self.length, self._codes = 0.0, 0, []
        self._start = _random_state(self.env) if seed is None else seed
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
        self._codes.append(code)
        result = (self._probe or self.env).step(self.actions.decode(code))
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
        self.total += self._probe.reward if self._probe else reward
        self.row = None if ended else row
        return row, reward, terminated, ended

    def get_state(self) -> dict[str, Any] | None:
        if self.row is None:
            return None
        return {"start": self._start, "codes": np.array(self._codes), "row": self.row}

    def set_state(self, state: dict[str, Any] | None) -> bool:
        """Play the saved episode again. Returns whether that led to the same observation."""
        if state is None:
            return True
        start = state["start"]
        self.reset(start if isinstance(start, int) else 0)
        if isinstance(start, dict):
            self.env.np_random.bit_generator.state = start
            self.reset()
        for code in state["codes"]:
            if self.row is not None:
                self.step(code)
        return bool(self.row == state["row"])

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
        self._training: list[EnvRunner] = []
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
        self._training = self._runners[first : first + count]
        return self._training

    def get_state(self) -> list[dict[str, Any] | None]:
        """The episodes that training is in the middle of."""
        return [each.get_state() for each in self._training]

    def set_state(self, states: list[dict[str, Any] | None]) -> None:
        runners = self.training(len(states), len(states)) if states else []
        repeated = [each.set_state(state) for each, state in zip(runners, states, strict=True)]
        if not all(repeated):
            print(
                f"{self.name} did not repeat its episode from the same seed and actions, so the "
                "agent will differ from one that was never stopped. An environment repeats if it "
                "draws only from self.np_random, and reset() sets all of its state.",
                file=sys.stderr,
            )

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


def _random_state(env: Any) -> dict[str, Any] | None:
    generator = env.np_random
    return dict(generator.bit_generator.state) if hasattr(generator, "bit_generator") else None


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
