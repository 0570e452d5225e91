"""Gymnasium's CartPole-v1 and Pendulum-v1 in tensor operations."""

import math

import numpy as np

from netling.core import random
from netling.core.maths import clip, cos, sin, where
from netling.core.shapes import stack
from netling.core.tensor import Tensor
from netling.rl.sources import gymnasium_module
from netling.rl.tensor_env import State, TensorEnv


class CartPole(TensorEnv):
    """Push a cart left or right to keep a pole upright. Each step pays 1."""

    max_episode_steps = 500
    gravity, cart_mass, pole_mass, half_length = 9.8, 1.0, 0.1, 0.5
    force, seconds_per_step = 10.0, 0.02
    farthest, steepest = 2.4, math.radians(12)

    def __init__(self) -> None:
        spaces = gymnasium_module().spaces
        high = np.array([2 * self.farthest, np.inf, 2 * self.steepest, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)

    def start(self, count: int) -> State:
        return tuple(random.uniform((4, count), -0.05, 0.05))

    def step(self, state: State, action: Tensor) -> tuple[State, float, Tensor]:
        position, speed, angle, spin = state
        mass, lever = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        push = (where(action == 1, self.force, -self.force) + lever * spin**2 * sin(angle)) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos(angle) ** 2 / mass)
        spin_change = (self.gravity * sin(angle) - cos(angle) * push) / inertia
        speed_change = push - lever * spin_change * cos(angle) / mass
        time = self.seconds_per_step
        position, speed = position + time * speed, speed + time * speed_change
        angle, spin = angle + time * spin, spin + time * spin_change
        fallen = (abs(position) > self.farthest) | (abs(angle) > self.steepest)
        return (position, speed, angle, spin), 1.0, fallen


class Pendulum(TensorEnv):
    """Swing a pendulum up with a weak motor. Each step costs more the farther it is from rest."""

    max_episode_steps = 200
    gravity, mass, length, seconds_per_step = 10.0, 1.0, 1.0, 0.05
    most_torque, fastest = 2.0, 8.0

    def __init__(self) -> None:
        spaces = gymnasium_module().spaces
        high = np.array([1, 1, self.fastest], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-self.most_torque, self.most_torque, (1,))

    def start(self, count: int) -> State:
        return random.uniform(count, -math.pi, math.pi), random.uniform(count, -1, 1)

    def step(self, state: State, action: Tensor) -> tuple[State, Tensor, bool]:
        angle, spin = state
        torque = clip(action[:, 0], -self.most_torque, self.most_torque)
        from_top = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = from_top**2 + 0.1 * spin**2 + 0.001 * torque**2
        pull = 3 * self.gravity / (2 * self.length) * sin(angle)
        spin_change = pull + 3 / (self.mass * self.length**2) * torque
        spin = clip(spin + self.seconds_per_step * spin_change, -self.fastest, self.fastest)
        return (angle + self.seconds_per_step * spin, spin), -cost, False

    def observe(self, state: State) -> Tensor:
        angle, spin = state
        return stack([cos(angle), sin(angle), spin], axis=1)
