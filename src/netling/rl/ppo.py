"""Proximal policy optimization (Schulman and others, 2017).

Collect a rollout. Then make the actions that turned out better than the critic expected more likely
and the others less so, but clip the objective so that no action's probability changes by much.
"""

from dataclasses import KW_ONLY, dataclass

from netling.core import random
from netling.core.indexing import gather, put
from netling.core.loop import loop
from netling.core.maths import clip, exp, log, minimum, square, where
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.nn.activations import log_softmax
from netling.rl import checked
from netling.rl.deep import DeepAgent
from netling.rl.models import ActorCritic, DeepModel, Network, of_actions
from netling.rl.rollouts import Clock, Rollout

# The defaults, of which continuous actions get twice as much.
_ROLLOUT = 1024  # steps of all environments together
_EPOCHS = 4


@dataclass(eq=False, repr=False)
class PPO(DeepAgent):
    """An actor that picks discrete or continuous actions, and a critic that estimates values.

    A rollout has `n_steps` of each environment. It is trained on for `n_epochs`, in minibatches.
    """

    _: KW_ONLY
    n_steps: checked.OptionalCount = None
    batch_size: checked.Count = 128
    n_epochs: checked.OptionalCount = None
    gae_lambda: checked.Fraction = 0.9
    clip_range: checked.NonNegative = 0.2
    ent_coef: checked.NonNegative = 0.01
    vf_coef: checked.NonNegative = 0.5

    algorithm, model_class = "ppo", ActorCritic
    default_envs = 16

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor:
        outputs: Tensor = network(rows)
        if network.log_std is not None:
            return outputs + exp(network.log_std) * random.normal(outputs.shape)
        # The Gumbel-max trick: with this noise, argmax samples from the softmax of the logits.
        return (outputs - log(-log(random.uniform(outputs.shape)))).argmax(1)

    def update(self, rollout: Rollout, clock: Clock) -> None:
        self.model: ActorCritic
        model, steps = self.model, rollout.flat()
        with no_grad():
            values = model.value(steps.observations)
            advantages = self._advantages(rollout, values).flatten()
            returns = values + advantages
            old_log_prob, _ = self._log_prob(model.learner(steps.observations), steps.actions)
            if self.normalize:  # only now, since the steps were taken with the earlier statistics
                model.learner.features.moments.update(steps.observations)
                model.returns.update(returns)
            features = model.learner.features(steps.observations)
            samples = features, steps.actions, old_log_prob, advantages, model.returns(returns)
        self.set_learning_rate(clock)
        size = min(self.batch_size, len(values))
        batches, rest = divmod(len(values), size)

        def train_on(indices: Tensor) -> None:
            self._train_step(*(gather(each, indices) for each in samples))

        def train_epoch(_: Tensor) -> None:
            order = random.permutation(len(values))
            whole = order[: batches * size].reshape(batches, size)
            loop(batches, lambda batch: train_on(gather(whole, batch)))
            if rest:
                train_on(order[-rest:])

        loop(self.n_epochs or _EPOCHS * (1 + self.continuous), train_epoch)

    def _advantages(self, rollout: Rollout, values: Tensor) -> Tensor:
        """Generalized advantage estimation (GAE): how much better than expected each step was.

        A truncated episode is bootstrapped from the value of its last observation.
        """
        shape = rollout.rewards.shape
        future = self.model.value(rollout.flat().next_observations).reshape(shape)
        td_errors = rollout.rewards + where(rollout.terminated, 0, self.gamma * future)
        td_errors -= values.reshape(shape)
        decays = where(rollout.ended, 0, self.gamma * self.gae_lambda)
        advantages = Variable(td_errors, trainable=False)
        later = Variable(td_errors[0] * 0, trainable=False)

        def go_back(count: Tensor) -> None:
            step = shape[0] - 1 - count
            later.assign(gather(td_errors, step) + gather(decays, step) * later)
            advantages.assign(put(advantages, step, later))

        loop(shape[0], go_back)
        return advantages.read()

    def _log_prob(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the policy's entropy, both up to a constant."""
        if (log_std := self.model.learner.log_std) is not None:
            z_scores = (actions - outputs) * exp(-log_std)
            return (-0.5 * square(z_scores) - log_std).sum(1), log_std.sum()
        logs = log_softmax(outputs)
        return of_actions(logs, actions), -(exp(logs) * logs).sum(1).mean()

    def _train_step(
        self,
        features: Tensor,
        actions: Tensor,
        old_log_prob: Tensor,
        advantages: Tensor,
        returns: Tensor,
    ) -> None:
        """One step of the optimizer, on one batch."""
        model = self.model
        if (count := len(advantages)) > 1:
            std = advantages.std() * (count / (count - 1)) ** 0.5
            advantages = (advantages - advantages.mean()) / (std + 1e-8)
        log_prob, entropy = self._log_prob(model.learner.stack(features), actions)
        ratio = exp(log_prob - old_log_prob)
        clipped = clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        surrogate = minimum(ratio * advantages, clipped * advantages).mean()
        loss = self.vf_coef * square(model.critic(features)[:, 0] - returns).mean() - surrogate
        (loss - self.ent_coef * entropy if self.ent_coef else loss).backward()
        self.optimizer.step(model.learner, model.critic)

    def rollout_length(self, n_envs: int) -> int:
        return self.n_steps or max(_ROLLOUT * (1 + self.continuous) // n_envs, 8)

    def default_widths(self) -> tuple[int, ...]:
        is_small = self.observations.width < 8 and not self.observations.categories
        return (32, 32) if is_small else (64, 64)

    def _build(self) -> DeepModel:
        return self._make_model(adam_epsilon=1e-5, continuous=self.continuous)
