"""Reinforcement learning: agents that learn from the rewards of an environment."""

from netling.rl.agent import Agent
from netling.rl.dqn import DQN
from netling.rl.dyna_q import DynaQ
from netling.rl.monte_carlo import MonteCarlo
from netling.rl.native_envs import CartPole, Pendulum
from netling.rl.ppo import PPO
from netling.rl.q_learning import QLearning
from netling.rl.random_agent import Random
from netling.rl.recording import Recording, record
from netling.rl.runner import Score
from netling.rl.sarsa import SARSA
from netling.rl.tensor_env import TensorEnv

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
