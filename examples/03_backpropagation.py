# %% [markdown]
# # 3. Backpropagation, step by step
#
# How much is a weight deep inside a network to blame for the error? We work it out for the
# smallest network with two layers: `hidden = w1 * x + b1`, then `output = w2 * hidden + b2`.

# %%
import matplotlib.pyplot as plt

import netling as nl

x, target = 2.0, 3.0
w1 = b1 = w2 = b2 = 1.0

# %% [markdown]
# ## The forward pass
#
# Compute the loss, and keep each value on the way.

# %%
hidden = w1 * x + b1
output = w2 * hidden + b2
loss = (output - target) ** 2 / 2
print(f"before: output {output:g}, loss {loss:g}")

# %% [markdown]
# ## The backward pass
#
# `d_output` is how fast the loss grows with `output`, and so on. Each line takes a derivative that
# is already known and multiplies it by the derivative of one operation. That is the **chain rule**,
# and going through a network in this order is **backpropagation**.

# %%
d_output = output - target
d_w2 = d_output * hidden  # output grows `hidden` times as fast as w2
d_b2 = d_output
d_hidden = d_output * w2  # the gradient passes to the layer before
d_w1 = d_hidden * x
d_b1 = d_hidden
print(f"gradients by hand: w1 {d_w1:g}, b1 {d_b1:g}, w2 {d_w2:g}, b2 {d_b2:g}")

# %% [markdown]
# A gradient is easy to check by a **finite difference**: nudge the weight, and see how much the
# loss changes.


# %%
def loss_of(w1, b1, w2, b2):
    return (w2 * (w1 * x + b1) + b2 - target) ** 2 / 2


nudge = 1e-6
print(f"by nudging: w1 {(loss_of(w1 + nudge, b1, w2, b2) - loss) / nudge:.4f}")

# %% [markdown]
# ## Let netling do it
#
# netling records every operation on an `nl.Variable`. `backward` then walks through them as we did,
# and leaves each gradient in `.grad`. This is **automatic differentiation**. An optimizer takes
# the step.

# %%
weights = {name: nl.Variable(1.0) for name in ("w1", "b1", "w2", "b2")}
loss_of(**weights).backward()
print("gradients by netling:", ", ".join(f"{name} {w.grad:g}" for name, w in weights.items()))

nl.SGD(learning_rate=0.1).step(weights.values())
print("after one step:", ", ".join(f"{name} {w:.1f}" for name, w in weights.items()))
print(f"new loss: {loss_of(**weights):.4f}")

# %%
boxes = {  # name: (place, value, gradient, what it feeds)
    "x": ((0, 0), x, None, "hidden"),
    "w1": ((0.6, 1), w1, d_w1, "hidden"),
    "b1": ((0.6, -1), b1, d_b1, "hidden"),
    "hidden": ((1.2, 0), hidden, d_hidden, "output"),
    "w2": ((1.8, 1), w2, d_w2, "output"),
    "b2": ((1.8, -1), b2, d_b2, "output"),
    "output": ((2.4, 0), output, d_output, "loss"),
    "loss": ((3.6, 0), loss, None, None),
}
arrow = {"arrowstyle": "->", "shrinkB": 40}
figure, panel = plt.subplots(figsize=(9, 3.6), layout="constrained")
for name, (place, value, gradient, feeds) in boxes.items():
    text = f"{name} = {value:g}" + ("" if gradient is None else f"\ngradient {gradient:g}")
    box = {"boxstyle": "round,pad=0.5", "fc": "moccasin" if name in weights else "aliceblue"}
    panel.text(*place, text, ha="center", va="center", bbox=box)
    if feeds:
        panel.annotate("", boxes[feeds][0], place, arrowprops=arrow, zorder=0)
panel.set(title="Values flow along the arrows, and gradients against them")
panel.set(xlim=(-0.3, 4), ylim=(-1.4, 1.4))
panel.axis("off")
figure.savefig("03_backpropagation.png")
plt.show()

# %% [markdown]
# **Try it.** If `w2` is 0, what are the gradients of the first layer? This is one reason why
# networks start from random weights.
