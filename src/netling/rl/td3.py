"""Twin delayed deep deterministic policy gradient (Fujimoto and others, 2018).

Two critics learn the value of an action in a state. The actor gives one action for each state, and
follows the first critic's gradient towards better ones. It explores by adding noise.
"""

from dataclasses import KW_ONLY, dataclass

from netling.core import random
from netling.core.loop import loop
from netling.core.maths import clip, minimum, square, tanh
from netling.core.mode import no_grad
from netling.core.tensor import Tensor
from netling.rl import checked
from netling.rl.models import DeterministicActorCritics, Network
from netling.rl.off_policy import ContinuousOffPolicyAgent, Transitions
from netling.rl.rollouts import Clock


@dataclass(eq=False, repr=False)
class TD3(ContinuousOffPolicyAgent):
    """For continuous actions. The actor learns once in `policy_delay` steps of the critics.

    `action_noise` and `target_policy_noise` are standard deviations, where actions span -1 to 1.
    """

    _: KW_ONLY
    action_noise: checked.NonNegative = 0.2
    policy_delay: checked.Count = 2
    target_policy_noise: checked.NonNegative = 0.2
    target_noise_clip: checked.NonNegative = 0.5

    algorithm, model_class = "td3", DeterministicActorCritics

    def explore(self, network: Network, rows: Tensor, clock: Clock) -> Tensor:
        actions = self.exploit(network, rows)
        noise = random.normal(actions.shape, std=self.action_noise)
        return self.random_at_first(clip(actions + noise, -1, 1), clock)

    def exploit(self, network: Network, rows: Tensor) -> Tensor:
        return tanh(network(rows))

    def train_step(self, batch: Transitions) -> None:
        self.model: DeterministicActorCritics
        model, actor = self.model, self.model.learner.stack
        with no_grad():
            states, reached = map(model.learner.features, (batch.observations, batch.reached))
            # The actor would seek out a critic's overestimates. Noise smooths narrow peaks away,
            # and the lower of two estimates is seldom too high.
            noise = random.normal(batch.actions.shape, std=self.target_policy_noise)
            noise = clip(noise, -self.target_noise_clip, self.target_noise_clip)
            next_actions = clip(tanh(model.target_actor(reached)) + noise, -1, 1)
            future = minimum(*model.target_critics(reached, next_actions))
            targets = batch.rewards + batch.discounts * future
        square(model.critics(states, batch.actions) - targets).sum(0).mean().backward()
        self.optimizer.step(model.critics)

        def train_actor(_: Tensor) -> None:
            (-model.critics(states, tanh(actor(states)), count=1).mean()).backward()
            self.optimizer.step(actor)
            model.critics.zero_grad()  # the actor's loss passed through them
            self.update_target(model.target_critics, model.critics)
            self.update_target(model.target_actor, actor)

        model.critic_steps.assign((model.critic_steps + 1) % self.policy_delay)
        loop(model.critic_steps == 0, train_actor)
