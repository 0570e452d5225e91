# %% [markdown]
# # 10. CartPole: from random to a table to a network
#
# A pole stands on a cart. At each step an **agent** gets an **observation** of four numbers (the
# cart's position and speed, and the pole's angle and turning speed). Its **action** is to push left
# or right. Nobody tells it the right push. It only gets a **reward** of 1 for each step until the
# pole leans past 12°, the cart leaves the track, or 500 steps are over. Learning from that alone is
# **reinforcement learning**.
#
# This lesson needs Gymnasium: `pip install ".[rl]"` in the clone.

# %%
import gymnasium
import matplotlib.pyplot as plt
import numpy as np

from netling import rl

# %% [markdown]
# ## Random pushes
#
# This is the loop of every agent: observe, act, get a reward. The rule by which it acts is its
# **policy**, and one go is an **episode**.

# %%
env, random = gymnasium.make("CartPole-v1"), np.random.default_rng(0)


def play(choose, seed):
    observation, _ = env.reset(seed=seed)
    total, fallen, out_of_time = 0, False, False
    while not (fallen or out_of_time):
        observation, reward, fallen, out_of_time, _ = env.step(choose(observation))
        total += reward
    return total


chance = np.mean([play(lambda _: random.integers(2), seed) for seed in range(500)])
print(f"random: {chance:.0f} steps")

# %% [markdown]
# ## A table
#
# **Q-learning** keeps a table of Q-values: how much reward each action will bring in each state.
# After a step, it moves that entry towards the reward just received plus the best entry of the next
# state. At first it acts at random, to explore, and later more and more by the table. This is
# **epsilon-greedy** exploration.
#
# A table has only so many rows, so the four numbers are rounded into bins. The pole matters most.

# %%
table = rl.QLearning("CartPole-v1", bins=[1, 1, 8, 8], seed=0).learn(30_000)
print(f"a table: {table.evaluate(episodes=20).mean:.0f} steps")

# %% [markdown]
# ## A network
#
# A network needs no bins, and what it learns in one state generalizes to similar ones. In **PPO**,
# one network (the **actor**) gives each action a probability, and a second (the **critic**)
# predicts the reward to come. Actions that turned out better than predicted become a little more
# likely.

# %%
network = rl.PPO("CartPole-v1", seed=0).learn(30_000)
print(f"a network: {network.evaluate(episodes=20).mean:.0f} steps")

# %% [markdown]
# A trained agent fits into our own loop too.

# %%
steps = play(lambda observation: network.predict(observation, deterministic=True)[0], seed=0)
print(f"the network in our loop: {steps:.0f} steps")

# %%
figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
angle, turning = np.meshgrid(np.linspace(-0.2, 0.2, 100), np.linspace(-2, 2, 100))
situations = np.column_stack([np.zeros((angle.size, 2)), angle.ravel(), turning.ravel()])
for panel, name, agent in zip(panels[1:], ["table", "network"], [table, network], strict=True):
    panels[0].plot(*np.transpose(agent.history.training), label=name)
    pushes = agent.predict(situations, deterministic=True)[0].reshape(angle.shape)
    panel.pcolormesh(np.degrees(angle), turning, pushes, cmap="PuOr", vmin=-1.5, vmax=2.5)
    panel.set(title=f"How the {name} pushes", xlabel="angle in degrees", ylabel="turning speed")
    panel.text(0.04, 0.04, "left", transform=panel.transAxes)
    panel.text(0.96, 0.96, "right", transform=panel.transAxes, ha="right", va="top")
panels[0].axhline(chance, color="grey", linestyle=":", label="random")
panels[0].set(title="Reward while learning", xlabel="steps taken")
panels[0].locator_params(axis="x", nbins=4)
panels[0].legend(loc="upper right", bbox_to_anchor=(1, 0.93))
figure.savefig("10_cartpole.png")
plt.show()

# %% [markdown]
# **Try it.** `rl.record(env, network, "cartpole.gif")` records an episode. `rl.DQN` is Q-learning
# with a network in place of the table. Does a table with more bins learn faster, or slower?
