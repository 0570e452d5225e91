"""Deep Q-learning (Mnih and others, 2015), as Double DQN (van Hasselt and others, 2016).

A network estimates the Q-value of each action. From the transitions in a replay buffer, it learns
that an action is worth its reward plus the best value that follows.
"""

from dataclasses import KW_ONLY, dataclass

from netling.backends.guards import Watched
from netling.core import random
from netling.core.creation import arange, zeros
from netling.core.dtypes import FLOAT32, INT32
from netling.core.indexing import gather, put
from netling.core.loop import loop
from netling.core.maths import minimum, where
from netling.core.mode import no_grad
from netling.core.shapes import concatenate
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError, choose, whole_number
from netling.nn.losses import huber, mse
from netling.rl import checked
from netling.rl.agent import MOST_STEPS
from netling.rl.deep import Clock, DeepAgent, Rollout
from netling.rl.models import DeepModel, Network, QNetworks, of_actions

_ROLLOUT = 64  # steps of all environments together, by default
_LOSSES = {"mse": mse, "huber": huber}


@dataclass(eq=False, repr=False)
class DQN(DeepAgent):
    """For discrete actions.

    After `train_freq` steps of each environment, it learns from `gradient_steps` batches of the
    last `buffer_size` steps. Its targets are n-step returns, over `n_steps` rewards.
    """

    _: KW_ONLY
    max_grad_norm: checked.NonNegative = 10.0
    buffer_size: checked.Count = 100_000
    learning_starts: int = 1_000
    batch_size: checked.Count = 64
    train_freq: checked.OptionalCount = None
    gradient_steps: int = 16
    target_update_interval: checked.Count = 128
    tau: checked.Fraction = 1.0
    n_steps: checked.Count = 5
    loss: str = "mse"
    double: checked.Flag = True
    exploration_fraction: checked.Fraction = 0.2
    exploration_initial_eps: checked.Fraction = 1.0
    exploration_final_eps: checked.Fraction = 0.05

    algorithm, model_class = "dqn", QNetworks
    default_envs = 8

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor:
        """Epsilon-greedy: the best action, or with a decaying probability a random one."""
        first, last = self.exploration_initial_eps, self.exploration_final_eps
        decayed = minimum(clock.steps / clock.goal / (self.exploration_fraction or 1e-9), 1)
        epsilon = where(clock.steps < self.learning_starts, 1, first + (last - first) * decayed)
        drawn = random.uniform(len(rows), 0, self.actions.size).astype(INT32)
        drawn = minimum(drawn, self.actions.size - 1)  # against rounding up
        return where(random.uniform(len(rows)) < epsilon, drawn, self.exploit(network, rows))

    def update(self, rollout: Rollout, clock: Clock) -> None:
        self.model: QNetworks
        self._replay.add(rollout.observations, rollout.actions, *self._n_step_returns(rollout))
        if self.normalize:
            self.model.learner.features.moments.update(rollout.flat().observations)
            self.model.update_reward_scale(rollout.rewards)
        interval = self.target_update_interval
        loop(clock.steps % interval + self.rollout_size >= interval, self._update_target)
        self.set_learning_rate(clock)
        count = self.rollout_size if self.gradient_steps == -1 else self.gradient_steps
        ready = self._replay.rollouts > self.learning_starts // self.rollout_size
        loop(where(ready, count, 0), self._train_step)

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

    def _update_target(self, _: Tensor) -> None:
        """The target network changes seldom, or the learner would chase a moving target."""
        for old, new in zip(self.model.target.weights, self.model.learner.weights, strict=True):
            old.assign(new if self.tau == 1 or not new.trainable else old + self.tau * (new - old))

    def _train_step(self, _: Tensor) -> None:
        """One step of the optimizer, on one batch."""
        model = self.model
        observations, actions, rewards, reached, weights = self._replay.sample(self.batch_size)
        with no_grad():
            values = model.target(reached)
            # The maximum of noisy values overestimates. Double DQN picks by one network and
            # takes the value from the other.
            picked = model.learner(reached).argmax(1) if self.double else None
            future = values.max(1) if picked is None else of_actions(values, picked)
            targets = rewards / model.reward_scale + weights * future
        loss = choose("loss", self.loss, _LOSSES)
        loss(of_actions(model.learner(observations), actions), targets).backward()
        self.optimizer.step(model.learner)

    def rollout_length(self, n_envs: int) -> int:
        return self.train_freq or max(_ROLLOUT // n_envs, 1)

    def _build(self) -> DeepModel:
        return self._make_model(adam_epsilon=1e-8)

    def _prepare(self) -> None:
        capacity = -(-self.buffer_size // self.rollout_size)
        shape = capacity, self.rollout_size, self.observations.width
        if not hasattr(self, "_replay") or self._replay.shape != shape:
            self._replay: ReplayBuffer = ReplayBuffer(*shape)

    def _check(self) -> None:
        if self.continuous:
            raise InputError(
                f"DQN chooses among discrete actions, but those of {self.env_name} are continuous. "
                "Use PPO."
            )
        super()._check()
        if self.gradient_steps != -1:
            whole_number("gradient_steps", self.gradient_steps)
        whole_number("learning_starts", self.learning_starts, 0, MOST_STEPS)
        choose("loss", self.loss, _LOSSES)
        self.check_memory(self.buffer_size, "buffer_size")


class ReplayBuffer(Watched):
    """The latest rollouts. Each step is one row of numbers, so that it is fetched in one go."""

    def __init__(self, capacity: int, size: int, width: int) -> None:
        self.shape = capacity, size, width
        self._rows = Variable(zeros((capacity, size, 2 * width + 3)), trainable=False)
        self.rollouts = Variable(0, trainable=False, dtype=INT32)

    def add(self, *fields: Tensor) -> None:
        columns = [each.astype(FLOAT32).reshape(self.shape[1], -1) for each in fields]
        place = self.rollouts % len(self._rows)
        self._rows.assign(put(self._rows, place, concatenate(columns, axis=1)))
        self.rollouts += 1

    def sample(self, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        capacity, size, width = self.shape
        filled = minimum(self.rollouts, capacity) * size
        places = minimum((random.uniform(count) * filled).astype(INT32), filled - 1)
        rows = gather(self._rows.reshape(capacity * size, -1), places)
        actions, rewards = rows[:, width], rows[:, width + 1]
        return rows[:, :width], actions, rewards, rows[:, width + 2 : -1], rows[:, -1]
