"""Running one Gymnasium environment, with everything that it returns checked."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netling.errors import InputError, needs_extra
from netling.rl.spaces import HUGE, Actions, Observations, Row
from netling.text import counted

LONGEST_EPISODE = 10_000  # steps, where the environment has no time limit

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


def wrapper_chain(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    from gymnasium import Wrapper

    return [env, *wrapper_chain(env.env)] if isinstance(env, Wrapper) else [env]


def time_limit(env: Any) -> int | None:
    from gymnasium.wrappers import TimeLimit

    limits = [each._max_episode_steps for each in wrapper_chain(env) if isinstance(each, TimeLimit)]
    return min(limits, default=None)


def gymnasium_module() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError(needs_extra("An environment needs Gymnasium", "rl")) from None
    return gymnasium
