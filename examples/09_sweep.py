# %% [markdown]
# # 9. Sweeps of width and depth
#
# How many layers, and how many units in each? Such choices, which training does not make for you,
# are **hyperparameters**. A **sweep**, or grid search, tries each combination, and scores all on
# the same validation rows.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

# %% [markdown]
# The task is to tell two spirals apart, which takes a very nonlinear decision boundary.

# %%
random = np.random.default_rng(0)
y = np.arange(1000) % 2
radius = random.uniform(0.2, 2, len(y))
angle = 2 * np.pi * radius + np.pi * y
x = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
x += random.normal(0, 0.06, x.shape)

# %% [markdown]
# `build` makes a model from the hyperparameters. One run may be lucky in its initial weights, so
# each combination is trained three times. Trust a difference only if it is larger than the standard
# deviation of those runs.


# %%
def build(width, depth):
    hidden = [nl.Dense(width, "relu") for _ in range(depth)]
    model = nl.Sequential([*hidden, nl.Dense(1, "sigmoid")])
    model.compile(nl.Adam(learning_rate=0.005), "binary_cross_entropy", metrics=["accuracy"])
    return model


grid = {"width": [4, 16, 64], "depth": [1, 2, 3]}
result = nl.sweep(build, x, y, grid, epochs=100, repeats=3, monitor="val_accuracy")
print(result)

# %% [markdown]
# Each ReLU unit adds one corner to the boundary. A further layer combines those corners, so it gets
# more out of the same number of units. `result.plot()` draws the left picture by itself.

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for depth, style in zip(grid["depth"], ["o:", "s--", "^-"], strict=True):
    rows = [row for row in result.table if row["depth"] == depth]
    means, spreads = ([row[name] for row in rows] for name in ("val_accuracy", "val_accuracy_std"))
    left.errorbar(grid["width"], means, spreads, fmt=style, capsize=3, label=f"depth {depth}")
left.set(title="Validation accuracy", xlabel="width", xscale="log")
left.set_xticks(grid["width"], grid["width"])
left.minorticks_off()
left.legend()

across, up = np.meshgrid(np.linspace(-2.2, 2.2, 200), np.linspace(-2.2, 2.2, 200))
answers = result.best.predict(np.column_stack([across.ravel(), up.ravel()])).reshape(across.shape)
right.pcolormesh(across, up, answers, cmap="coolwarm", vmin=-0.5, vmax=1.5)
right.scatter(*x.T, c=y, cmap="coolwarm", s=6)
right.set(title="The best: width {width}, depth {depth}".format(**result.best_settings), aspect=1)
figure.savefig("09_sweep.png")
plt.show()

# %% [markdown]
# **Try it.** Can one layer catch up if it gets more time? Add `"epochs": [100, 1000]` to the grid,
# and replace our picture with `result.plot()`.
