"""What all agents share: the `learn` loop, predictions, evaluation and saving."""

from __future__ import annotations

import sys
import time
from dataclasses import KW_ONLY, asdict, dataclass, fields
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from netling.backends.guards import Watched
from netling.core.dtypes import Array
from netling.core.random import numpy_generator, seeded
from netling.errors import Diverged, InputError, Interrupted, one_of, whole_number
from netling.rl.checks import check_counts
from netling.rl.game import Policy
from netling.rl.history import History
from netling.rl.models import AgentModel
from netling.rl.score import Score
from netling.rl.selection import Selection, Trial
from netling.rl.sources import Source, gymnasium_module
from netling.rl.spaces import Actions, Observations
from netling.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from netling.report import Page
    from netling.rl.recording import Recording

MOST_STEPS = 2_000_000_000  # compiled code counts in 32 bits
_EVALUATIONS = 20  # in one call of `learn`, by default
_STRETCHES = 100  # and so many points of the reward curve
_LONGEST_STRETCH = 5_000  # steps; compiled code notices Ctrl-C only after one

Span = tuple[int, int]  # the steps taken when a call of `learn` begins, and when it will end


class Stretch(NamedTuple):
    """Some training: the steps taken, the episodes that ended, and their total reward."""

    steps: int
    episodes: int
    reward: float


class Saved(NamedTuple):
    """What stands in for the environment when an agent comes from a file."""

    model: AgentModel
    observations: Observations
    actions: Actions
    name: str
    registered_id: str | None


@dataclass(eq=False, repr=False)
class Agent(Watched):
    """`env` is a Gymnasium id, an environment, a function that makes one, or an `rl.TensorEnv`.

    During `learn`, the policy plays `n_eval_episodes` every `eval_freq` steps, and the best one is
    kept. An `eval_freq` of 0 keeps the latest instead.
    """

    env: Any
    _: KW_ONLY
    seed: int | None = None
    eval_freq: int | None = None
    n_eval_episodes: int | None = None
    verbose: int = 0

    _unwatched = frozenset({"env", "history", "num_timesteps", "_source", "_random"})
    default_steps: ClassVar[int] = 100_000  # what the command trains for

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        if len(arguments) > 1 and isinstance(arguments[0], str) and "Policy" in arguments[0]:
            raise InputError(
                f"{cls.__name__} takes the environment first and settings by name, as in "
                f"rl.{cls.__name__}('CartPole-v1', seed=0). It needs no {arguments[0]!r}."
            )
        names = [each.name for each in fields(cls)]
        if cls.__module__.startswith("netling."):  # a user's subclass may take more
            for name in settings.keys() - names:
                one_of("setting", name, names)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        drawn = int(numpy_generator().integers(2**32)) if self.seed is None else self.seed
        self.seed = self._seed = whole_number("seed", drawn, 0)
        self.history, self.num_timesteps = History(), 0
        self._random = np.random.default_rng([self._seed, 0])  # for `predict` alone
        saved = self.env if isinstance(self.env, Saved) else None
        source = saved or Source(self.env)
        self._source = source if isinstance(source, Source) else None
        self.observations, self.actions = source.observations, source.actions
        self.env_name = source.name
        if saved:
            self.env = saved.registered_id
        self._check()
        with seeded(self._seed):
            self.model = saved.model if saved else self._build()

    def learn(self, steps: int | None = None, *, total_timesteps: int | None = None) -> Self:
        """Train for `steps` more steps of the environment, rounded up to whole rollouts.

        Afterwards, also after Ctrl-C, the agent acts by the best policy that it has evaluated.
        Another call goes on from where training was, and that policy stands until it is matched.
        """
        given: Any = total_timesteps if steps is None else steps
        steps = whole_number("steps", int(given) if _is_whole_float(given) else given, 0)
        if self.num_timesteps + steps > MOST_STEPS:
            raise InputError(f"An agent learns for at most {MOST_STEPS:,} steps, not {steps:,}.")
        self._check()
        started = time.perf_counter()
        try:
            if steps:
                self._learn(steps)
        except KeyboardInterrupt:
            raise Interrupted(self) from None
        finally:
            self.history.seconds += time.perf_counter() - started
        return self

    def _learn(self, steps: int) -> None:
        start, goal = span = self.num_timesteps, self.num_timesteps + steps
        random = np.random.default_rng([self._seed, 1, start])
        self.source_of().evaluation.row = None  # if it is the user's, it may have been played
        self._begin(random)
        interval = self.eval_freq or max(steps // _EVALUATIONS, 1)
        stretch = max(1, min(steps // _STRETCHES, _LONGEST_STRETCH, interval))
        # Every trial has the same first states, which are not those of `evaluate`.
        trial_seed = int(np.random.default_rng([self._seed, 2]).integers(2**20, 2**31))
        judge = None if self.eval_freq == 0 else partial(self._trial, trial_seed, interval // 2)
        selection = Selection(self.model, self.history, judge, trained=start > 0)
        due = start + interval
        try:
            while self.num_timesteps < goal:
                self._note(self._train(min(stretch, goal - self.num_timesteps), span, random))
                if self.num_timesteps < min(due, goal):
                    continue
                if not self.model.is_finite():
                    raise self.diverged()
                cost = selection.consider(self.num_timesteps)
                due = self.num_timesteps + interval - (self.num_timesteps - due) % interval
                if self.eval_freq is None:  # spend at most a third of the steps on trials
                    due = max(due, self.num_timesteps + 2 * cost)
                if self.verbose:
                    self._show_progress(goal)
        finally:
            selection.finish()

    def _note(self, stretch: Stretch) -> None:
        self.num_timesteps += stretch.steps
        self.history.episodes += stretch.episodes
        if stretch.episodes:
            self.history.training.append((self.num_timesteps, stretch.reward / stretch.episodes))

    def _show_progress(self, goal: int) -> None:
        curves = self.history.curves().items()
        rewards = "".join(f", {name} reward {curve[-1][1]:,.5g}" for name, curve in curves)
        print(f"step {min(self.num_timesteps, goal):,}/{goal:,}{rewards}", file=sys.stderr)

    def diverged(self) -> Diverged:
        return Diverged(
            f"Training diverged by step {self.num_timesteps:,}: a weight became infinite or NaN. "
            "The agent still acts by its best policy from before. Start a new one with a lower "
            "learning_rate, or scale the environment's rewards down.",
            Run(),
        )

    def predict(
        self,
        observation: Any,
        state: None = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, None]:
        """`(action, None)` for one observation, or an array of actions for a batch.

        Unless it is `deterministic`, the agent explores as it does at the end of training.
        `state` and `episode_start` are ignored; Stable-Baselines3's tools pass them.
        """
        rows, single = self.observations.rows(observation)
        if not len(rows):
            raise InputError("predict needs at least one observation, but the batch is empty.")
        codes = self._decide(rows, bool(deterministic))
        return self.actions.decode(codes[0] if single else np.asarray(codes)), None

    def evaluate(
        self, env: Any = None, episodes: int = 20, *, seed: int = 0, deterministic: bool = True
    ) -> Score:
        """Play whole episodes in Gymnasium: in the agent's environment, or in another like it.

        Episode `i` starts from `env.reset(seed=seed + i)`.
        """
        if isinstance(env, int):  # evaluate(100)
            env, episodes = None, env
        episodes, seed = whole_number("episodes", episodes), whole_number("seed", seed, 0)
        game = self.source_of(env).evaluation
        return game.play(self.policy(deterministic, seed), seed, episodes)

    def policy(self, deterministic: bool = True, seed: int = 0) -> Policy:
        """The quickest way from a row to an action's code, for playing many steps."""
        raise NotImplementedError

    def set_env(self, env: Any) -> Self:
        """Learn and be evaluated in another environment from now on. Its spaces must fit."""
        self._source = self._checked(Source(env))
        self.env, self.env_name = env, self._source.name
        return self

    def source_of(self, env: Any = None) -> Source:
        """The given environment, checked against the agent's spaces, or else the agent's own."""
        if env is not None:
            return self._checked(Source(env))
        if self._source is None:
            # Gymnasium would import whatever module an unregistered id names.
            if isinstance(self.env, str | None) and self.env not in gymnasium_module().registry:
                raise InputError(
                    f"This agent learnt in {self.env_name}, which a model file cannot make again. "
                    "Make that environment as you did for training, and call agent.set_env(env)."
                )
            self._source = self.source_of(self.env)
        return self._source

    def _checked(self, source: Source) -> Source:
        for role, theirs, ours in (
            ("observations", source.observations.parts, self.observations.parts),
            ("actions", [source.actions.part], [self.actions.part]),
        ):
            described = [[part.describe(role) for part in parts] for parts in (ours, theirs)]
            if described[0] != described[1]:
                raise InputError(
                    f"The agent learnt in {self.env_name}, whose {role} are "
                    f"{'; '.join(described[0]):.200}. Those of {source.name} are "
                    f"{'; '.join(described[1]):.200}."
                )
        return source

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make an agent like this one."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "env"}

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `nl.load` opens. It holds no environment and no replay buffer."""
        from netling.rl.loading import KINDS, name_of

        is_unmade = self._source is None and isinstance(self.env, str | None)
        algorithm = name_of(self)
        names = [each.name for each in fields(KINDS[algorithm]) if each.name != "env"]
        self.model.metadata["agent"] = {
            "algorithm": algorithm,
            "settings": {name: np.asarray(getattr(self, name)).tolist() for name in names},
            "name": self.env_name,
            "registered_id": self.env if is_unmade else self.source_of().registered_id(),
            "observations": [vars(part) for part in self.observations.parts],
            "actions": vars(self.actions.part),
            "steps": self.num_timesteps,
            "history": asdict(self.history),
        }
        self.model.save(path)

    def plot(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the reward curve. It is saved to `path` if that is given, and else shown."""
        from netling.rl.pictures import plot_rewards

        return plot_rewards(self, path)

    def report(
        self, path: str | PathLike[str] | None = None, recording: Recording | None = None
    ) -> Page:
        """A page with the score beside a random policy's, the reward curve and advice.

        It is saved to `path` if that is given, and shows a `recording` that `rl.record` made.
        """
        from netling.rl.reporting import page_of
        from netling.rl.review import Review

        page = page_of(Review.of(self), recording)
        return page if path is None else page.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts new episodes."""
        return vars(self) | {"_source": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.env_name!r}, {self.num_timesteps:,} steps)"

    # An algorithm defines what follows.

    def _check(self) -> None:
        """Raise for a setting or a space that cannot be used."""
        check_counts(self, "eval_freq", least=0, optional=True)
        check_counts(self, "n_eval_episodes", optional=True)

    def _build(self) -> AgentModel:
        return AgentModel()

    def _begin(self, random: np.random.Generator) -> None:
        """Get ready for a call of `learn`."""

    def _train(self, steps: int, span: Span, random: np.random.Generator) -> Stretch:
        """Take at least `steps` steps."""
        raise NotImplementedError

    def _trial(self, seed: int, steps: int) -> Trial:
        """Judge the published policy. Short episodes may go on for `steps` in all."""
        game = self.source_of().evaluation
        episodes, steps = (self.n_eval_episodes, 0) if self.n_eval_episodes else (10, steps)
        score = game.play(self.policy(), seed, episodes, steps)
        return Trial(score.mean, sum(score.lengths))

    def _decide(self, rows: Array, deterministic: bool) -> Any:
        """The code of the published policy's action for each row."""
        raise NotImplementedError


def _is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()  # such as 1e5
