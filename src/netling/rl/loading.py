"""The algorithms by name, for the command and for model files."""

import math
from operator import le
from typing import Any

import numpy as np

from netling.errors import InputError, ModelFileError
from netling.rl.agent import Agent, Saved
from netling.rl.dqn import DQN
from netling.rl.dyna_q import DynaQ
from netling.rl.history import History
from netling.rl.models import AgentModel
from netling.rl.monte_carlo import MonteCarlo
from netling.rl.ppo import PPO
from netling.rl.q_learning import QLearning
from netling.rl.random_agent import Random
from netling.rl.sarsa import SARSA
from netling.rl.spaces import MOST_FEATURES, Observations, Part, actions_of
from netling.serialization.records import from_json, require_valid
from netling.training.model import Model

KINDS: dict[str, type[Agent]] = {
    "ppo": PPO,
    "dqn": DQN,
    "q-learning": QLearning,
    "sarsa": SARSA,
    "monte-carlo": MonteCarlo,
    "dyna-q": DynaQ,
    "random": Random,
}


def name_of(agent: Agent) -> str:
    """A file holds no code, so a user's subclass is saved as the algorithm that it extends."""
    names = {kind: name for name, kind in KINDS.items()}
    for kind in type(agent).__mro__:
        if kind in names:
            return names[kind]
    raise ModelFileError(
        f"Cannot save a {type(agent).__name__}, since a model file holds no code. Derive it from "
        "a built-in algorithm, as which it is then loaded."
    )


def agent_from_model(model: Model) -> Agent:
    """The agent that saved this model. Its environment is not made until it is needed."""
    try:
        return _rebuild(model, model.metadata["agent"])
    except (
        InputError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
    ) as error:
        raise ModelFileError(f"The file describes no valid agent ({error!r:.200}).") from None


def _rebuild(model: Model, saved: dict[str, Any]) -> Agent:
    if not isinstance(model, AgentModel):
        raise TypeError(f"a {type(model).__name__} is no agent's model")
    observations = Observations([*map(_part, saved["observations"])])
    actions = actions_of(_part(saved["actions"]))
    if not observations.parts or not model.suits(observations.width, actions):
        raise ValueError("its model is for other spaces")
    known = saved["registered_id"]
    place = Saved(model, observations, actions, str(saved["name"]), known and str(known))
    agent = KINDS[saved["algorithm"]](place, **saved["settings"])
    agent.num_timesteps, agent.history = (
        int(saved["steps"]),
        from_json(History, saved["history"], "history"),
    )
    return agent


def _part(saved: Any) -> Part:
    part = from_json(Part, saved, "spaces")
    require_valid(
        0 < math.prod(part.shape) == len(part.low) == len(part.high) <= MOST_FEATURES, "spaces"
    )
    require_valid(
        np.dtype(part.dtype).kind in "biuf" and all(map(le, part.low, part.high)), "spaces"
    )
    return part
