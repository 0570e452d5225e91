"""Bayesian optimization of hyperparameters, with Optuna's TPE sampler."""

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

from netling.errors import InputError, needs_extra
from netling.sweeps.space import Between, Choices, Space

# Optuna learns only between rounds, so what it proposes does not depend on which worker is faster.
_FEWEST_IN_ROUND = 4
_MOST_ROUNDS = 12
_PATIENCE = 5  # proposals that were tried already, before one is drawn at random


class Search:
    """Rounds of combinations, `count` in all and none twice."""

    def __init__(self, space: Space, count: int, seed: int) -> None:
        try:
            import optuna
        except ImportError:
            raise InputError(needs_extra("A search needs Optuna", "search")) from None
        self._space, self._count = space, count
        self._size = max(_FEWEST_IN_ROUND, -(-count // _MOST_ROUNDS))
        self._tpe = optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=2 * _FEWEST_IN_ROUND, constant_liar=True
        )
        self._random = optuna.samplers.RandomSampler(seed=(seed + 1) % 2**32)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=self._tpe)
        optuna.logging.set_verbosity(verbosity)
        self._tried: set[tuple[Any, ...]] = set()

    def rounds(self, cost: Callable[[int], float]) -> Iterator[list[Choices]]:
        """`cost` must know each combination, by its number, before the next round is asked for."""
        for start in range(0, self._count, self._size):
            proposals = [self._propose() for _ in range(min(self._size, self._count - start))]
            yield [choices for _, choices in proposals]
            for number, (proposal, _) in enumerate(proposals, start):
                self._study.tell(proposal, cost(number))

    def _propose(self) -> tuple[Any, Choices]:
        from optuna.trial import TrialState

        repeats = 0
        while True:
            self._study.sampler = self._tpe if repeats < _PATIENCE else self._random
            proposal = self._study.ask()
            choices = {name: _draw(proposal, name, axis) for name, axis in self._space.axes.items()}
            if (key := tuple(proposal.params.values())) not in self._tried:
                self._tried.add(key)
                return proposal, choices
            self._study.tell(proposal, state=TrialState.FAIL)  # which Optuna ignores
            repeats += 1


def _draw(proposal: Any, name: str, axis: list[Any] | Between) -> Any:
    if isinstance(axis, Between):
        suggest = proposal.suggest_int if axis.is_whole else proposal.suggest_float
        return suggest(name, axis.low, axis.high, log=axis.is_logarithmic)
    if all(isinstance(value, Real) for value in axis):  # neighbours are likely to score alike
        return sorted(axis)[proposal.suggest_int(name, 0, len(axis) - 1)]
    return axis[proposal.suggest_categorical(name, range(len(axis)))]
