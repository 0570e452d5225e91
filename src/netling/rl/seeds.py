"""One algorithm from several seeds. A single run can be lucky, so compare settings by several."""

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from netling.errors import InputError, Interrupted, whole_number
from netling.rl.agent import Agent
from netling.rl.history import Spread
from netling.rl.runner import Score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SEEDS = 1_000
_CHOOSING_SEED = 2**19  # of the episodes that pick the best agent


class SeedRuns:
    """An agent of the class `algorithm` for each seed. `seeds` is their number, or a list."""

    def __init__(
        self, algorithm: type[Agent], env: Any, seeds: int | Iterable[int] = 5, **settings: Any
    ) -> None:
        if not (isinstance(algorithm, type) and issubclass(algorithm, Agent)):
            raise InputError(
                "SeedRuns takes an agent's class first, as in rl.SeedRuns(rl.PPO, 'CartPole-v1'), "
                f"but got {algorithm!r:.60}."
            )
        if "seed" in settings:
            raise InputError("SeedRuns takes seeds, such as 5 or [7, 8, 9], in place of seed.")
        if not isinstance(seeds, Iterable):
            seeds = range(whole_number("seeds", seeds, 1, MOST_SEEDS))
        self.seeds = list(dict.fromkeys(whole_number("Each seed", each, 0) for each in seeds))
        whole_number("The number of seeds", len(self.seeds), 1, MOST_SEEDS)
        self.agents = [algorithm(env, seed=seed, **settings) for seed in self.seeds]

    def learn(self, steps: int, *, callbacks: Any = ()) -> Self:
        """Train each agent in turn. After Ctrl-C, the error's `model` is this object."""
        try:
            for agent in self.agents:
                agent.learn(steps, callbacks=callbacks)
        except KeyboardInterrupt:
            raise Interrupted(self) from None
        return self

    def evaluate(self, episodes: int = 20) -> dict[int, Score]:
        """Each seed's score, on the same episodes."""
        pairs = zip(self.seeds, self.agents, strict=True)
        return {seed: agent.evaluate(episodes=episodes) for seed, agent in pairs}

    def best(self, episodes: int = 20) -> Agent:
        """The agent that plays best, in other episodes than those that `evaluate` reports."""
        agents = self._trained() or self.agents[:1]
        if len(agents) == 1:
            return agents[0]
        return max(agents, key=lambda a: a.evaluate(episodes=episodes, seed=_CHOOSING_SEED).mean)

    def spread(self) -> Spread | None:
        """The agents' evaluations, or without those their training rewards, at common steps."""
        histories = [agent.history for agent in self._trained()]
        is_evaluated = all(each.evaluations for each in histories)
        found = [each.evaluations if is_evaluated else each.training for each in histories]
        curves = [np.transpose(each) for each in found if each]
        if not curves:
            return None
        steps = np.unique(np.concatenate([each[0] for each in curves]))
        return Spread(steps, np.array([np.interp(steps, *each) for each in curves]))

    def plot(self, path: str | PathLike[str] | None = None) -> "Figure":
        """Draw the median reward and its range. It is saved to `path` if given, and else shown."""
        from netling.rl.plotting import plot_spread

        if (spread := self.spread()) is None:
            raise InputError(
                "There are no rewards to plot. Call learn(steps) first, or for longer."
            )
        first = self.agents[0]
        return plot_spread(spread, f"{type(first).__name__} on {first.env_name}", path)

    def _trained(self) -> list[Agent]:
        return [agent for agent in self.agents if agent.num_timesteps]

    def __repr__(self) -> str:
        first = self.agents[0]
        return f"SeedRuns({type(first).__name__}, {first.env_name!r}, seeds={self.seeds})"
