# %% [markdown]
# # 5. Optimizers
#
# The gradient says which way is down. An **optimizer** decides how far to go. With only two
# weights, the loss is a landscape, and we can watch.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

# %% [markdown]
# This valley is steep across and nearly flat along, as most are in real networks. Its lowest point
# is at (0, 0).


# %%
def valley(a, b):
    return 0.02 * a**2 + 2 * b**2


# %% [markdown]
# - **SGD** steps by the gradient times the learning rate. The rate must be small enough for the
#   steep walls, so it crawls along the floor.
# - **Momentum** keeps a part of its last step, like a rolling ball, and gathers speed.
# - **RMSprop** divides each weight's step by the size of its recent gradients, so steep and flat
#   directions get steps alike. This is an adaptive learning rate.
# - **Adam** does both. It is the usual first choice.

# %%
optimizers = {
    "SGD": nl.SGD(learning_rate=0.4),
    "momentum": nl.SGD(learning_rate=0.4, momentum=0.8),
    "RMSprop": nl.RMSprop(learning_rate=0.1),
    "Adam": nl.Adam(learning_rate=0.4),
}

paths = {}
for name, optimizer in optimizers.items():
    a, b = nl.Variable(-8.0), nl.Variable(1.5)
    path = [(a.item(), b.item())]
    for _ in range(60):
        valley(a, b).backward()
        optimizer.step(a, b)
        path.append((a.item(), b.item()))
    paths[name] = np.array(path).T
    print(f"{name}: loss {valley(a, b):.1e} after 60 steps")

# %% [markdown]
# ## In a real network
#
# The same four learn to read digits. Each starts from the same weights, at a usual learning rate.

# %%
digits = nl.datasets.load("digits")
optimizers = {
    "SGD": nl.SGD(learning_rate=0.01),
    "momentum": nl.SGD(learning_rate=0.01, momentum=0.9),
    "RMSprop": nl.RMSprop(learning_rate=0.001),
    "Adam": nl.Adam(learning_rate=0.001),
}

losses = {}
for name, optimizer in optimizers.items():
    nl.seed(0)
    model = nl.Sequential([nl.Flatten(), nl.Dense(64, "relu"), nl.Dense(10)])
    model.compile(optimizer, "cross_entropy")
    losses[name] = model.fit(digits.x / 16, digits.y, epochs=20, verbose=0).history["loss"]
    print(f"{name} on digits: loss {losses[name][-1]:.3f} after 20 epochs")

# %%
layout = [["SGD", "momentum", "digits"], ["RMSprop", "Adam", "digits"]]
figure, panels = plt.subplot_mosaic(layout, figsize=(11, 5), layout="constrained")
a, b = np.meshgrid(np.linspace(-9, 3, 100), np.linspace(-2, 2, 100))
for number, name in enumerate(paths):
    colour, style = f"C{number}", ["-", "--", "-.", ":"][number]
    panels[name].contour(a, b, np.sqrt(valley(a, b)), levels=10, colors="lightgrey", linewidths=1)
    panels[name].plot(*paths[name], ".-", color=colour, linewidth=1)
    panels[name].plot(0, 0, "k*", markersize=12)
    panels[name].set(title=name, xlabel="a", ylabel="b")
    panels["digits"].plot(range(1, 21), losses[name], style, color=colour, label=name)
panels["digits"].set(title="Loss on digits", xlabel="epoch", xticks=[1, 5, 10, 15, 20], ylim=0)
panels["digits"].legend()
figure.savefig("05_optimizers.png")
plt.show()

# %% [markdown]
# **Try it.** In the valley, raise SGD's learning rate to 0.49, and then to 0.51. On digits, give it
# 0.1: the rate often matters more than the optimizer. There are also `nl.AdamW` and `nl.Ranger`.
