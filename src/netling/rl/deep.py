"""The agents with networks: collect a rollout by `explore`, pass it to `update`, and repeat."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from netling.backends.jit import CompiledCall, Jitted
from netling.core.creation import as_tensor
from netling.core.dtypes import FLOAT32, Array
from netling.core.mode import no_grad, switched
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.errors import InputError, whole_number
from netling.models.mlp import MOST_LAYERS
from netling.nn import activations
from netling.optim.optimizer import Optimizer
from netling.optim.optimizers import Adam
from netling.rl import checked
from netling.rl.agent import Agent
from netling.rl.checkpoints import State
from netling.rl.history import EpisodeStats
from netling.rl.learning import MOST_STEPS, StepRange
from netling.rl.models import DeepModel, Network
from netling.rl.rollouts import Clock, GymnasiumLoop, NativeLoop, Rollout
from netling.rl.runner import Policy

_MOST_BYTES = 4 * 2**30  # of a rollout or a replay buffer
_MOST_WEIGHTS = 50_000_000
_BATCH = 32  # rows that `predict` runs at once
_AT_THE_END = Clock(*map(as_tensor, (MOST_STEPS, 0, MOST_STEPS)))


@dataclass(eq=False, repr=False)
class DeepAgent(Agent):
    """`n_envs` copies of the environment are stepped at once, by a network of widths `net_arch`.

    `normalize` scales observations by their running mean and variance, which are saved with the
    agent. `anneal_lr` decays the learning rate linearly to zero by the end of `learn`.
    """

    _: KW_ONLY
    n_envs: checked.OptionalCount = None
    net_arch: Sequence[int] | None = None
    activation: str | None = None
    normalize: checked.Flag = True
    learning_rate: checked.NonNegative = 3e-3
    anneal_lr: checked.Flag = True
    gamma: checked.Fraction = 0.99
    max_grad_norm: checked.NonNegative = 0.5

    _unwatched = Agent._unwatched | {"_loop", "_loop_key", "_actors"}
    default_envs: ClassVar[int]
    model_class: ClassVar[type[DeepModel]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model: DeepModel
        self._loop: GymnasiumLoop | NativeLoop
        self._loop_key: Hashable = None
        self._actors: dict[tuple[int, bool], CompiledCall] = {}
        self._acting_random = Generator(self._seed + 1)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code works on this agent's variables, so a copy needs its own."""
        return super().__getstate__() | {"_loop": None, "_loop_key": None, "_actors": {}}

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor:
        """The codes of the actions to take while learning."""
        raise NotImplementedError

    def exploit(self, network: Network, rows: Tensor) -> Tensor:
        """The codes of the greedy actions."""
        outputs: Tensor = network(rows)
        return outputs if self.continuous else outputs.argmax(1)

    def update(self, rollout: Rollout, clock: Clock) -> None:
        """Learn from the latest steps."""
        raise NotImplementedError

    def rollout_length(self, n_envs: int) -> int:
        """The steps that each environment takes between two updates."""
        raise NotImplementedError

    def default_widths(self) -> tuple[int, ...]:
        return 64, 64

    @property
    def continuous(self) -> bool:
        return self.actions.continuous

    @property
    def optimizer(self) -> Optimizer:
        assert self.model.optimizer is not None
        return self.model.optimizer

    def set_learning_rate(self, clock: Clock) -> None:
        remaining = (clock.goal - clock.steps) / (clock.goal - clock.start) if self.anneal_lr else 1
        self.optimizer.rate.assign(self.learning_rate * remaining)

    def check_memory(self, steps: int, setting: str) -> None:
        action_width = self.actions.size if self.continuous else 1
        size = 4 * steps * (2 * self.observations.width + action_width + 3)
        if size > _MOST_BYTES:
            raise InputError(
                f"Keeping {steps:,} steps would take {size / 2**30:,.1f} GiB, but the limit is "
                f"{_MOST_BYTES >> 30}. Lower {setting}."
            )

    def _check(self) -> None:
        super()._check()
        if self.net_arch is None:
            self.net_arch = self.default_widths()
        self.activation = self.activation or ("relu" if self.continuous else "tanh")
        if isinstance(self.net_arch, str) or not isinstance(self.net_arch, Sequence):
            raise InputError(f"net_arch must be widths such as [64, 64], but is {self.net_arch!r}.")
        whole_number("The number of layers in net_arch", len(self.net_arch), 0, MOST_LAYERS)
        self.net_arch = tuple(whole_number("Each width in net_arch", n) for n in self.net_arch)
        widths = [self.observations.width, *self.net_arch, self.actions.size]
        if sum(map(int.__mul__, widths, widths[1:])) > _MOST_WEIGHTS:
            raise InputError(f"net_arch {self.net_arch} needs over {_MOST_WEIGHTS:,} weights.")
        activations.get(str(self.activation))

    def _make_model(self, adam_epsilon: float, **options: Any) -> DeepModel:
        assert self.net_arch is not None
        model = self.model_class(
            width=self.observations.width,
            categories=self.observations.categories,
            net_arch=self.net_arch,
            activation=str(self.activation),
            outputs=self.actions.size,
            **options,
        )
        model.optimizer = Adam(self.learning_rate, epsilon=adam_epsilon)
        return model

    def _begin(self, random: np.random.Generator) -> None:
        if (self.net_arch, self.activation) != (self.model.net_arch, self.model.activation):
            raise InputError("net_arch and activation cannot change. Make a new agent instead.")
        source = self.source_of()
        env = source.native_env()
        count = self.n_envs or self.default_envs
        runners = [] if env else source.training(self.n_envs, count)
        count = len(runners) or count
        length = self.rollout_length(count)
        self.check_memory(length * count, "the length of a rollout, or n_envs")
        self.rollout_size = length * count
        self.optimizer.global_clipnorm = self.max_grad_norm
        key = source, env is None, count, length, self.n_eval_episodes
        if key != self._loop_key:
            if env:
                self._loop = NativeLoop(self, env, count, length, int(random.integers(2**31)))
            else:
                self._loop = GymnasiumLoop(self, runners, length)
            self._loop_key = key
        self._prepare()
        self._loop.compile()

    def _prepare(self) -> None:
        """Make what depends on `rollout_size`."""

    def _get_state(self) -> State:
        return super()._get_state() | {"copies": [each.numpy() for each in self._loop.variables]}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        for variable, array in zip(self._loop.variables, state["copies"], strict=True):
            variable.restore(np.array(array))

    def _train(self, steps: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        return self._loop.train(-(-steps // self.rollout_size), span, random)

    def _evaluate_policy(self, seed: int, steps: int) -> tuple[float, int]:
        if isinstance(self._loop, NativeLoop):
            return self._loop.evaluate(seed), 0
        return super()._evaluate_policy(seed, steps)

    def _acting(self, rows: Tensor, deterministic: bool) -> Tensor:
        with switched("generator", self._acting_random), no_grad():
            if deterministic:
                return self.exploit(self.model.policy, rows)
            return self.explore(self.model.policy, rows, _AT_THE_END)

    def _actor(self, count: int, deterministic: bool) -> CompiledCall:
        call = self._actors.get((count, deterministic))
        if call is None or not call.guard.holds():
            example = np.ones((count, self.observations.width), FLOAT32)
            call = Jitted(self._acting, "cpu").prepare(example, deterministic)
            self._actors[count, deterministic] = call
        return call

    def _predict(self, rows: Array, deterministic: bool) -> Any:
        count, rows = len(rows), rows.astype(FLOAT32)
        call = self._actor(1 if count == 1 else _BATCH, deterministic)
        with call.lock:
            if count == 1:
                return call.runner([rows])[0]
            batches = np.resize(rows, (-(-count // _BATCH), _BATCH, rows.shape[1]))
            return np.concatenate([call.runner([each])[0] for each in batches])[:count]

    def policy(self, deterministic: bool = True, seed: int = 0) -> Policy:
        act = self._actor(1, deterministic).runner
        if not deterministic:
            self._acting_random.state.assign(Generator(seed).state)
        return lambda row: act([np.array([row], FLOAT32)])[0][0]
