"""The algorithms by name, and agents from model files."""

import math
from operator import le

import numpy as np

from netling.errors import InputError, ModelFileError
from netling.rl.agent import Agent, AgentRecord, SavedAgent, setting_names
from netling.rl.baseline import Random
from netling.rl.dqn import DQN
from netling.rl.learning import MOST_STEPS
from netling.rl.ppo import PPO
from netling.rl.sac import SAC
from netling.rl.spaces import MOST_FEATURES, ArraySpec
from netling.rl.tabular import SARSA, DynaQ, MonteCarlo, QLearning
from netling.rl.td3 import TD3
from netling.serialization.records import from_json, require_valid
from netling.training.model import Model

ALGORITHMS: dict[str, type[Agent]] = {
    kind.algorithm: kind
    for kind in (PPO, DQN, SAC, TD3, QLearning, SARSA, MonteCarlo, DynaQ, Random)
}
_DTYPES = {str(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
_MOST_AXES = 32


def agent_from_model(model: Model) -> Agent:
    """The agent that saved this model. Its environment is not made until it is needed."""
    saved = from_json(AgentRecord, model.metadata["agent"], "agent")
    require_valid(saved.observations, "spaces")
    require_valid(all(map(_is_valid, [*saved.observations, saved.actions])), "spaces")
    history = saved.history
    counts = [saved.steps, history.episodes, history.best_step or 0]
    counts += [step for step, _ in history.training + history.evaluations]
    # The last rollout may go beyond the limit.
    require_valid(all(0 <= count < 2 * MOST_STEPS for count in counts), "history")
    kind = ALGORITHMS.get(saved.algorithm)
    if kind is None or not isinstance(model, kind.model_class):
        raise _no_agent(f"{saved.algorithm!r:.40} is not the algorithm of its model.")
    require_valid(saved.settings.keys() <= set(setting_names(kind)), "settings")
    try:
        agent = kind(SavedAgent(model, saved), **saved.settings)
    except (InputError, OverflowError) as error:  # the latter for a number beyond any float
        raise _no_agent(f"{error!s:.200}") from None
    if not model.fits_spaces(agent.observations.width, agent.actions):
        raise _no_agent("Its model is for other spaces.")
    return agent


def _is_valid(spec: ArraySpec) -> bool:
    return (
        spec.dtype in _DTYPES
        and len(spec.shape) < _MOST_AXES
        and all(size > 0 for size in spec.shape)
        and math.prod(spec.shape) == len(spec.low) == len(spec.high) <= MOST_FEATURES
        and all(map(le, spec.low, spec.high))
        and (not (spec.whole or spec.categorical) or all(map(math.isfinite, spec.low + spec.high)))
    )


def _no_agent(problem: str) -> ModelFileError:
    return ModelFileError(f"The file describes no valid agent. {problem}")
