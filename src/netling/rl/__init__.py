"""Reinforcement learning: agents that learn from the rewards of an environment."""

from netling.rl.agent import Agent
from netling.rl.baseline import Random
from netling.rl.callbacks import Callback, SaveBest, StopOnReward
from netling.rl.dqn import DQN
from netling.rl.history import Recording
from netling.rl.ppo import PPO
from netling.rl.recording import record
from netling.rl.runner import Score
from netling.rl.sac import SAC
from netling.rl.seeds import SeedRuns
from netling.rl.tabular import SARSA, DynaQ, MonteCarlo, QLearning
from netling.rl.td3 import TD3
from netling.rl.tensor_env import CartPole, Pendulum, TensorEnv

__all__ = [
    "DQN",
    "PPO",
    "SAC",
    "SARSA",
    "TD3",
    "Agent",
    "Callback",
    "CartPole",
    "DynaQ",
    "MonteCarlo",
    "Pendulum",
    "QLearning",
    "Random",
    "Recording",
    "SaveBest",
    "Score",
    "SeedRuns",
    "StopOnReward",
    "TensorEnv",
    "record",
]
