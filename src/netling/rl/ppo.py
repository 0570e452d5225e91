"""Proximal policy optimization (Schulman and others, 2017).

Play for a while. Then make the actions that turned out better than expected more likely and the
others less so, but change no action's probability by much.
"""

from dataclasses import KW_ONLY, dataclass
from functools import partial

from netling.core import random
from netling.core.creation import arange
from netling.core.indexing import gather, put
from netling.core.loop import loop
from netling.core.maths import clip, exp, log, minimum, square, where
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import number
from netling.nn.activations import log_softmax
from netling.rl.checks import check_counts, check_shares
from netling.rl.deep import DeepAgent
from netling.rl.models import ActorCritic, DeepModel, Network
from netling.rl.rollouts import Clock, Rollout, rows_of

# The defaults, of which continuous actions get twice as much.
_ROLLOUT = 1024  # steps of all environments together
_EPOCHS = 4


@dataclass(eq=False, repr=False)
class PPO(DeepAgent):
    """A network that picks discrete or continuous actions, and a critic that judges them.

    Each environment takes `n_steps`. These are then learnt from `n_epochs` times, in batches.
    """

    _: KW_ONLY
    n_steps: int | None = None
    batch_size: int = 128
    n_epochs: int | None = None
    gae_lambda: float = 0.9
    clip_range: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5

    default_envs = 16

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor:
        outputs: Tensor = network(rows)
        if network.log_std is not None:
            return outputs + exp(network.log_std) * random.normal(outputs.shape)
        # With this noise (Gumbel's), each action wins as often as softmax says.
        return (outputs - log(-log(random.uniform(outputs.shape)))).argmax(1)

    def update(self, rollout: Rollout, clock: Clock) -> None:
        self.model: ActorCritic
        model, steps = self.model, rollout.flat()
        with no_grad():
            values = model.value(steps.observations)
            advantages = self._advantages(rollout, values).flatten()
            returns = values + advantages
            before, _ = self._likelihood(model.learner(steps.observations), steps.actions)
            if self.normalize:  # only now, since the steps were taken with the earlier moments
                model.learner.features.moments.include(steps.observations)
                model.returns.include(returns)
            features = model.learner.features(steps.observations)
            lessons = features, steps.actions, before, advantages, model.returns(returns)
        self.set_rate(clock)
        size = min(self.batch_size, len(values))
        batches, rest = divmod(len(values), size)

        def learn_epoch(_: Tensor) -> None:
            order = random.permutation(len(values))
            whole = order[: batches * size].reshape(batches, size)
            loop(batches, lambda batch: self._improve(*rows_of(lessons, gather(whole, batch))))
            if rest:
                self._improve(*rows_of(lessons, order[-rest:]))

        loop(self.n_epochs or _EPOCHS * (1 + self.continuous), learn_epoch)

    def _advantages(self, rollout: Rollout, values: Tensor) -> Tensor:
        """How much better each step turned out than the critic expected (generalized estimation).

        An episode that was only cut off is still worth the value of its last observation.
        """
        shape = rollout.rewards.shape
        future = self.model.value(rollout.flat().next_observations).reshape(shape)
        surprises = rollout.rewards + where(rollout.terminated, 0, self.gamma * future)
        surprises -= values.reshape(shape)
        carried = where(rollout.ended, 0, self.gamma * self.gae_lambda)
        advantages = Variable(surprises, trainable=False)
        later = Variable(surprises[0] * 0, trainable=False)

        def go_back(count: Tensor) -> None:
            step = shape[0] - 1 - count
            later.assign(gather(surprises, step) + gather(carried, step) * later)
            advantages.assign(put(advantages, step, later))

        loop(shape[0], go_back)
        return advantages.read()

    def _likelihood(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of each action's probability, and the entropy, both but for a constant."""
        if (log_std := self.model.learner.log_std) is not None:
            misses = (actions - outputs) * exp(-log_std)
            return (-0.5 * square(misses) - log_std).sum(1), log_std.sum()
        logs = log_softmax(outputs)
        taken = actions[:, None] == arange(self.actions.size)
        return where(taken, logs, 0).sum(1), -(exp(logs) * logs).sum(1).mean()

    def _improve(
        self, features: Tensor, actions: Tensor, before: Tensor, advantages: Tensor, returns: Tensor
    ) -> None:
        """One step of the optimizer, on one batch."""
        model = self.model
        if (count := len(advantages)) > 1:
            spread = advantages.std() * (count / (count - 1)) ** 0.5
            advantages = (advantages - advantages.mean()) / (spread + 1e-8)
        now, entropy = self._likelihood(model.learner.stack(features), actions)
        ratio = exp(now - before)
        clipped = clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        gain = minimum(ratio * advantages, clipped * advantages).mean()
        loss = self.vf_coef * square(model.critic(features)[:, 0] - returns).mean() - gain
        (loss - self.ent_coef * entropy if self.ent_coef else loss).backward()
        self.optimizer.step(model.learner, model.critic)

    def rollout_length(self, n_envs: int) -> int:
        return self.n_steps or max(_ROLLOUT * (1 + self.continuous) // n_envs, 8)

    def default_widths(self) -> tuple[int, ...]:
        is_small = self.observations.width < 8 and not self.observations.categories
        return (32, 32) if is_small else (64, 64)

    def _build(self) -> DeepModel:
        return self._assemble(partial(ActorCritic, self.continuous), epsilon=1e-5)

    def _check(self) -> None:
        super()._check()
        check_counts(self, "n_steps", "n_epochs", optional=True)
        check_counts(self, "batch_size")
        for name in "clip_range", "ent_coef", "vf_coef":
            number(name, getattr(self, name))
        check_shares(self, "gae_lambda")
