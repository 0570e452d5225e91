"""The loops that collect rollouts and update an agent, in Gymnasium's or a tensor environment."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from netling.backends.guards import Watched
from netling.backends.jit import Jitted
from netling.core.creation import as_tensor, zeros
from netling.core.dtypes import BOOL, FLOAT32, INT32, UINT32, DType, Shape
from netling.core.indexing import put
from netling.core.loop import loop
from netling.core.maths import where
from netling.core.mode import no_grad, switched
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import Diverged, InputError
from netling.rl.history import EpisodeStats
from netling.rl.learning import StepRange
from netling.rl.models import DeepModel, Network
from netling.rl.runner import EnvRunner
from netling.rl.spaces import HUGE, Actions
from netling.rl.tensor_env import AutoresetEnv, TensorEnv, state_variable

_NATIVE_EVAL_EPISODES = 16
_STEPS_PER_CHECK = 25  # between two looks at whether all episodes of an evaluation have ended


class Rollout(NamedTuple):
    """Steps of several environments. Each tensor's axes begin with (steps, environments).

    Where an episode has `ended`, its last observation is among `next_observations`. Unless it has
    also `terminated`, it was truncated, as by a time limit.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    ended: Tensor

    def flat(self) -> "Rollout":
        """With one axis for all steps of all environments."""
        return Rollout._make(each.reshape(-1, *each.shape[2:]) for each in self)


class Clock(NamedTuple):
    """The steps taken before this rollout, and when this call of `learn` began and will end."""

    steps: Tensor
    start: Tensor
    goal: Tensor


class RolloutAgent(Protocol):
    """What the loops need of a `DeepAgent`."""

    model: DeepModel
    actions: Actions
    rollout_size: int
    num_timesteps: int
    eval_freq: int | None
    n_eval_episodes: int | None

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor: ...
    def exploit(self, network: Network, rows: Tensor) -> Tensor: ...
    def update(self, rollout: Rollout, clock: Clock) -> None: ...
    def diverged(self) -> Diverged: ...


def _fields(agent: RolloutAgent) -> list[tuple[Shape, DType]]:
    """The shape and type of each field of a `Rollout`, for one step of one environment."""
    row = (agent.model.width,), FLOAT32
    code = ((agent.actions.size,), FLOAT32) if agent.actions.continuous else ((), INT32)
    return [row, code, ((), FLOAT32), row, ((), BOOL), ((), BOOL)]


class GymnasiumLoop(Watched):
    """Python takes the steps, and calls `explore` and `update` as compiled code."""

    _unwatched = frozenset({"_runners", "_programs", "_explore", "_update"})

    def __init__(self, agent: RolloutAgent, runners: list[EnvRunner], length: int) -> None:
        self._agent, self._runners, self._length = agent, runners, length
        self.variables: list[Variable] = []  # the runners know the state of the environments
        self._programs = [Jitted(f, "cpu", warn=False) for f in (self._exploring, self._updating)]

    def _exploring(self, clock: Tensor, rows: Tensor) -> Tensor:
        agent = self._agent
        with switched("generator", agent.model.random), no_grad():
            return agent.explore(agent.model.learner, rows, Clock(*clock))

    def _updating(self, clock: Tensor, *rollout: Tensor) -> None:
        shape = self._length, len(self._runners)
        with switched("generator", self._agent.model.random), switched("recording", True):
            steps = Rollout._make(each.reshape(*shape, *each.shape[1:]) for each in rollout)
            self._agent.update(steps, Clock(*clock))

    def compile(self) -> None:
        """Compile whatever has changed since the last call of `learn`."""
        count, clock = len(self._runners), np.ones(3, INT32)
        # Ones, since code that is compiled for zeros expects more of them.
        fields = [np.ones((count * self._length, *s), kind) for s, kind in _fields(self._agent)]
        self._explore = self._programs[0].prepare(clock, fields[0][:count]).runner
        self._update = self._programs[1].prepare(clock, *fields).runner

    def train(self, rollouts: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        runners, explore, continuous = self._runners, self._explore, self._agent.actions.continuous
        size, episodes, total = self._agent.rollout_size, 0, 0.0
        rows = [runner.resume(random) for runner in runners]
        for rollout in range(rollouts):
            clock = np.array([self._agent.num_timesteps + rollout * size, *span], INT32)
            steps = []
            for _ in range(self._length):
                (codes,) = explore([clock, np.array(rows, FLOAT32)])
                if continuous and not np.isfinite(codes).all():
                    raise self._agent.diverged()
                for place, code in enumerate(codes if continuous else codes.tolist()):
                    runner = runners[place]
                    after, reward, terminated, ended = runner.step(code)
                    steps.append((rows[place], code, reward, after, terminated, ended))
                    if ended:
                        episodes, total = episodes + 1, total + runner.total
                    rows[place] = runner.reset() if ended else after
            kinds = FLOAT32, codes.dtype, FLOAT32, FLOAT32, BOOL, BOOL
            self._update([clock, *map(np.array, zip(*steps, strict=True), kinds)])
        return EpisodeStats(rollouts * size, episodes, total)


class NativeLoop(Watched):
    """With a tensor environment, the whole loop is compiled."""

    _unwatched = frozenset({"_programs", "_train", "_evaluate"})

    def __init__(
        self, agent: RolloutAgent, env: TensorEnv, count: int, length: int, seed: int
    ) -> None:
        self._agent, self._env, self._count, self._length = agent, env, count, length
        n_eval = agent.n_eval_episodes or _NATIVE_EVAL_EPISODES
        self._envs = AutoresetEnv(env, count, Generator(seed))
        self.variables = self._envs.variables
        self._rollout = [state_variable(zeros((length, count, *s), k)) for s, k in _fields(agent)]
        self._totals = state_variable(zeros((length, count)))
        self._stats = [state_variable(zeros((), kind)) for kind in (INT32, FLOAT32, BOOL)]
        self._eval_random = Generator(seed)
        self._eval_envs = AutoresetEnv(env, n_eval, self._eval_random)
        self._eval_stats = [state_variable(zeros(n_eval, kind)) for kind in (BOOL, FLOAT32)]
        self._programs = [Jitted(f, "cpu", warn=False) for f in (self._training, self._evaluating)]

    def _take_step(self, index: Tensor, clock: Clock) -> None:
        agent, rows = self._agent, self._envs.rows.read()
        with no_grad():
            codes = agent.explore(agent.model.learner, rows, clock)
            step = rows, codes, *self._envs.step(agent.actions.decode_tensor(codes))
        for buffer, value in zip([*self._rollout, self._totals], step, strict=True):
            buffer.assign(put(buffer, index, value))

    def _training(self, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The episodes that ended, their total reward, and whether all numbers were finite."""
        rollouts, taken, start, goal = counts
        episodes, total, finite = self._stats
        for variable, first in zip(self._stats, (0, 0, True), strict=True):
            variable.assign(first)

        def collect_and_update(number: Tensor) -> None:
            clock = Clock(taken + number * self._agent.rollout_size, start, goal)
            # After a NaN nothing more runs, so the rollout still shows where it came from.
            loop(where(finite, self._length, 0), lambda index: self._take_step(index, clock))
            rollout = Rollout._make(each.read() for each in self._rollout)
            numbers = rollout.observations, rollout.rewards, rollout.next_observations
            finite.assign(sum(abs(each).max() for each in numbers) < HUGE)
            episodes.assign(episodes + rollout.ended.sum())
            total.assign(total + where(rollout.ended, self._totals, 0).sum())
            loop(finite, lambda _: self._agent.update(rollout, clock))

        with switched("generator", self._agent.model.random), switched("recording", True):
            loop(rollouts, collect_and_update)
        return episodes, total, finite

    def _evaluating(self, seed: Tensor) -> Tensor:
        """The mean reward of each copy's first episode."""
        agent, envs = self._agent, self._eval_envs
        self._eval_random.state.assign(seed)
        playing, totals = self._eval_stats
        playing.assign(True)

        def take_step(_: Tensor) -> None:
            codes = agent.exploit(agent.model.policy, envs.rows.read())
            ended, total = envs.step(agent.actions.decode_tensor(codes))[-2:]
            totals.assign(where(playing, total, totals))
            playing.assign(playing & ~ended)

        with no_grad():
            envs.restart(playing.read())
            checks = math.ceil(self._env.max_episode_steps / _STEPS_PER_CHECK)
            loop(checks, lambda _: loop(where(playing.any(), _STEPS_PER_CHECK, 0), take_step))
        return totals.mean()

    def compile(self) -> None:
        self._train = self._programs[0].prepare(np.ones(4, INT32)).runner
        if self._agent.eval_freq != 0:
            self._evaluate = self._programs[1].prepare(np.ones((), UINT32)).runner

    def train(self, rollouts: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        counts = np.array([rollouts, self._agent.num_timesteps, *span], INT32)
        episodes, total, finite = self._train([counts])
        if not finite:
            raise self._first_error()
        return EpisodeStats(rollouts * self._agent.rollout_size, int(episodes), float(total))

    def evaluate(self, seed: int) -> float:
        mean = float(self._evaluate([np.array(seed, UINT32)])[0])
        if not math.isfinite(mean):
            raise self._went_wrong(f"A reward must be finite, but an episode's total is {mean}.")
        return mean

    def _first_error(self) -> Exception:
        """The error for the first number in the rollout that is not finite."""
        self._envs.restart(as_tensor(np.ones(self._count, BOOL)))
        rollout = [each.numpy().reshape(self._agent.rollout_size, -1) for each in self._rollout]
        faults = np.array([~(np.abs(each) < HUGE / 3).all(1) for each in rollout[:4]])
        step, field = np.argwhere(faults.T)[0]
        if field == 1:
            return self._agent.diverged()
        what = "A reward" if field == 2 else "An observation"
        cause = f", for the observation {rollout[0][step]}" if field else ""
        values = rollout[field][step].squeeze()
        return self._went_wrong(f"{what} must be finite, but is {values}{cause}.")

    def _went_wrong(self, problem: str) -> InputError:
        return InputError(f"{type(self._env).__name__} went wrong. {problem} Fix it there.")
