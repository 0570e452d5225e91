"""Reinforcement learning: agents that learn from the rewards of an environment."""

from netling.rl.agent import Agent, Random
from netling.rl.dqn import DQN
from netling.rl.history import Recording
from netling.rl.ppo import PPO
from netling.rl.recording import record
from netling.rl.runner import Score
from netling.rl.tabular import SARSA, DynaQ, MonteCarlo, QLearning
from netling.rl.tensor_env import CartPole, Pendulum, TensorEnv

__all__ = [
    "DQN",
    "PPO",
    "SARSA",
    "Agent",
    "CartPole",
    "DynaQ",
    "MonteCarlo",
    "Pendulum",
    "QLearning",
    "Random",
    "Recording",
    "Score",
    "TensorEnv",
    "record",
]
