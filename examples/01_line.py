# %% [markdown]
# # 1. Fit a line by hand
#
# Five points lie near a line `y = w * x + b`. Finding the **weight** `w` and the **bias** `b` is
# **linear regression**. Every network learns in the same way: guess, measure the error, and nudge
# each number so that the error falls.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

x = np.array([0.0, 3, 4, 7, 9])
y = np.array([3.02501076, 10.04829869, 14.62258434, 23.33219581, 24.8270936])

# %% [markdown]
# The **loss** says in one number how wrong a line is. Here it is the mean squared error (MSE).


# %%
def loss(w, b):
    return np.mean((w * x + b - y) ** 2)


w, b = 4.0, 1.0  # a poor guess
print(f"loss before: {loss(w, b):.4f}")

# %% [markdown]
# One point's squared error is `(w * x + b - y)²`. If `w` grows a little, it changes
# `2 * error * x` times as much, and if `b` grows, `2 * error` times. These slopes are the
# **gradient**. We step against it, by a small share called the **learning rate**.
#
# This is stochastic gradient descent, or SGD. One pass over all points is an **epoch**.

# %%
learning_rate = 0.01
lines = [(w, b)]
for _ in range(100):
    for point, target in zip(x, y, strict=True):
        error = w * point + b - target
        w -= learning_rate * 2 * error * point
        b -= learning_rate * 2 * error
    lines.append((w, b))

for epoch in 1, 100:
    w, b = lines[epoch]
    print(f"after epoch {epoch}: w = {w:.4f}, b = {b:.4f}, loss {loss(w, b):.4f}")
print(f"prediction for x = 6: {w * 6 + b:.3f}")

# %% [markdown]
# A `Dense` layer with one unit is that same line, and `fit` is that same loop.

# %%
model = nl.Sequential([nl.Input(1), nl.Dense(1)])
model.set_weights([[[4.0]], [1.0]])
model.compile(nl.SGD(learning_rate), loss="mse")
model.fit(x, y, epochs=100, batch_size=1, shuffle=False, verbose=0)
print(f"netling's prediction: {model.predict([6]).item():.3f}")

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.plot(x, y, "ko", label="data", zorder=3)
for epoch, style in (0, ":"), (1, "--"), (100, "-"):
    w, b = lines[epoch]
    left.plot(x, w * x + b, style, label=f"after epoch {epoch}" if epoch else "first guess")
left.set(title="The line moves to the points", xlabel="x", ylabel="y")
left.legend()
right.plot([loss(w, b) for w, b in lines])
right.set(title="The loss falls", xlabel="epoch", ylabel="loss", ylim=0)
figure.savefig("01_line.png")
plt.show()

# %% [markdown]
# **Try it.** The line ends too low, since the last point of each epoch has the last word. Does a
# learning rate of 0.001 with 1,000 epochs fit better? What happens at 0.05?
