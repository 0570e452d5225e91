"""What all agents share: settings, environments, predictions, evaluation and saving."""

from dataclasses import KW_ONLY, dataclass, fields
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from netling.core.dtypes import Array
from netling.core.random import numpy_generator, seeded
from netling.errors import (
    InputError,
    ModelFileError,
    one_of,
    whole_number,
)
from netling.provenance import is_built_in
from netling.rl import checked
from netling.rl.history import Recording, RewardHistory
from netling.rl.learning import Learner
from netling.rl.models import AgentModel
from netling.rl.runner import EnvSource, Policy, Score
from netling.rl.spaces import Actions, ArraySpec, Observations, actions_of
from netling.rl.tensor_env import gymnasium_module
from netling.serialization.records import to_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from netling.report import Page


@dataclass
class AgentRecord:
    """What a model file holds of an agent besides its model. `name` is the environment's."""

    algorithm: str
    settings: dict[str, Any]
    name: str
    registered_id: str | None
    observations: list[ArraySpec]
    actions: ArraySpec
    steps: int
    history: RewardHistory


class SavedAgent(NamedTuple):
    """What stands in for the environment when an agent comes from a file."""

    model: AgentModel
    record: AgentRecord


@dataclass(eq=False, repr=False)
class Agent(Learner):
    """`env` is a Gymnasium id, an environment, a function that makes one, or an `rl.TensorEnv`.

    During `learn`, the policy plays `n_eval_episodes` every `eval_freq` steps, and the best one is
    kept. An `eval_freq` of 0 keeps the latest instead.
    """

    env: Any
    _: KW_ONLY
    seed: int | None = None
    eval_freq: checked.OptionalWholeNumber = None
    n_eval_episodes: checked.OptionalCount = None
    verbose: int = 0

    _unwatched = frozenset(
        {"env", "history", "num_timesteps", "stop_training", "_source", "_random"}
    )
    default_steps: ClassVar[int] = 100_000  # what the command trains for
    algorithm: ClassVar[str]  # its name for the command and in model files
    model_class: ClassVar[type[AgentModel]]

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        if len(arguments) > 1 and isinstance(arguments[0], str) and "Policy" in arguments[0]:
            raise InputError(
                f"{cls.__name__} takes the environment first and settings by name, as in "
                f"rl.{cls.__name__}('CartPole-v1', seed=0). It needs no {arguments[0]!r}."
            )
        names = ["env", *setting_names(cls)]
        if is_built_in(cls):  # a user's subclass may take more
            for name in settings.keys() - names:
                one_of("setting", name, names)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        drawn = int(numpy_generator().integers(2**32)) if self.seed is None else self.seed
        self.seed = self._seed = whole_number("seed", drawn, 0)
        self._random = np.random.default_rng([self._seed, 0])  # for `predict` alone
        self._source: EnvSource | None = None
        self.stop_training = False
        self.actions: Actions
        model = None
        if isinstance(self.env, SavedAgent):
            model, saved = self.env
            self.env, self.env_name = saved.registered_id, saved.name
            self.observations = Observations(saved.observations)
            self.actions = actions_of(saved.actions)
            self.history, self.num_timesteps = saved.history, saved.steps
        else:
            self._source = source = EnvSource(self.env)
            self.observations, self.actions = source.observations, source.actions
            self.env_name, self.history, self.num_timesteps = source.name, RewardHistory(), 0
        self._check()
        with seeded(self._seed):
            self.model = self._build() if model is None else model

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
        codes = self._predict(rows, bool(deterministic))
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
        runner = self.source_of(env).evaluation
        return runner.play(self.policy(deterministic, seed), seed, episodes)

    def policy(self, deterministic: bool = True, seed: int = 0) -> Policy:
        """The quickest way from a row to an action's code, for playing many steps."""
        return self._policy(deterministic, np.random.default_rng([self._seed, 3, seed]))

    def set_env(self, env: Any) -> Self:
        """Learn and be evaluated in another environment from now on. Its spaces must fit."""
        self._source = self._checked(EnvSource(env))
        self.env, self.env_name = env, self._source.name
        return self

    def source_of(self, env: Any = None) -> EnvSource:
        """The given environment, checked against the agent's spaces, or else the agent's own."""
        if env is not None:
            return self._checked(EnvSource(env))
        if self._source is None:
            # Gymnasium would import whatever module an unregistered id names.
            if isinstance(self.env, str | None) and self.env not in gymnasium_module().registry:
                raise InputError(
                    f"This agent learnt in {self.env_name}, which a model file cannot make again. "
                    "Make that environment as you did for training, and call agent.set_env(env)."
                )
            self._source = self.source_of(self.env)
        return self._source

    def _checked(self, source: EnvSource) -> EnvSource:
        for role, theirs, ours in (
            ("observations", source.observations.specs, self.observations.specs),
            ("actions", [source.actions.spec], [self.actions.spec]),
        ):
            described = [[spec.describe(role) for spec in specs] for specs in (ours, theirs)]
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
        return {name: getattr(self, name) for name in setting_names(self)}

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `nl.load` opens. It holds no environment and no replay buffer."""
        # A file holds no code, so a user's subclass is saved as the algorithm that it extends.
        built_in = next(each for each in type(self).__mro__ if is_built_in(each))
        if not hasattr(built_in, "algorithm"):
            raise ModelFileError(
                f"Cannot save a {type(self).__name__}, since a model file holds no code. Derive it "
                "from a built-in algorithm, as which it is then loaded."
            )
        is_unmade = self._source is None and isinstance(self.env, str | None)
        record = AgentRecord(
            built_in.algorithm,
            {name: np.asarray(getattr(self, name)).tolist() for name in setting_names(built_in)},
            self.env_name,
            self.env if is_unmade else self.source_of().registered_id(),
            self.observations.specs,
            self.actions.spec,
            self.num_timesteps,
            self.history,
        )
        self.model.metadata["agent"] = to_json(record)
        self.model.save(path)

    def plot(self, path: str | PathLike[str] | None = None) -> "Figure":
        """Draw the reward curve. It is saved to `path` if that is given, and else shown."""
        from netling.rl.plotting import plot_rewards

        return plot_rewards(self.history, f"{type(self).__name__} on {self.env_name}", path)

    def report(
        self, path: str | PathLike[str] | None = None, recording: Recording | None = None
    ) -> "Page":
        """A page with the score beside a random policy's, the reward curve and advice.

        It is saved to `path` if that is given, and shows a `recording` that `rl.record` made.
        """
        from netling.rl.reporting import Assessment, page_of

        page = page_of(Assessment(self), recording)
        return page if path is None else page.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts new episodes."""
        return vars(self) | {"_source": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.env_name!r}, {self.num_timesteps:,} steps)"

    # An algorithm defines what follows, and `Learner`'s `_begin` and `_train`.

    def _check(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None or setting.default is not None:
                for check in getattr(setting.type, "__metadata__", ()):
                    check(setting.name, value)

    def _build(self) -> AgentModel:
        return AgentModel()

    def _evaluate_policy(self, seed: int, steps: int) -> tuple[float, int]:
        runner = self.source_of().evaluation
        episodes, steps = (self.n_eval_episodes, 0) if self.n_eval_episodes else (10, steps)
        score = runner.play(self.policy(), seed, episodes, steps)
        return score.mean, sum(score.lengths)

    def _policy(self, deterministic: bool, random: np.random.Generator) -> Policy:
        """Define this, or else both `policy` and `_predict`."""
        raise NotImplementedError

    def _predict(self, rows: Array, deterministic: bool) -> Any:
        """The code of the policy's action for each row."""
        return list(map(self._policy(deterministic, self._random), rows.tolist()))


def setting_names(kind: Any) -> list[str]:
    """The hyperparameters of an agent or of its class."""
    return [each.name for each in fields(kind) if each.name != "env"]
