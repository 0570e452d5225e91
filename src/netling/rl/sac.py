"""Soft actor-critic (Haarnoja and others, 2018).

Two critics learn the value of an action in a state, and the actor learns to pick what they value.
It is also rewarded for the entropy of its actions, so it keeps exploring where that costs little.
"""

import math
from dataclasses import KW_ONLY, dataclass

from netling.core import random
from netling.core.maths import clip, exp, log, minimum, square, tanh
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.errors import number
from netling.rl.models import Network, SoftActorCritics
from netling.rl.off_policy import ContinuousOffPolicyAgent, Transitions
from netling.rl.rollouts import Clock


@dataclass(eq=False, repr=False)
class SAC(ContinuousOffPolicyAgent):
    """For continuous actions.

    `ent_coef` is the weight of the entropy. With "auto" it is learnt, so that the entropy nears
    `target_entropy`, whose "auto" is -1 for each number in an action.
    """

    _: KW_ONLY
    ent_coef: float | str = "auto"
    target_entropy: float | str = "auto"

    algorithm, model_class = "sac", SoftActorCritics

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor:
        return self.random_at_first(self._sample(network(rows))[0], clock)

    def exploit(self, network: Network, rows: Tensor) -> Tensor:
        return tanh(network(rows)[:, : self.actions.size])

    def _sample(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Actions from a normal distribution, squashed by `tanh`, and their log-probabilities.

        The noise is drawn apart from the mean and the deviation, so gradients reach those.
        """
        mean, log_std = outputs[:, : self.actions.size], outputs[:, self.actions.size :]
        log_std, noise = clip(log_std, -20, 2), random.normal(mean.shape)
        actions = tanh(mean + exp(log_std) * noise)
        normal = -0.5 * square(noise) - log_std - 0.5 * math.log(2 * math.pi)
        return actions, (normal - log(1 - square(actions) + 1e-6)).sum(1)

    def train_step(self, batch: Transitions) -> None:
        self.model: SoftActorCritics
        model, actor = self.model, self.model.learner.stack
        with no_grad():
            states, reached = map(model.learner.features, (batch.observations, batch.reached))
            ent_coef = exp(model.log_ent_coef) if isinstance(self.ent_coef, str) else self.ent_coef
            next_actions, next_log_prob = self._sample(actor(reached))
            # The lower of two estimates, since the actor seeks out a critic's overestimates.
            future = minimum(*model.target_critics(reached, next_actions))
            targets = batch.rewards + batch.discounts * (future - ent_coef * next_log_prob)
        square(model.critics(states, batch.actions) - targets).mean().backward()
        self.optimizer.step(model.critics)
        self.update_target(model.target_critics, model.critics)

        actions, log_prob = self._sample(actor(states))
        loss = (ent_coef * log_prob - minimum(*model.critics(states, actions))).mean()
        if isinstance(self.ent_coef, str):  # it rises while the entropy is below its target
            target = -self.actions.size if self.target_entropy == "auto" else self.target_entropy
            loss -= model.log_ent_coef * (log_prob.detach().mean() + float(target))
        loss.backward()
        self.optimizer.step(actor, model.log_ent_coef)
        model.critics.zero_grad()  # the actor's loss passed through them

    def _check(self) -> None:
        super()._check()
        if self.ent_coef != "auto":
            number("ent_coef, unless it is 'auto',", self.ent_coef)
        if self.target_entropy != "auto":
            number("target_entropy, unless it is 'auto',", self.target_entropy, -math.inf)
