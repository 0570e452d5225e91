"""The agents with a table of action values. Each algorithm is little more than its `update`."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from netling.core.dtypes import Array
from netling.errors import InputError, whole_number
from netling.rl import checked
from netling.rl.agent import Agent
from netling.rl.checkpoints import State
from netling.rl.history import EpisodeStats
from netling.rl.learning import StepRange
from netling.rl.models import TableModel
from netling.rl.runner import EnvRunner, Policy
from netling.rl.spaces import HUGE, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_VALUES = 5_000_000  # in a table
_BINS = 8
_PROBE_STEPS = 2_000
_OUTCOMES = 100  # that Dyna-Q remembers for each action in each state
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
    learning_rate: checked.OptionalFraction = None
    gamma: checked.Fraction = 0.99
    exploration_fraction: checked.Fraction = 0.5
    exploration_initial_eps: checked.Fraction = 1.0
    exploration_final_eps: checked.Fraction = 0.05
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

    def plot_values(self, path: str | PathLike[str] | None = None) -> "Figure":
        """Draw the V and Q tables. They are saved to `path` if that is given, and else shown."""
        from netling.rl.plotting import plot_values

        return plot_values(self.model, self.observations, self.actions, path)

    def _begin(self, random: np.random.Generator) -> None:
        self.rng = Random(int(random.integers(2**63)))  # far quicker than NumPy for one number

    def _get_state(self) -> State:
        return super()._get_state() | {"rng": self.rng.getstate(), "action": self.next_action}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        version, words, spare = state["rng"]
        self.rng.setstate((version, tuple(words), spare))
        self.next_action = state["action"]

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
                "Use the deep agent PPO, SAC or TD3."
            )
        super()._check()

    def _build(self) -> TableModel:
        runner = self.source_of().evaluation
        edges = _find_edges(runner, self.bins, self.low, self.high, self._seed)
        core = runner.env.unwrapped
        arrows, grid = _ARROWS.get(type(core).__name__), None
        if arrows and runner.env.observation_space == core.observation_space:
            grid = [int(each) for each in getattr(core, "desc", core).shape]
        return TableModel(
            edges, self.actions.size, grid, arrows if self.actions.size == 4 else None
        )


class QLearning(TabularAgent):
    """An action is worth its reward plus the best value that follows, whatever is then done.

    So it is off-policy: it learns the best path even while it explores others (Watkins, 1989).
    """

    algorithm = "q-learning"

    def update(self, step: Transition) -> None:
        future = 0.0 if step.terminated else max(self.values(step.next_state))
        self.move_towards(step.state, step.action, step.reward + self.gamma * future)


class SARSA(TabularAgent):
    """An action is worth its reward plus the value of the action that is really taken next.

    So it is on-policy: that may be a random action, and it learns to keep away from cliffs. The
    name is short for state, action, reward, state, action (Rummery and Niranjan, 1994).
    """

    algorithm = "sarsa"

    def update(self, step: Transition) -> None:
        self.next_action = self.explore(step.next_state)
        future = 0.0 if step.terminated else self.values(step.next_state)[self.next_action]
        self.move_towards(step.state, step.action, step.reward + self.gamma * future)


class MonteCarlo(TabularAgent):
    """An action is worth the rewards that really followed it, so it learns after each episode.

    This is every-visit Monte Carlo control (Sutton and Barto, chapter 5).
    """

    algorithm = "monte-carlo"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._episode: list[Transition] = []

    def update(self, step: Transition) -> None:
        self._episode.append(step)

    def start_episode(self) -> None:
        if not self._episode:
            return
        last = self._episode[-1]
        # A truncated episode is bootstrapped: the table stands in for the rest of it.
        future = 0.0 if last.terminated else max(self.values(last.next_state))
        while self._episode:
            step = self._episode.pop()
            future = step.reward + self.gamma * future
            self.move_towards(step.state, step.action, future)

    def _get_state(self) -> State:
        return super()._get_state() | {"episode": self._episode}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._episode = list(map(Transition._make, state["episode"]))


@dataclass(eq=False, repr=False)
class DynaQ(QLearning):
    """Q-learning with `planning_steps` simulated steps after each real one (Sutton, 1990).

    Its model of the environment is the latest outcomes of each action in each state. One of them
    is drawn at random, so the model also fits a stochastic environment.
    """

    _: KW_ONLY
    planning_steps: checked.WholeNumber = 10

    algorithm = "dyna-q"
    default_steps = 30_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self._model: dict[tuple[int, int], list[Transition]] = defaultdict(list)
        self._tried: list[list[Transition]] = []  # the model's entries again, to draw from

    def update(self, step: Transition) -> None:
        super().update(step)
        self._remember(step)
        for _ in range(self.planning_steps):
            super().update(self.rng.choice(self.rng.choice(self._tried)))

    def _remember(self, step: Transition) -> None:
        outcomes = self._model[step.state, step.action]
        if not outcomes:
            self._tried.append(outcomes)
        outcomes.append(step)
        del outcomes[:-_OUTCOMES]

    def _get_state(self) -> State:
        return super()._get_state() | {"model": [step for each in self._tried for step in each]}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._model.clear()
        self._tried.clear()
        for step in state["model"]:
            self._remember(Transition._make(step))


class Discretizer:
    """`edges` divide each column into bins. A state is one bin of each, as one number."""

    def __init__(self, edges: Sequence[Sequence[float]]) -> None:
        self.shape = tuple(len(each) + 1 for each in edges)
        self._columns = list(zip(edges, self.shape, strict=True))

    def __call__(self, row: Row) -> int:
        state = 0
        for value, (edges, bins) in zip(row, self._columns, strict=True):
            state = state * bins + bisect_right(edges, value)
        return state


def _find_edges(runner: EnvRunner, bins: Any, low: Any, high: Any, seed: int) -> list[list[float]]:
    """A bin for each whole number, and `bins` even ones from `low` to `high` for a float.

    The outer bins also take whatever lies beyond. Bounds that neither the user nor the space
    gives are those that a random policy reaches.
    """
    space, actions = runner.observations, runner.actions
    lows, highs = _each("low", low, space.low), _each("high", high, space.high)
    bounded = (np.abs(lows) < HUGE) & (np.abs(highs) < HUGE)
    exact = np.array(space.whole) & bounded
    given = _each("bins", bins, [_BINS] * space.width).tolist()
    counts = [
        int(highs[column] - lows[column]) + 1
        if exact[column]
        else whole_number("bins", int(count) if count.is_integer() else count)
        for column, count in enumerate(given)
    ]
    if math.prod(counts) * actions.size > _MOST_VALUES:
        fewer = "" if exact.all() else ", or fewer bins"
        raise InputError(
            f"A table for this environment would hold about 10^{sum(map(math.log10, counts)):.0f} "
            f"states of {actions.size} actions each, but the limit is {_MOST_VALUES:,} values. Use "
            f"a deep agent, rl.PPO or rl.DQN, which generalizes between states{fewer}."
        )
    if not bounded.all():
        least, most = _bounds_reached(runner, np.random.default_rng(seed))
        lows = np.where(np.abs(lows) < HUGE, lows, least)
        highs = np.where(np.abs(highs) < HUGE, highs, most)
    if (lows > highs).any():
        raise InputError(f"low must not exceed high, but they are {lows} and {highs}.")
    margins = np.where(exact, 0.5, 0)
    return [
        np.linspace(start, stop, count + 1)[1:-1].tolist()
        for start, stop, count in zip(lows - margins, highs + margins, counts, strict=True)
    ]


def _each(name: str, given: Any, defaults: list[Any]) -> Array:
    try:
        return np.broadcast_to(np.array(defaults if given is None else given, float), len(defaults))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be one number, or one for each of the {len(defaults)} in an observation, "
            f"but is {given!r}."
        ) from None


def _bounds_reached(runner: EnvRunner, random: np.random.Generator) -> tuple[Array, Array]:
    rows = []
    for _ in range(_PROBE_STEPS):
        rows.append(runner.resume(random))
        rows.append(runner.step(runner.actions.sample(random))[0])
    runner.row = None
    least, most = np.min(rows, 0), np.max(rows, 0)
    # The sign of a speed matters most, so zero is put in the middle.
    reach, both_signs = np.maximum(-least, most), (least < 0) & (most > 0)
    return np.where(both_signs, -reach, least), np.where(both_signs, reach, most)
