"""What agents learn, as models, so that a model file can hold it.

A model has its policy twice. Training changes the `learner`, and `policy` is the copy that acts
outside of training. So the best policy can be kept without setting training back to it.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from netling.core.creation import arange, as_tensor
from netling.core.dtypes import FLOAT32, Array, Shape
from netling.core.indexing import gather
from netling.core.maths import clip, sqrt, square, where
from netling.core.shapes import concatenate, stack
from netling.core.tensor import Tensor
from netling.core.variable import Variable
from netling.errors import InputError
from netling.models.mlp import hidden_layers
from netling.nn.initializers import orthogonal
from netling.nn.layer import Layer
from netling.nn.layers import Dense, in_turn
from netling.rl.spaces import MOST_FEATURES, Actions
from netling.serialization.configuration import serializable
from netling.training.model import Model


class RunningMeanStd(Layer):
    """The mean and variance of all the rows that it has been shown."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.mean = self.add_weight(shape, "zeros", trainable=False)
        self.variance = self.add_weight(shape, "ones", trainable=False)
        self.count = self.add_weight((), "zeros", trainable=False)

    def update(self, rows: Tensor) -> None:
        self.count += len(rows)
        weight, shift = len(rows) / self.count, rows.mean(0) - self.mean
        self.mean += weight * shift
        self.variance += weight * (rows.var(0) - self.variance + (1 - weight) * square(shift))

    @property
    def std(self) -> Tensor:
        return sqrt(self.variance + 1e-8)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class ObservationEncoder(Layer):
    """A network's inputs: numbers standardized by running statistics, and categories one-hot."""

    def __init__(self, width: int, categories: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.moments = RunningMeanStd((width,))
        ranges = {column: range(low, high + 1) for column, low, high in categories}
        self.size = width + sum(len(each) - 1 for each in ranges.values())
        if self.size > MOST_FEATURES:
            raise InputError(
                f"The observations need {self.size:,} inputs, one for each number and category, "
                f"but a network takes at most {MOST_FEATURES:,}. Describe a state by a few numbers "
                "in a Box, or use a tabular agent such as rl.QLearning."
            )
        pairs = [(c, value) for c in range(width) for value in ranges.get(c, [math.nan])]
        self._columns = as_tensor([column for column, _ in pairs]) if ranges else None
        self._values = as_tensor(np.array([value for _, value in pairs], FLOAT32))

    def forward(self, rows: Tensor) -> Tensor:
        scaled = where(self.moments.count > 0, clip(self.moments(rows), -10, 10), rows)
        if self._columns is None:
            return scaled
        rows, scaled = (gather(each.T, self._columns).T for each in (rows, scaled))
        return where(self._values == self._values, (rows == self._values).astype(FLOAT32), scaled)


def _orthogonal(gain: float, shape: Shape) -> Array:
    return gain * orthogonal(shape)


class DenseStack(Layer):
    """An MLP with orthogonal initial weights. Those of its linear output are scaled by `gain`."""

    def __init__(self, widths: Sequence[int], activation: str, gain: float) -> None:
        super().__init__()
        initializer = partial(_orthogonal, math.sqrt(2))
        hidden = hidden_layers(widths[1:-1], activation, kernel_initializer=initializer)
        self.layers: list[Dense] = [make() for make in hidden]
        self.layers.append(Dense(widths[-1], kernel_initializer=partial(_orthogonal, gain)))
        for layer, inputs in zip(self.layers, widths, strict=False):
            layer.build_once((1, inputs))

    def forward(self, x: Tensor) -> Tensor:
        return in_turn(self.layers, x)


class Network(Layer):
    """From rows of observations to Q-values, to logits, or to what gives continuous actions."""

    def __init__(self, model: "DeepModel", gain: float, continuous: bool = False) -> None:
        super().__init__()
        self.features = ObservationEncoder(model.width, model.categories)
        widths = [self.features.size, *model.net_arch, model.outputs * model.outputs_per_action]
        self.stack = DenseStack(widths, model.activation, gain)
        # Continuous actions are drawn from a normal distribution around the outputs.
        self.log_std = self.add_weight((model.outputs,), "zeros") if continuous else None

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = self.stack(self.features(rows))
        return outputs


class QTable(Layer):
    """The value of each action in each state, and how often it has been updated."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.q = self.add_weight(shape, "zeros", trainable=False)
        self.visits = self.add_weight(shape, "zeros", trainable=False)


@serializable
class AgentModel(Model):
    """By itself it holds nothing, which is all that a random policy needs."""

    learner: Layer
    policy: Layer

    def __init__(self) -> None:
        self.learner, self.policy = Layer(), Layer()

    def fits_spaces(self, width: int, actions: Actions) -> bool:
        """Whether it is made for observations of this width and for these actions."""
        return True

    def sync_policy(self) -> None:
        """Copy the learner's weights to the policy."""
        self.restore_policy([weight.snapshot() for weight in self.learner.weights])

    def policy_weights(self) -> list[Array]:
        return [weight.snapshot() for weight in self.policy.weights]

    def restore_policy(self, arrays: list[Array]) -> None:
        for weight, array in zip(self.policy.weights, arrays, strict=True):
            weight.restore(array)

    def is_finite(self) -> bool:
        return all(np.isfinite(np.asarray(weight.data)).all() for weight in self.learner.weights)


@serializable
class TableModel(AgentModel):
    """`edges` divide each column of an observation into bins, whose combinations are states.

    `grid` has the rows and columns of a grid world, and `arrows` an arrow for each action.
    """

    def __init__(
        self, edges: list[list[float]], actions: int, grid: list[int] | None, arrows: str | None
    ) -> None:
        self.edges = [[float(edge) for edge in each] for each in edges]
        self.actions, self.grid, self.arrows = actions, grid, arrows
        shape = math.prod(len(each) + 1 for each in edges), actions
        self.learner: QTable = QTable(shape)
        self.policy: QTable = QTable(shape)

    def fits_spaces(self, width: int, actions: Actions) -> bool:
        return (len(self.edges), self.actions, False) == (width, actions.size, actions.continuous)


class DeepModel(AgentModel):
    """`width` and `categories` describe the observations, and `outputs` counts the actions."""

    learner: Network
    policy: Network
    outputs_per_action: ClassVar[int] = 1
    continuous = False

    def __init__(
        self,
        width: int,
        categories: list[list[int]],
        net_arch: Sequence[int],
        activation: str,
        outputs: int,
    ) -> None:
        self.width, self.categories, self.outputs = width, categories, outputs
        self.net_arch, self.activation = tuple(net_arch), activation

    def fits_spaces(self, width: int, actions: Actions) -> bool:
        ours = self.width, self.outputs, self.continuous
        return ours == (width, actions.size, actions.continuous)


@serializable
class ActorCritic(DeepModel):
    """The learner is the actor, which picks actions. The critic estimates a state's value."""

    def __init__(self, continuous: bool, **shape: Any) -> None:
        super().__init__(**shape)
        self.continuous = continuous
        # Small last weights make all actions equally likely at first.
        self.learner, self.policy = (Network(self, 0.01, continuous) for _ in range(2))
        self.critic = DenseStack(
            [self.learner.features.size, *self.net_arch, 1], self.activation, 1
        )
        self.returns = RunningMeanStd(())  # the critic predicts standardized returns
        self.sync_policy()

    def value(self, rows: Tensor) -> Tensor:
        """The expected discounted return from each observation on."""
        scaled: Tensor = self.critic(self.learner.features(rows))[:, 0]
        return scaled * self.returns.std + self.returns.mean


class OffPolicyModel(DeepModel):
    """One that estimates Q-values, in units of a typical reward."""

    def __init__(self, **shape: Any) -> None:
        super().__init__(**shape)
        # The sum of the absolute rewards, and how many of them were not zero.
        self.paid, self.payments = (self.add_weight((), "zeros", trainable=False) for _ in range(2))

    def update_reward_scale(self, rewards: Tensor) -> None:
        self.paid += abs(rewards).sum()
        self.payments += (rewards != 0).sum()

    @property
    def reward_scale(self) -> Tensor:
        """The mean size of the rewards that were not zero."""
        return where(self.payments > 0, self.paid / self.payments, 1)


@serializable
class QNetworks(OffPolicyModel):
    """The learner is the online Q-network, and `target` an older copy that gives its targets."""

    def __init__(self, **shape: Any) -> None:
        super().__init__(**shape)
        self.learner, self.policy, self.target = (Network(self, 0.1) for _ in range(3))
        self.target.set_weights(self.learner.get_weights())
        self.sync_policy()


class TwinCritics(Layer):
    """Two separate estimates of the Q-value of a continuous action in a state.

    Their weights are stacked along a first axis, so that each network can keep to one core.
    """

    def __init__(self, model: DeepModel) -> None:
        super().__init__()
        widths = [model.learner.features.size + model.outputs, *model.net_arch, 1]
        first, second = (DenseStack(widths, model.activation, 0.1).layers for _ in range(2))
        self.kernels = [
            Variable(stack([one.kernel, other.kernel]).numpy())
            for one, other in zip(first, second, strict=True)
        ]
        self.biases = [self.add_weight((2, 1, width), "zeros") for width in widths[1:]]
        self.activations = [layer.activation for layer in first]

    def forward(self, features: Tensor, actions: Tensor, count: int = 2) -> Tensor:
        """A row of values from each of the first `count` critics."""
        x = concatenate([features, actions], axis=1)
        for kernel, bias, activation in zip(
            self.kernels, self.biases, self.activations, strict=True
        ):
            x = activation(x @ kernel[:count] + bias[:count])
        return x[..., 0]


class ActorTwinCritics(OffPolicyModel):
    """The learner is the actor. The `target_critics` follow the `critics` slowly."""

    continuous = True

    def __init__(self, **shape: Any) -> None:
        super().__init__(**shape)
        self.learner, self.policy = (Network(self, 0.01) for _ in range(2))
        self.critics, self.target_critics = (TwinCritics(self) for _ in range(2))
        self.target_critics.set_weights(self.critics.get_weights())
        self.sync_policy()


@serializable
class SoftActorCritics(ActorTwinCritics):
    """SAC's. The actor gives the means of the actions, and then their log standard deviations."""

    outputs_per_action = 2

    def __init__(self, **shape: Any) -> None:
        super().__init__(**shape)
        self.log_ent_coef = self.add_weight((), "zeros")


@serializable
class DeterministicActorCritics(ActorTwinCritics):
    """TD3's. `critic_steps` counts those since the actor's last."""

    def __init__(self, **shape: Any) -> None:
        super().__init__(**shape)
        self.target_actor = Network(self, 0.01).stack
        self.target_actor.set_weights(self.learner.stack.get_weights())
        self.critic_steps = self.add_weight((), "zeros", trainable=False)


def of_actions(values: Tensor, actions: Tensor) -> Tensor:
    """From each row of `values`, the entry of the action that was taken."""
    return where(actions[:, None] == arange(values.shape[1]), values, 0).sum(1)
