"""Training in a tensor environment: rollouts and updates are one native loop."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from netling.backends.guards import Watched
from netling.backends.jit import Jitted
from netling.core.creation import as_tensor, zeros
from netling.core.dtypes import BOOL, FLOAT32, INT32, UINT32
from netling.core.indexing import put
from netling.core.loop import loop
from netling.core.maths import where
from netling.core.mode import no_grad, switched
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError
from netling.rl.agent import Span, Stretch
from netling.rl.rollouts import Clock, Rollout
from netling.rl.selection import Trial
from netling.rl.spaces import HUGE
from netling.rl.tensor_env import Copies, State, TensorEnv

if TYPE_CHECKING:
    from netling.rl.deep import DeepAgent

_TRIAL_EPISODES = 16
_TRIAL_PIECE = 25  # steps between two looks at whether all episodes of a trial have ended


def _variable(value: Tensor) -> Variable:
    return Variable(value, trainable=False, dtype=value.dtype)


class Episodes(Watched):
    """The episodes that the copies of an environment are in."""

    def __init__(self, env: TensorEnv, count: int, random: Generator) -> None:
        self._env, self._copies = env, Copies(env, count, random)
        with switched("trace", None), no_grad():
            first = self._copies.start()
            self._state = [_variable(each) for each in first]
            self.rows = _variable(self._copies.observe(first))
            self._length, self._total = (_variable(zeros(count, k)) for k in (INT32, FLOAT32))

    def restart(
        self, which: Tensor, state: State | None = None, rows: Tensor | None = None
    ) -> None:
        """Start new episodes in some copies, and leave the others with `state` and `rows`."""
        first = self._copies.start()
        fresh = [*first, self._copies.observe(first), as_tensor(0), as_tensor(0)]
        others = [*(state or self._state), self.rows if rows is None else rows]
        variables = [*self._state, self.rows, self._length, self._total]
        for variable, new, old in zip(variables, fresh, others + variables[-2:], strict=True):
            variable.assign(where(which.reshape(-1, *[1] * (variable.ndim - 1)), new, old))

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The rewards, next observations, `terminated`, `ended`, and each episode's total."""
        before = tuple(each.read() for each in self._state)
        state, rewards, terminated = self._copies.step(before, actions)
        rows = self._copies.observe(state)
        self._length += 1
        self._total += rewards
        ended = terminated | (self._length >= self._env.max_episode_steps)
        total = self._total.read()
        self.restart(ended, state, rows)
        return rewards, rows, terminated, ended, total


class TensorTrainer(Watched):
    _unwatched = frozenset({"_programs", "_train", "_try"})

    def __init__(
        self, agent: DeepAgent, env: TensorEnv, count: int, length: int, seed: int
    ) -> None:
        self._agent, self._env, self._count, self._length = agent, env, count, length
        self._episodes = Episodes(env, count, Generator(seed))
        self._rollout = [_variable(zeros((length, count, *s), k)) for s, k in agent.step_layout()]
        self._totals = _variable(zeros((length, count)))
        self._tally = [_variable(zeros((), kind)) for kind in (INT32, FLOAT32, BOOL)]
        self._trial_random = Generator(seed)
        tries = agent.n_eval_episodes or _TRIAL_EPISODES
        self._trial_episodes = Episodes(env, tries, self._trial_random)
        self._trial_tally = [_variable(zeros(tries, kind)) for kind in (BOOL, FLOAT32)]
        self._programs = [Jitted(f, "cpu", warn=False) for f in (self._training, self._trying)]

    def _take_step(self, index: Tensor, clock: Clock) -> None:
        agent, rows = self._agent, self._episodes.rows.read()
        with no_grad():
            codes = agent.explore(agent.model.learner, rows, clock)
            step = rows, codes, *self._episodes.step(agent.actions.decode_tensor(codes))
        for buffer, value in zip([*self._rollout, self._totals], step, strict=True):
            buffer.assign(put(buffer, index, value))

    def _training(self, plan: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The episodes that ended, their total reward, and whether all numbers were fine."""
        rollouts, taken, start, goal = plan
        episodes, total, sound = self._tally
        for variable, first in zip(self._tally, (0, 0, True), strict=True):
            variable.assign(first)

        def take_turn(number: Tensor) -> None:
            clock = Clock(taken + number * self._length * self._count, start, goal)
            # After a fault nothing more runs, so the rollout stays as evidence.
            loop(where(sound, self._length, 0), lambda index: self._take_step(index, clock))
            rollout = Rollout._make(each.read() for each in self._rollout)
            numbers = rollout.observations, rollout.rewards, rollout.next_observations
            sound.assign(sum(abs(each).max() for each in numbers) < HUGE)
            episodes.assign(episodes + rollout.ended.sum())
            total.assign(total + where(rollout.ended, self._totals, 0).sum())
            loop(sound, lambda _: self._agent.update(rollout, clock))

        with switched("generator", self._agent.model.random), switched("recording", True):
            loop(rollouts, take_turn)
        return episodes, total, sound

    def _trying(self, seed: Tensor) -> Tensor:
        """The mean reward of each copy's first episode."""
        agent, episodes = self._agent, self._trial_episodes
        self._trial_random.state.assign(seed)
        playing, totals = self._trial_tally
        playing.assign(True)

        def take_step(_: Tensor) -> None:
            codes = agent.exploit(agent.model.policy, episodes.rows.read())
            ended, total = episodes.step(agent.actions.decode_tensor(codes))[-2:]
            totals.assign(where(playing, total, totals))
            playing.assign(playing & ~ended)

        with no_grad():
            episodes.restart(playing.read())
            pieces = math.ceil(self._env.max_episode_steps / _TRIAL_PIECE)
            loop(pieces, lambda _: loop(where(playing.any(), _TRIAL_PIECE, 0), take_step))
        return totals.mean()

    def begin(self) -> None:
        self._train = self._programs[0].prepare(np.ones(4, INT32)).runner
        if self._agent.eval_freq != 0:
            self._try = self._programs[1].prepare(np.ones((), UINT32)).runner

    def train(self, rollouts: int, span: Span, random: np.random.Generator) -> Stretch:
        plan = np.array([rollouts, self._agent.num_timesteps, *span], INT32)
        episodes, total, sound = self._train([plan])
        if not sound:
            raise self._fault()
        return Stretch(rollouts * self._length * self._count, int(episodes), float(total))

    def trial(self, seed: int) -> Trial:
        mean = float(self._try([np.array(seed, UINT32)])[0])
        if not math.isfinite(mean):
            raise self._went_wrong(f"A reward must be finite, but an episode's total is {mean}.")
        return Trial(mean, cost=0)

    def _fault(self) -> Exception:
        """The error for the first number in the rollout that is not fine."""
        self._episodes.restart(as_tensor(np.ones(self._count, BOOL)))
        rollout = [each.numpy().reshape(self._length * self._count, -1) for each in self._rollout]
        faults = np.array([~(np.abs(each) < HUGE / 3).all(1) for each in rollout[:4]])
        step, field = np.argwhere(faults.T)[0]
        if field == 1:
            return self._agent.diverged()
        what = "A reward" if field == 2 else "An observation"
        cause = f", for the observation {rollout[0][step]}" * bool(field)
        values = rollout[field][step].squeeze()
        return self._went_wrong(f"{what} must be finite, but is {values}{cause}.")

    def _went_wrong(self, problem: str) -> InputError:
        return InputError(f"{type(self._env).__name__} went wrong. {problem} Fix it there.")
