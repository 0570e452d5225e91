# %% [markdown]
# # 4. Activations and vanishing gradients
#
# Nonlinear activations let a network learn more than linear functions. The choice of one decides
# whether a deep network learns at all.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

nl.seed(0)
digits = nl.datasets.load("digits")  # 1,797 handwritten digits of 8 by 8 pixels, from 0 to 16
x, y = digits.x.reshape(-1, 64) / 16, digits.y

# %% [markdown]
# ## Without one, depth adds nothing
#
# A `Dense` layer computes `x @ w + b`. Two in a row multiply out to a single one.

# %%
two_layers = nl.Sequential([nl.Input(64), nl.Dense(32), nl.Dense(10)])
two_layers.compile("adam", "cross_entropy")
two_layers.fit(x, y, verbose=0)
w1, b1, w2, b2 = two_layers.get_weights()
one_layer = x @ (w1 @ w2) + (b1 @ w2 + b2)
print("two plain layers equal one:", np.allclose(two_layers.predict(x), one_layer, atol=1e-4))

# %% [markdown]
# ## Each has a slope
#
# On its way back, the gradient is multiplied by the activation's slope in every layer. The
# sigmoid's is at most 0.25, so ten layers leave about a millionth: a **vanishing gradient**. ReLU
# is `max(0, x)`, and its slope is 1 for any positive input.

# %%
inputs = np.linspace(-4, 4, 401)
values, slopes = {}, {}
for name, activation in ("sigmoid", nl.sigmoid), ("relu", nl.relu):
    points = nl.tensor(inputs, requires_grad=True)
    activation(points).sum().backward()
    values[name], slopes[name] = activation(inputs).numpy(), points.grad.numpy()
    print(f"steepest slope of {name}: {slopes[name].max():.2f}")

# %% [markdown]
# ## Ten layers deep
#
# We measure the gradient that reaches each layer, then train. ReLU turns half of its units off,
# and **He initialization** makes up for that with larger initial weights.

# %%
gradients, runs = {}, {}
for name, initializer in ("sigmoid", "glorot_uniform"), ("relu", "he_normal"):
    hidden = [nl.Dense(32, name, kernel_initializer=initializer) for _ in range(10)]
    model = nl.Sequential([*hidden, nl.Dense(10)])

    nl.cross_entropy(model(x), y).backward()
    gradients[name] = [np.linalg.norm(layer.kernel.grad) for layer in hidden]
    model.zero_grad()  # we only wanted to look

    model.compile(nl.SGD(learning_rate=0.02), "cross_entropy", metrics=["accuracy"])
    runs[name] = model.fit(x, y, epochs=30, verbose=0)
    share, accuracy = gradients[name][0] / gradients[name][-1], runs[name].history["accuracy"][-1]
    print(f"{name}: first layer's gradient {share:.1e} times the tenth's, accuracy {accuracy:.1%}")

# %% [markdown]
# You need not measure this yourself. Ask any run what went wrong:

# %%
print(runs["sigmoid"].diagnose())

# %%
figure, panels = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
for name, style in ("sigmoid", "-"), ("relu", "--"):
    panels[0, 0].plot(inputs, values[name], style, label=name)
    panels[0, 1].plot(inputs, slopes[name], style)
    panels[1, 0].semilogy(range(1, 11), gradients[name], style, marker="o")
    panels[1, 1].plot(range(1, 31), runs[name].history["accuracy"], style)
panels[0, 0].set(title="The activation", xlabel="input")
panels[0, 1].set(title="Its slope", xlabel="input")
panels[1, 0].set(title="The gradient that reaches each layer", xlabel="layer", xticks=range(1, 11))
panels[1, 1].set(title="Accuracy in training", xlabel="epoch", ylim=(0, 1.05))
panels[0, 0].legend()
figure.savefig("04_activations.png")
plt.show()

# %% [markdown]
# **Try it.** How does `"tanh"` fare? How many sigmoid layers can still learn?
