"""The agents with networks: collect a rollout by `explore`, pass it to `update`, and repeat."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from netling.backends.guards import Watched
from netling.backends.jit import CompiledCall, Jitted
from netling.core.creation import as_tensor, zeros
from netling.core.dtypes import BOOL, FLOAT32, INT32, UINT32, Array, DType, Shape
from netling.core.indexing import put
from netling.core.loop import loop
from netling.core.maths import where
from netling.core.mode import no_grad, switched
from netling.core.random import Generator
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError, whole_number
from netling.models.mlp import MOST_LAYERS
from netling.nn import activations
from netling.optim.optimizer import Optimizer
from netling.optim.optimizers import Adam
from netling.rl import checked
from netling.rl.agent import (
    MOST_STEPS,
    Agent,
    StepRange,
)
from netling.rl.checkpoints import State
from netling.rl.history import EpisodeStats
from netling.rl.models import DeepModel, Network
from netling.rl.runner import EnvRunner, Policy
from netling.rl.spaces import HUGE
from netling.rl.tensor_env import AutoresetEnv, TensorEnv, state_variable

_MOST_BYTES = 4 * 2**30  # of a rollout or a replay buffer
_MOST_WEIGHTS = 50_000_000
_NATIVE_EVAL_EPISODES = 16
_BATCH = 32  # rows that `predict` runs at once
_STEPS_PER_CHECK = 25  # between two looks at whether all episodes of an evaluation have ended


class Rollout(NamedTuple):
    """Steps of several environments. Each tensor's axes begin with (steps, environments).

    Where an episode has `ended`, its last observation is among `next_observations`. Unless it has
    also `terminated`, it was truncated, as by a time limit.
    """

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    ended: Tensor

    def flat(self) -> "Rollout":
        """With one axis for all steps of all environments."""
        return Rollout._make(each.reshape(-1, *each.shape[2:]) for each in self)


class Clock(NamedTuple):
    """The steps taken before this rollout, and when this call of `learn` began and will end."""

    steps: Tensor
    start: Tensor
    goal: Tensor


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


def _fields(agent: DeepAgent) -> list[tuple[Shape, DType]]:
    """The shape and type of each field of a `Rollout`, for one step of one environment."""
    row = (agent.model.width,), FLOAT32
    code = ((agent.actions.size,), FLOAT32) if agent.actions.continuous else ((), INT32)
    return [row, code, ((), FLOAT32), row, ((), BOOL), ((), BOOL)]


class GymnasiumLoop(Watched):
    """Python takes the steps, and calls `explore` and `update` as compiled code."""

    _unwatched = frozenset({"_runners", "_programs", "_explore", "_update"})

    def __init__(self, agent: DeepAgent, runners: list[EnvRunner], length: int) -> None:
        self._agent, self._runners, self._length = agent, runners, length
        self.variables: list[Variable] = []  # the runners know the state of the environments
        self._programs = [Jitted(f, "cpu", warn=False) for f in (self._exploring, self._updating)]

    def _exploring(self, clock: Tensor, rows: Tensor) -> Tensor:
        agent = self._agent
        with switched("generator", agent.model.random), no_grad():
            return agent.explore(agent.model.learner, rows, Clock(*clock))

    def _updating(self, clock: Tensor, *rollout: Tensor) -> None:
        shape = self._length, len(self._runners)
        with switched("generator", self._agent.model.random), switched("recording", True):
            steps = Rollout._make(each.reshape(*shape, *each.shape[1:]) for each in rollout)
            self._agent.update(steps, Clock(*clock))

    def compile(self) -> None:
        """Compile whatever has changed since the last call of `learn`."""
        count, clock = len(self._runners), np.ones(3, INT32)
        # Ones, since code that is compiled for zeros expects more of them.
        fields = [np.ones((count * self._length, *s), kind) for s, kind in _fields(self._agent)]
        self._explore = self._programs[0].prepare(clock, fields[0][:count]).runner
        self._update = self._programs[1].prepare(clock, *fields).runner

    def train(self, rollouts: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        runners, explore, continuous = self._runners, self._explore, self._agent.continuous
        size, episodes, total = self._agent.rollout_size, 0, 0.0
        rows = [runner.resume(random) for runner in runners]
        for rollout in range(rollouts):
            clock = np.array([self._agent.num_timesteps + rollout * size, *span], INT32)
            steps = []
            for _ in range(self._length):
                (codes,) = explore([clock, np.array(rows, FLOAT32)])
                if continuous and not np.isfinite(codes).all():
                    raise self._agent.diverged()
                for place, code in enumerate(codes if continuous else codes.tolist()):
                    runner = runners[place]
                    after, reward, terminated, ended = runner.step(code)
                    steps.append((rows[place], code, reward, after, terminated, ended))
                    if ended:
                        episodes, total = episodes + 1, total + runner.total
                    rows[place] = runner.reset() if ended else after
            kinds = FLOAT32, codes.dtype, FLOAT32, FLOAT32, BOOL, BOOL
            self._update([clock, *map(np.array, zip(*steps, strict=True), kinds)])
        return EpisodeStats(rollouts * size, episodes, total)


class NativeLoop(Watched):
    """With a tensor environment, the whole loop is compiled."""

    _unwatched = frozenset({"_programs", "_train", "_evaluate"})

    def __init__(
        self, agent: DeepAgent, env: TensorEnv, count: int, length: int, seed: int
    ) -> None:
        self._agent, self._env, self._count, self._length = agent, env, count, length
        n_eval = agent.n_eval_episodes or _NATIVE_EVAL_EPISODES
        self._envs = AutoresetEnv(env, count, Generator(seed))
        self.variables = self._envs.variables
        self._rollout = [state_variable(zeros((length, count, *s), k)) for s, k in _fields(agent)]
        self._totals = state_variable(zeros((length, count)))
        self._stats = [state_variable(zeros((), kind)) for kind in (INT32, FLOAT32, BOOL)]
        self._eval_random = Generator(seed)
        self._eval_envs = AutoresetEnv(env, n_eval, self._eval_random)
        self._eval_stats = [state_variable(zeros(n_eval, kind)) for kind in (BOOL, FLOAT32)]
        self._programs = [Jitted(f, "cpu", warn=False) for f in (self._training, self._evaluating)]

    def _take_step(self, index: Tensor, clock: Clock) -> None:
        agent, rows = self._agent, self._envs.rows.read()
        with no_grad():
            codes = agent.explore(agent.model.learner, rows, clock)
            step = rows, codes, *self._envs.step(agent.actions.decode_tensor(codes))
        for buffer, value in zip([*self._rollout, self._totals], step, strict=True):
            buffer.assign(put(buffer, index, value))

    def _training(self, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The episodes that ended, their total reward, and whether all numbers were finite."""
        rollouts, taken, start, goal = counts
        episodes, total, finite = self._stats
        for variable, first in zip(self._stats, (0, 0, True), strict=True):
            variable.assign(first)

        def collect_and_update(number: Tensor) -> None:
            clock = Clock(taken + number * self._agent.rollout_size, start, goal)
            # After a NaN nothing more runs, so the rollout still shows where it came from.
            loop(where(finite, self._length, 0), lambda index: self._take_step(index, clock))
            rollout = Rollout._make(each.read() for each in self._rollout)
            numbers = rollout.observations, rollout.rewards, rollout.next_observations
            finite.assign(sum(abs(each).max() for each in numbers) < HUGE)
            episodes.assign(episodes + rollout.ended.sum())
            total.assign(total + where(rollout.ended, self._totals, 0).sum())
            loop(finite, lambda _: self._agent.update(rollout, clock))

        with switched("generator", self._agent.model.random), switched("recording", True):
            loop(rollouts, collect_and_update)
        return episodes, total, finite

    def _evaluating(self, seed: Tensor) -> Tensor:
        """The mean reward of each copy's first episode."""
        agent, envs = self._agent, self._eval_envs
        self._eval_random.state.assign(seed)
        playing, totals = self._eval_stats
        playing.assign(True)

        def take_step(_: Tensor) -> None:
            codes = agent.exploit(agent.model.policy, envs.rows.read())
            ended, total = envs.step(agent.actions.decode_tensor(codes))[-2:]
            totals.assign(where(playing, total, totals))
            playing.assign(playing & ~ended)

        with no_grad():
            envs.restart(playing.read())
            checks = math.ceil(self._env.max_episode_steps / _STEPS_PER_CHECK)
            loop(checks, lambda _: loop(where(playing.any(), _STEPS_PER_CHECK, 0), take_step))
        return totals.mean()

    def compile(self) -> None:
        self._train = self._programs[0].prepare(np.ones(4, INT32)).runner
        if self._agent.eval_freq != 0:
            self._evaluate = self._programs[1].prepare(np.ones((), UINT32)).runner

    def train(self, rollouts: int, span: StepRange, random: np.random.Generator) -> EpisodeStats:
        counts = np.array([rollouts, self._agent.num_timesteps, *span], INT32)
        episodes, total, finite = self._train([counts])
        if not finite:
            raise self._first_error()
        return EpisodeStats(rollouts * self._agent.rollout_size, int(episodes), float(total))

    def evaluate(self, seed: int) -> float:
        mean = float(self._evaluate([np.array(seed, UINT32)])[0])
        if not math.isfinite(mean):
            raise self._went_wrong(f"A reward must be finite, but an episode's total is {mean}.")
        return mean

    def _first_error(self) -> Exception:
        """The error for the first number in the rollout that is not finite."""
        self._envs.restart(as_tensor(np.ones(self._count, BOOL)))
        rollout = [each.numpy().reshape(self._agent.rollout_size, -1) for each in self._rollout]
        faults = np.array([~(np.abs(each) < HUGE / 3).all(1) for each in rollout[:4]])
        step, field = np.argwhere(faults.T)[0]
        if field == 1:
            return self._agent.diverged()
        what = "A reward" if field == 2 else "An observation"
        cause = f", for the observation {rollout[0][step]}" if field else ""
        values = rollout[field][step].squeeze()
        return self._went_wrong(f"{what} must be finite, but is {values}{cause}.")

    def _went_wrong(self, problem: str) -> InputError:
        return InputError(f"{type(self._env).__name__} went wrong. {problem} Fix it there.")
