"""Deep Q-learning (Mnih and others, 2015), as Double DQN (van Hasselt and others, 2016).

A network estimates the Q-value of each action. From the transitions in a replay buffer, it learns
that an action is worth its reward plus the best value that follows.
"""

from dataclasses import KW_ONLY, dataclass

from netling.core import random
from netling.core.dtypes import INT32
from netling.core.loop import loop
from netling.core.maths import minimum, where
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.errors import InputError, choose
from netling.nn.losses import huber, mse
from netling.rl import checked
from netling.rl.models import Network, QNetworks, of_actions
from netling.rl.off_policy import OffPolicyAgent, Transitions
from netling.rl.rollouts import Clock, Rollout

_LOSSES = {"mse": mse, "huber": huber}


@dataclass(eq=False, repr=False)
class DQN(OffPolicyAgent):
    """For discrete actions. Its target network moves once in `target_update_interval` steps."""

    _: KW_ONLY
    max_grad_norm: checked.NonNegative = 10.0
    target_update_interval: checked.Count = 128
    loss: str = "mse"
    double: checked.Flag = True
    exploration_fraction: checked.Fraction = 0.2
    exploration_initial_eps: checked.Fraction = 1.0
    exploration_final_eps: checked.Fraction = 0.05

    algorithm, model_class = "dqn", QNetworks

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
        self.remember(rollout)
        interval = self.target_update_interval
        is_due = clock.steps % interval + self.rollout_size >= interval
        loop(is_due, lambda _: self.update_target(self.model.target, self.model.learner))
        self.replay(clock)

    def train_step(self, batch: Transitions) -> None:
        model = self.model
        with no_grad():
            values = model.target(batch.reached)
            # The maximum of noisy values overestimates. Double DQN picks by one network and
            # takes the value from the other.
            picked = model.learner(batch.reached).argmax(1) if self.double else None
            future = values.max(1) if picked is None else of_actions(values, picked)
            targets = batch.rewards + batch.discounts * future
        estimates = of_actions(model.learner(batch.observations), batch.actions[:, 0])
        choose("loss", self.loss, _LOSSES)(estimates, targets).backward()
        self.optimizer.step(model.learner)

    def _check(self) -> None:
        if self.continuous:
            raise InputError(
                f"DQN chooses among discrete actions, but those of {self.env_name} are continuous. "
                "Use PPO, SAC or TD3."
            )
        super()._check()
        choose("loss", self.loss, _LOSSES)
