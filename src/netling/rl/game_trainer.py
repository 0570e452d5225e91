"""Training in Gymnasium environments: Python steps them, and compiled code does the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from netling.backends.guards import Watched
from netling.backends.jit import Jitted
from netling.core.dtypes import BOOL, FLOAT32, INT32
from netling.core.mode import no_grad, switched
from netling.core.tensor import Tensor
from netling.rl.agent import Span, Stretch
from netling.rl.game import Game
from netling.rl.rollouts import Clock, Rollout

if TYPE_CHECKING:
    from netling.rl.deep import DeepAgent


class GameTrainer(Watched):
    _unwatched = frozenset({"_games", "_programs", "_explore", "_update"})

    def __init__(self, agent: DeepAgent, games: list[Game], length: int) -> None:
        self._agent, self._games, self._length = agent, games, length
        self._programs = [Jitted(f, "cpu", warn=False) for f in (self._exploring, self._updating)]

    def _exploring(self, clock: Tensor, rows: Tensor) -> Tensor:
        agent = self._agent
        with switched("generator", agent.model.random), no_grad():
            return agent.explore(agent.model.learner, rows, Clock(*clock))

    def _updating(self, clock: Tensor, *rollout: Tensor) -> None:
        shape = self._length, len(self._games)
        with switched("generator", self._agent.model.random), switched("recording", True):
            steps = Rollout._make(each.reshape(*shape, *each.shape[1:]) for each in rollout)
            self._agent.update(steps, Clock(*clock))

    def begin(self) -> None:
        count, clock = len(self._games), np.ones(3, INT32)
        # Ones, since code that is compiled for zeros expects more of them.
        fields = [
            np.ones((count * self._length, *s), kind) for s, kind in self._agent.step_layout()
        ]
        self._explore = self._programs[0].prepare(clock, fields[0][:count]).runner
        self._update = self._programs[1].prepare(clock, *fields).runner

    def train(self, rollouts: int, span: Span, random: np.random.Generator) -> Stretch:
        games, explore, continuous = self._games, self._explore, self._agent.continuous
        size, episodes, total = self._length * len(games), 0, 0.0
        # A game that is out of step, as after an evaluation, starts a new episode.
        rows = [game.row or game.reset(int(random.integers(2**31))) for game in games]
        for rollout in range(rollouts):
            clock = np.array([self._agent.num_timesteps + rollout * size, *span], INT32)
            steps = []
            for _ in range(self._length):
                (codes,) = explore([clock, np.array(rows, FLOAT32)])
                if continuous and not np.isfinite(codes).all():
                    raise self._agent.diverged()
                for place, code in enumerate(codes if continuous else codes.tolist()):
                    game = games[place]
                    after, reward, terminated, ended = game.step(code)
                    steps.append((rows[place], code, reward, after, terminated, ended))
                    if ended:
                        episodes, total = episodes + 1, total + game.total
                    rows[place] = game.reset() if ended else after
            kinds = FLOAT32, codes.dtype, FLOAT32, FLOAT32, BOOL, BOOL
            self._update([clock, *map(np.array, zip(*steps, strict=True), kinds)])
        return Stretch(rollouts * size, episodes, total)

    def trial(self, seed: int) -> None:
        return None
