"""What a Gymnasium environment's wrappers hide: its limit, its true rewards, its native version."""

from typing import Any, Self

import numpy as np

from netling.rl.tensor_env import CartPole, Pendulum, TensorEnv

_NATIVE_ENVS: dict[str, type[TensorEnv]] = {"CartPoleEnv": CartPole, "PendulumEnv": Pendulum}
# These attributes change during an episode, or do not affect the dynamics.
_IGNORED_ATTRIBUTES = {
    *("state", "last_u", "steps_beyond_terminated", "spec", "_np_random", "_np_random_seed"),
    *("render_mode", "screen", "surf", "clock", "isopen"),
}
_METHODS = "step", "reset", "_get_obs"


def native_env_of(env: Any) -> TensorEnv | None:
    """The same environment in tensors, unless a wrapper, attribute, method or limit is unusual."""
    from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

    *wrappers, core = layers = wrapper_chain(env)
    native = _NATIVE_ENVS.get(type(core).__name__)
    if (
        native is None
        or not all(map(_is_as_installed, layers))
        or not all(
            type(each) in (TimeLimit, OrderEnforcing, PassiveEnvChecker) for each in wrappers
        )
        or time_limit(env) != native.max_episode_steps
        or core.render_mode == "human"
    ):
        return None
    standard = type(core)()
    given, usual = (
        {n: v for n, v in vars(e).items() if n not in _IGNORED_ATTRIBUTES} for e in (core, standard)
    )
    same = given.keys() == usual.keys() and all(np.array_equal(given[n], usual[n]) for n in usual)
    spaces = [(each.observation_space, each.action_space) for each in (env, standard)]
    return native() if same and spaces[0] == spaces[1] else None


def _is_as_installed(layer: Any) -> bool:
    """Whether the class is Gymnasium's own, and nobody has replaced a method that matters."""
    methods = [getattr(layer, name) for name in _METHODS if hasattr(layer, name)]
    homes = [getattr(each, "__globals__", {}).get("__name__", "") for each in methods]
    return all(home.startswith("gymnasium.") for home in [type(layer).__module__, *homes])


def wrapper_chain(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    from gymnasium import Wrapper

    return [env, *wrapper_chain(env.env)] if isinstance(env, Wrapper) else [env]


def time_limit(env: Any) -> int | None:
    from gymnasium.wrappers import TimeLimit

    limits = [each._max_episode_steps for each in wrapper_chain(env) if isinstance(each, TimeLimit)]
    return min(limits, default=None)


class RewardProbe:
    """Steps `env`, and keeps in `reward` what went into its `NormalizeReward`.

    That wrapper's scale drifts, so totals of its rewards cannot be compared.
    """

    def __init__(self, env: Any, normalizer: Any) -> None:
        from gymnasium.wrappers import TransformReward

        self.env, self.normalizer, self.reward = env, normalizer, 0.0
        self._noting = TransformReward(normalizer.env, self._note)

    @classmethod
    def of(cls, env: Any) -> Self | None:
        from gymnasium.wrappers import NormalizeReward

        normalizers = [each for each in wrapper_chain(env) if isinstance(each, NormalizeReward)]
        return cls(env, normalizers[-1]) if normalizers else None

    def _note(self, reward: Any) -> Any:
        self.reward += np.asarray(reward, float).item()
        return reward

    def step(self, action: Any) -> Any:
        self.reward, self.normalizer.env = 0.0, self._noting
        try:
            return self.env.step(action)
        finally:  # the user's environment is left as it was
            self.normalizer.env = self._noting.env
