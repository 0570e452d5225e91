# %% [markdown]
# # 2. A neuron, its bias, and XOR
#
# A **neuron** multiplies each input by a weight, adds them up with a **bias**, and passes the sum
# through a **nonlinear activation**. The sigmoid maps any number to one between 0 and 1.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

nl.seed(0)

# %% [markdown]
# ## Why the bias?
#
# We want the answer 0.9 for the input 0. But 0 times any weight is 0, and the sigmoid of 0 is 0.5.
# So the weight has no gradient and never moves. Only the bias can help.

# %%
for name, use_bias in ("without a bias", False), ("with a bias", True):
    neuron = nl.Sequential([nl.Input(1), nl.Dense(1, "sigmoid", use_bias=use_bias)])
    before = neuron.get_weights()[0].item()
    neuron.compile(nl.SGD(learning_rate=1.0), loss="mse")
    neuron.fit([0.0], [0.9], epochs=500, verbose=0)
    moved = neuron.get_weights()[0].item() - before
    print(f"{name}: answer {neuron.predict([0.0]).item():.2f}, the weight moved by {moved:g}")

# %% [markdown]
# ## Why layers?
#
# One neuron's **decision boundary** is a straight line. That is enough for OR. But XOR is 1 only
# where the two inputs differ, and no line has those two corners on one side: XOR is not **linearly
# separable**.
#
# A **hidden layer** of neurons draws several lines, and the last neuron combines them. Such a
# network is a **multilayer perceptron**, or MLP.

# %%
corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
either, differ = np.array([0, 1, 1, 1]), np.array([0, 1, 1, 0])


def train(name, layers, targets):
    model = nl.Sequential(layers)
    model.compile(nl.SGD(learning_rate=0.5), loss="binary_cross_entropy")  # for two classes
    model.fit(corners, targets, epochs=1000, verbose=0)
    print(f"{name}:", *(f"{answer:.2f}" for answer in model.predict(corners)[:, 0]))
    return name, model, targets


results = [
    train("OR, one neuron", [nl.Dense(1, "sigmoid")], either),
    train("XOR, one neuron", [nl.Dense(1, "sigmoid")], differ),
    train("XOR, a hidden layer", [nl.Dense(8, "tanh"), nl.Dense(1, "sigmoid")], differ),
]

# %% [markdown]
# The colour is each model's prediction everywhere, and the discs show the targets.

# %%
across, up = np.meshgrid(np.linspace(-0.3, 1.3, 100), np.linspace(-0.3, 1.3, 100))
everywhere = np.column_stack([across.ravel(), up.ravel()])
disc = {"boxstyle": "circle", "facecolor": "white"}

figure, panels = plt.subplots(1, 3, figsize=(10, 3.3), layout="constrained")
for panel, (name, model, targets) in zip(panels, results, strict=True):
    answers = model.predict(everywhere).reshape(across.shape)
    colours = panel.pcolormesh(across, up, answers, cmap="coolwarm", vmin=0, vmax=1)
    for corner, target in zip(corners, targets, strict=True):
        panel.text(*corner, target, ha="center", va="center", bbox=disc)
    panel.set(title=name, xlabel="first input", ylabel="second input", xticks=[0, 1], yticks=[0, 1])
figure.colorbar(colours, label="answer")
figure.savefig("02_neuron.png")
plt.show()

# %% [markdown]
# **Try it.** How few hidden neurons can learn XOR? Do they manage with every seed?
