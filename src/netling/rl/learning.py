"""The `learn` loop of all agents: evaluations, the best policy, callbacks and checkpoints."""

from typing import Any, Self

import numpy as np

from netling.backends.guards import Watched
from netling.errors import Diverged, InputError, Interrupted, whole_number
from netling.progress import progress_stream
from netling.rl.callbacks import Callback, Logs, callbacks_of
from netling.rl.checkpoints import AgentCheckpoint, Progress, State
from netling.rl.history import EpisodeStats, RewardHistory
from netling.rl.models import AgentModel
from netling.rl.runner import EnvSource
from netling.run import Run
from netling.serialization.records import from_json, to_json
from netling.training import checkpoints

MOST_STEPS = 2_000_000_000  # compiled code counts in 32 bits
_EVALUATIONS = 20  # in one call of `learn`, by default
_CURVE_POINTS = 100  # and so many points of the training curve
_LONGEST_CHUNK = 5_000  # steps; compiled code notices Ctrl-C only after a chunk

StepRange = tuple[int, int]  # the steps taken when a call of `learn` begins, and when it will end


class Learner(Watched):
    """The part of an `Agent` that learns. The agent sets these attributes."""

    model: AgentModel
    history: RewardHistory
    num_timesteps: int
    stop_training: bool
    eval_freq: int | None
    verbose: int
    _seed: int

    def learn(
        self, steps: int | None = None, *, total_timesteps: int | None = None, callbacks: Any = ()
    ) -> Self:
        """Train for `steps` more steps of the environment, rounded up to whole rollouts.

        Afterwards, also after Ctrl-C, the agent acts by the best policy that it has evaluated.
        Another call goes on from where training was, and keeps that policy until one is as good.
        """
        given: Any = total_timesteps if steps is None else steps
        steps = whole_number("steps", int(given) if _is_whole_float(given) else given, 0)
        if self.num_timesteps + steps > MOST_STEPS:
            raise InputError(f"An agent learns for at most {MOST_STEPS:,} steps, not {steps:,}.")
        self._check()
        callbacks, self.stop_training = callbacks_of(callbacks, self), False
        try:
            if steps:
                self._learn(steps, callbacks)
        except KeyboardInterrupt:
            raise Interrupted(self) from None
        return self

    def _learn(self, steps: int, callbacks: list[Callback]) -> None:
        start, goal = span = self.num_timesteps, self.num_timesteps + steps
        interval = self.eval_freq or max(steps // _EVALUATIONS, 1)
        chunk = max(1, min(steps // _CURVE_POINTS, _LONGEST_CHUNK, interval))
        random = np.random.default_rng([self._seed, 1, start])
        progress = Progress(start, goal, random, due=start + interval)
        self.source_of().evaluation.row = None  # if it is the user's, it may have been played
        with self.history.timed():
            self._begin(random)
            if start and self.eval_freq != 0:  # the old score is stale if the environment changed
                progress.best = self.model.policy_weights()
                progress.best_reward = self._evaluate_policy(self._eval_seed, interval // 2)[0]
        checkpoint = self._resume(progress)
        try:
            self._call(callbacks, "on_train_begin", progress)
            while self.num_timesteps < goal and not self.stop_training:
                with self.history.timed():
                    self._log(self._train(min(chunk, goal - self.num_timesteps), span, random))
                self._call(callbacks, "on_progress", progress)
                if self.num_timesteps >= min(progress.due, goal) or self.stop_training:
                    with self.history.timed():
                        logs = self._evaluate_and_keep_best(progress, interval)
                    self._call(callbacks, "on_evaluation", progress, logs)
                if checkpoint:
                    checkpoint.note(is_last=self.num_timesteps >= goal)
        finally:
            if progress.best is not None:
                self.model.restore_policy(progress.best)
            elif self.model.is_finite():
                self.model.sync_policy()
                self.history.best_step = None
            for each in callbacks:
                each.on_train_end(self.num_timesteps, self.history.logs())

    @property
    def _eval_seed(self) -> int:
        """Every evaluation has the same first states, which are not those of `evaluate`."""
        return int(np.random.default_rng([self._seed, 2]).integers(2**20, 2**31))

    def _evaluate_and_keep_best(self, progress: Progress, interval: int) -> Logs:
        model, step, logs = self.model, self.num_timesteps, {}
        if not model.is_finite():
            raise self.diverged()
        progress.due = step + interval - (step - progress.due) % interval
        if self.eval_freq != 0:
            model.sync_policy()
            reward, eval_steps = self._evaluate_policy(self._eval_seed, interval // 2)
            self.history.evaluations.append((step, reward))
            if reward >= progress.best_reward:  # of equals, the later one has trained for longer
                progress.best, progress.best_reward = model.policy_weights(), reward
                self.history.best_step = step
            if self.eval_freq is None:  # spend at most a third of the steps on evaluation
                progress.due = max(progress.due, step + 2 * eval_steps)
            logs = {"evaluation_reward": reward, "best_reward": progress.best_reward}
        if self.verbose:
            self._show_progress(progress.goal)
        return logs

    def _call(
        self, callbacks: list[Callback], method: str, progress: Progress, logs: Logs | None = None
    ) -> None:
        if not callbacks:
            return
        if not self.model.is_finite():
            raise self.diverged()
        self.model.sync_policy()
        settings = repr(self.settings)
        for each in callbacks:
            getattr(each, method)(self.num_timesteps, self.history.logs() | (logs or {}))
        if repr(self.settings) != settings:  # compiled code holds the old ones
            self._check()
            self._begin(progress.random)

    def _resume(self, progress: Progress) -> AgentCheckpoint | None:
        """If the run keeps checkpoints, go on from this call's latest."""
        if (store := checkpoints.current.get()) is None:
            return None

        def set_state(state: State) -> None:
            progress.set_state(state["progress"])
            self._set_state(state)

        checkpoint = AgentCheckpoint(
            store,
            self.model,
            f"{self!r} {self.settings} {progress.goal}",
            lambda: self._get_state() | {"progress": progress.get_state()},
        )
        checkpoint.resume(set_state)
        return checkpoint

    def _log(self, stats: EpisodeStats) -> None:
        self.num_timesteps += int(stats.steps)
        self.history.episodes += stats.episodes
        if stats.episodes:
            self.history.training.append((self.num_timesteps, stats.reward / stats.episodes))

    def _show_progress(self, goal: int) -> None:
        curves = self.history.curves().items()
        rewards = "".join(f", {name} reward {curve[-1][1]:,.5g}" for name, curve in curves)
        print(f"step {min(self.num_timesteps, goal):,}/{goal:,}{rewards}", file=progress_stream())

    def diverged(self) -> Diverged:
        return Diverged(
            f"Training diverged by step {self.num_timesteps:,}: a weight became infinite or NaN. "
            "The agent still acts by its best policy from before. Start a new one with a lower "
            "learning_rate, or scale the environment's rewards down.",
            Run(),
        )

    def _get_state(self) -> State:
        """All but the model's variables that the rest of training depends on."""
        return {
            "steps": self.num_timesteps,
            "history": to_json(self.history),
            "episodes": self.source_of().get_state(),
        }

    def _set_state(self, state: State) -> None:
        self.num_timesteps = state["steps"]
        self.history = from_json(RewardHistory, state["history"], "history")
        self.source_of().set_state(state["episodes"])

    # An agent defines what follows.

    @property
    def settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def source_of(self, env: Any = None) -> EnvSource:
        raise NotImplementedError

    def _check(self) -> None:
        """Raise for a setting or a space that cannot be used."""
        raise NotImplementedError

    def _begin(self, random: np.random.Generator) -> None:
        """Get ready for a call of `learn`."""

    def _train(self, steps: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        """Take at least `steps` steps."""
        raise NotImplementedError

    def _evaluate_policy(self, seed: int, steps: int) -> tuple[float, int]:
        """The policy's mean reward, and the steps taken. Short episodes go on for `steps`."""
        raise NotImplementedError


def _is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()  # such as 1e5
