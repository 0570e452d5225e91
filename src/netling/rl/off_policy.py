"""What DQN, SAC and TD3 share: they keep past steps in a replay buffer, and learn from samples."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from netling.backends.guards import Watched
from netling.core import random
from netling.core.creation import arange, zeros
from netling.core.dtypes import FLOAT32, INT32, Array
from netling.core.indexing import gather, put
from netling.core.loop import loop
from netling.core.maths import minimum, where
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError, whole_number
from netling.nn.layer import Layer
from netling.rl import checked
from netling.rl.checkpoints import State
from netling.rl.deep import DeepAgent
from netling.rl.learning import MOST_STEPS
from netling.rl.models import OffPolicyModel
from netling.rl.rollouts import Clock, Rollout
from netling.rl.spaces import HUGE

_ROLLOUT = 64  # steps of all environments together, by default


class Transitions(NamedTuple):
    """An action is worth its `rewards`, plus `discounts` times the value of what it `reached`."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    reached: Tensor
    discounts: Tensor


class ReplayBuffer(Watched):
    """The latest rollouts. Each step is one row of numbers, so that it is fetched in one go."""

    def __init__(self, capacity: int, size: int, width: int, action_width: int) -> None:
        self.shape = capacity, size, width, action_width
        row_width = 2 * width + action_width + 2
        self._rows = Variable(zeros((capacity, size, row_width)), trainable=False)
        self.rollouts = Variable(0, trainable=False, dtype=INT32)

    def add(self, steps: Transitions) -> None:
        columns = [each.astype(FLOAT32).reshape(self.shape[1], -1) for each in steps]
        place = self.rollouts % len(self._rows)
        self._rows.assign(put(self._rows, place, concatenate(columns, axis=1)))
        self.rollouts += 1

    def sample(self, count: int) -> Transitions:
        """Even a discrete action comes back as a row of floats."""
        capacity, size, width, action_width = self.shape
        filled = minimum(self.rollouts, capacity) * size
        places = minimum((random.uniform(count) * filled).astype(INT32), filled - 1)
        rows = gather(self._rows.reshape(capacity * size, -1), places)
        end = width + action_width
        return Transitions(
            rows[:, :width], rows[:, width:end], rows[:, end], rows[:, end + 1 : -1], rows[:, -1]
        )

    def get_state(self) -> dict[str, Array]:
        rollouts = self.rollouts.numpy()
        return {"rollouts": rollouts, "rows": self._rows.lay_out(writing=False)[:rollouts]}

    def set_state(self, state: dict[str, Array]) -> None:
        self.rollouts.assign(state["rollouts"])
        self._rows.lay_out(writing=True)[: len(state["rows"])] = state["rows"]


@dataclass(eq=False, repr=False)
class OffPolicyAgent(DeepAgent):
    """After `train_freq` steps of each environment, it learns from `gradient_steps` batches.

    They are drawn from the last `buffer_size` steps. Its targets are n-step returns, over
    `n_steps` rewards.
    """

    _: KW_ONLY
    buffer_size: checked.Count = 100_000
    learning_starts: int = 1_000
    batch_size: checked.Count = 64
    train_freq: checked.OptionalCount = None
    gradient_steps: int = 16
    tau: checked.Fraction = 1.0
    n_steps: checked.Count = 5

    default_envs = 8

    def train_step(self, batch: Transitions) -> None:
        """Learn from one batch. Its rewards are in units of the model's `reward_scale`."""
        raise NotImplementedError

    def update(self, rollout: Rollout, clock: Clock) -> None:
        self.remember(rollout)
        self.replay(clock)

    def remember(self, rollout: Rollout) -> None:
        self.model: OffPolicyModel
        returns = self._n_step_returns(rollout)
        self._replay.add(Transitions(rollout.observations, rollout.actions, *returns))
        if self.normalize:
            self.model.learner.features.moments.update(rollout.flat().observations)
            self.model.update_reward_scale(rollout.rewards)

    def replay(self, clock: Clock) -> None:
        def train_on_a_sample(_: Tensor) -> None:
            batch = self._replay.sample(self.batch_size)
            self.train_step(batch._replace(rewards=batch.rewards / self.model.reward_scale))

        self.set_learning_rate(clock)
        count = self.rollout_size if self.gradient_steps == -1 else self.gradient_steps
        ready = self._replay.rollouts > self.learning_starts // self.rollout_size
        loop(where(ready, count, 0), train_on_a_sample)

    def update_target(self, target: Layer, learner: Layer) -> None:
        """A target network lags behind, or the learner would chase a moving target."""
        for old, new in zip(target.weights, learner.weights, strict=True):
            old.assign(new if self.tau == 1 or not new.trainable else old + self.tau * (new - old))

    def _n_step_returns(self, rollout: Rollout) -> tuple[Tensor, Tensor, Tensor]:
        """For each step: the return of `n_steps`, the observation after them, and its discount.

        There are fewer steps at the end of an episode or rollout. A truncated episode is
        bootstrapped from its last observation.
        """
        discounts = where(rollout.terminated, 0, self.gamma)
        rewards, reached, weights = rollout.rewards, rollout.next_observations, discounts
        length = len(rewards)
        next_step = minimum(arange(length) + 1, length - 1)
        stops = rollout.ended | (next_step == arange(length))[:, None]
        for _ in range(min(self.n_steps, length) - 1):
            rewards = rollout.rewards + where(stops, 0, discounts * gather(rewards, next_step))
            reached = where(stops[..., None], rollout.next_observations, gather(reached, next_step))
            weights = discounts * where(stops, 1, gather(weights, next_step))
        return rewards, reached, weights

    def rollout_length(self, n_envs: int) -> int:
        return self.train_freq or max(_ROLLOUT // n_envs, 1)

    def _build(self) -> OffPolicyModel:
        model = self._make_model(adam_epsilon=1e-8)
        assert isinstance(model, OffPolicyModel)
        return model

    def _prepare(self) -> None:
        capacity = -(-self.buffer_size // self.rollout_size)
        action_width = self.actions.size if self.continuous else 1
        shape = capacity, self.rollout_size, self.observations.width, action_width
        if not hasattr(self, "_replay") or self._replay.shape != shape:
            self._replay: ReplayBuffer = ReplayBuffer(*shape)

    def _get_state(self) -> State:
        return super()._get_state() | {"replay": self._replay.get_state()}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._replay.set_state(state["replay"])

    def _check(self) -> None:
        super()._check()
        if self.gradient_steps != -1:
            whole_number("gradient_steps", self.gradient_steps)
        whole_number("learning_starts", self.learning_starts, 0, MOST_STEPS)
        self.check_memory(self.buffer_size, "buffer_size")


@dataclass(eq=False, repr=False)
class ContinuousOffPolicyAgent(OffPolicyAgent):
    """The defaults and the checks of SAC and TD3, whose actions `tanh` keeps within bounds."""

    _: KW_ONLY
    max_grad_norm: checked.NonNegative = 0.0
    buffer_size: checked.Count = 500_000
    batch_size: checked.Count = 128
    gradient_steps: int = 32
    tau: checked.Fraction = 0.02
    n_steps: checked.Count = 3

    default_steps = 30_000

    def random_at_first(self, actions: Tensor, clock: Clock) -> Tensor:
        """Until learning starts, uniform actions fill the buffer with more varied steps."""
        drawn = random.uniform(actions.shape, -1, 1)
        return where(clock.steps < self.learning_starts, drawn, actions)

    def _check(self) -> None:
        name, spec = type(self).__name__, self.actions.spec
        if not self.continuous:
            raise InputError(
                f"{name} needs continuous actions, but those of {self.env_name} are discrete. Use "
                "PPO or DQN."
            )
        if np.abs([spec.low, spec.high]).max() >= HUGE:
            raise InputError(
                f"{name} needs actions with bounds, but those of {self.env_name} have "
                f"{spec.describe('actions'):.200}. Give the action space finite bounds, or use PPO."
            )
        super()._check()
