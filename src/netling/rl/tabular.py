"""What the agents with a table of action values share. An algorithm defines `update`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.errors import InputError
from netling.rl.agent import EXPLORATION, Agent, StepRange
from netling.rl.discretizer import Discretizer, find_edges
from netling.rl.history import EpisodeStats
from netling.rl.models import TableModel
from netling.rl.runner import Policy
from netling.rl.spaces import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ARROWS = {"FrozenLakeEnv": "←↓→↑", "CliffWalkingEnv": "↑→↓←"}


class Transition(NamedTuple):
    """An episode that has `ended` without being `terminated` was truncated, as by a time limit."""

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    ended: bool


@dataclass(eq=False, repr=False)
class TabularAgent(Agent):
    """Epsilon-greedy: takes the best action, or with a decaying probability a random one.

    Without a `learning_rate`, a value moves the less the more often it has been updated. Each
    continuous number in an observation is divided into `bins` from `low` to `high`.
    """

    _: KW_ONLY
    learning_rate: float | None = None
    gamma: float = 0.99
    exploration_fraction: float = 0.5
    exploration_initial_eps: float = 1.0
    exploration_final_eps: float = 0.05
    bins: int | Sequence[int] | None = None
    low: float | Sequence[float] | None = None
    high: float | Sequence[float] | None = None

    model_class: ClassVar[type[TableModel]] = TableModel

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model: TableModel
        self.discretizer = Discretizer(self.model.edges)
        self.next_action: int | None = None  # one that `update` has already chosen

    def update(self, step: Transition) -> None:
        """Learn from one step."""
        raise NotImplementedError

    def start_episode(self) -> None:
        """An episode begins. The one before may have been broken off, for an evaluation."""
        self.next_action = None

    def values(self, state: int) -> list[float]:
        """The Q-value of each action."""
        return self._q[state].tolist()  # type: ignore[no-any-return]

    def move_towards(self, state: int, action: int, target: float) -> None:
        """Move a Q-value towards its target, by the learning rate."""
        visits = self._visits[state, action] = self._visits.item(state, action) + 1
        rate = visits**-0.5 if self.learning_rate is None else self.learning_rate
        value = self._q.item(state, action)
        self._q[state, action] = value + rate * (target - value)

    def explore(self, state: int) -> int:
        if self.rng.random() < self._epsilon:
            return self.rng.randrange(self.actions.size)
        values = self.values(state)
        best = max(values)
        if values.count(best) == 1:
            return values.index(best)
        return self.rng.choice([action for action, value in enumerate(values) if value == best])

    @property
    def q(self) -> Array:
        """The value of each action in each state, with an axis for each observed number."""
        return self.model.policy.q.numpy().reshape(*self.discretizer.shape, -1)

    @property
    def v(self) -> Array:
        """The value of each state, which is that of its best action."""
        return self.q.max(-1)  # type: ignore[no-any-return]

    def plot_values(self, path: str | PathLike[str] | None = None) -> Figure:
        """Draw the V and Q tables. They are saved to `path` if that is given, and else shown."""
        from netling.rl.plotting import plot_values

        return plot_values(self.model, self.observations, self.actions, path)

    def _begin(self, random: np.random.Generator) -> None:
        self.rng = Random(int(random.integers(2**63)))  # far quicker than NumPy for one number

    def _train(self, steps: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        (runner,) = self.source_of().training(1, 1)
        self._q, self._visits = (each.lay_out(writing=True) for each in self.model.learner.weights)
        first, last = self.exploration_initial_eps, self.exploration_final_eps
        decay_steps = self.exploration_fraction * span[1] or 1e-9
        if runner.row is None:
            self.start_episode()
        state = self.discretizer(runner.resume(random))
        episodes, total = 0, 0.0
        for count in range(self.num_timesteps, self.num_timesteps + steps):
            self._epsilon = first + (last - first) * min(count / decay_steps, 1)
            action = self.explore(state) if self.next_action is None else self.next_action
            row, reward, terminated, ended = runner.step(action)
            step = Transition(state, action, reward, self.discretizer(row), terminated, ended)
            self.update(step)
            state = step.next_state
            if ended:
                episodes, total = episodes + 1, total + runner.total
                self.start_episode()
                state = self.discretizer(runner.reset())
        return EpisodeStats(steps, episodes, total)

    def _policy(self, deterministic: bool, random: np.random.Generator) -> Policy:
        table = self.model.policy.q.snapshot()

        def choose(row: Row) -> Any:
            if deterministic or random.random() >= self.exploration_final_eps:
                return table[self.discretizer(row)].argmax()
            return self.actions.sample(random)

        return choose

    def _check(self) -> None:
        if self.actions.continuous:
            raise InputError(
                f"A table needs discrete actions, but those of {self.env_name} are continuous. "
                "Use the deep agent PPO."
            )
        super()._check()
        if self.learning_rate is not None:
            self._check_fractions("learning_rate")
        self._check_fractions("gamma", *EXPLORATION)

    def _build(self) -> TableModel:
        runner = self.source_of().evaluation
        edges = find_edges(runner, self.bins, self.low, self.high, self._seed)
        core = runner.env.unwrapped
        arrows, grid = _ARROWS.get(type(core).__name__), None
        if arrows and runner.env.observation_space == core.observation_space:
            grid = [int(each) for each in getattr(core, "desc", core).shape]
        return TableModel(
            edges, self.actions.size, grid, arrows if self.actions.size == 4 else None
        )
