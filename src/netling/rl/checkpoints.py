"""Where a call of `learn` stands, and checkpoints from which it goes on to the same agent."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netling.core.dtypes import Array
from netling.rl.models import AgentModel
from netling.serialization import state_file
from netling.training.checkpoints import CheckpointFile, Checkpoints, packed, unpacked

State = dict[str, Any]  # dictionaries and lists of numbers and arrays


@dataclass
class Progress:
    """Of one call of `learn`, from step `start` to `goal`. The next evaluation is `due` at a step.

    The best policy is kept, so that a late collapse loses nothing.
    """

    start: int
    goal: int
    random: np.random.Generator
    due: int
    best: list[Array] | None = None
    best_reward: float = -math.inf

    def get_state(self) -> State:
        return vars(self) | {"random": self.random.bit_generator.state}

    def set_state(self, state: State) -> None:
        self.random.bit_generator.state = state["random"]
        vars(self).update(state, random=self.random)


class AgentCheckpoint(CheckpointFile):
    """Holds the model's variables, and whatever else `get_state` returns."""

    def __init__(
        self, store: Checkpoints, model: AgentModel, task: str, get_state: Callable[[], State]
    ) -> None:
        super().__init__(store)
        self.model, self.get_state = model, get_state
        self.fingerprint = state_file.checksum(store.options + task, self._variables())
        self.exists = False

    def resume(self, set_state: Callable[[State], None]) -> None:
        if (found := self.read(self.fingerprint)) is None:
            return
        state_file.restore_variables(self.model, found.arrays)
        state = unpacked(found.description["state"], {"array": found.arrays})
        print(f"Resuming after step {state['steps']:,}.", file=sys.stderr)
        set_state(state)
        self.exists = True

    def note(self, is_last: bool) -> None:
        """Call it between rollouts. A long run also keeps its end, since more runs may follow."""
        if self.is_due or (is_last and self.exists):
            arrays = self._variables()
            description = {"state": packed(self.get_state(), {}, arrays)}
            self.exists |= self.save(self.fingerprint, description, arrays)

    def _variables(self) -> dict[str, Array]:
        variables = state_file.variables_of(self.model)
        return {name: np.asarray(each.data) for name, each in variables.items()}
