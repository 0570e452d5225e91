# %% [markdown]
# # 6. MNIST with your own loop
#
# MNIST has 70,000 handwritten digits of 28 by 28 pixels. It is downloaded once (12 MB). If that
# fails, this lesson says so and uses the 1,797 smaller digits that come with netling.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

nl.seed(0)
random = np.random.default_rng(0)

try:
    x, y, x_test, y_test = nl.datasets.load("mnist")
    epochs = 5
except nl.InputError as error:
    print(f"{error}\nGoing on with the bundled 8 by 8 digits in place of MNIST.")
    x, y, _, _ = nl.datasets.load("digits")
    x, y, x_test, y_test = x[:1400], y[:1400], x[1400:], y[1400:]
    epochs = 30  # an epoch has far fewer steps

brightest = np.float32(x.max())
x, x_test = x / brightest, x_test / brightest  # networks learn best from numbers near 0 and 1
print(f"{len(x)} images to learn from, and {len(x_test)} to test on")

# %% [markdown]
# This is **classification**. The network gives ten raw scores, called **logits**, one for each
# digit. The highest is its prediction.


# %%
class Net(nl.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.scores = nl.Dense(128), nl.Dense(64), nl.Dense(10)

    def forward(self, images):
        pixels = images.reshape(len(images), -1)
        hidden = nl.relu(self.first(pixels))
        hidden = nl.relu(self.second(hidden))
        return self.scores(hidden)


net, optimizer = Net(), nl.Adam(learning_rate=0.001)

# %% [markdown]
# A step learns from a **batch** of images at once. Its loss is **cross-entropy**, which turns the
# logits into probabilities and is large when the right digit gets a small one.
#
# `@nl.jit` compiles the step to native code. Without it, the step is the same but slower.


# %%
@nl.jit
def step(images, labels):
    loss = nl.cross_entropy(net(images), labels)
    loss.backward()
    optimizer.step(net)  # moves the weights, and clears their gradients
    return loss


losses = []
for _ in range(epochs):
    order = random.permutation(len(x))  # other batches in each epoch
    for start in range(0, len(x), 64):
        batch = order[start : start + 64]
        losses.append(step(x[batch], y[batch]).item())

# %% [markdown]
# A network can memorize its training images, which is **overfitting**. So it is scored on a **test
# set** of images that it never saw.

# %%
with nl.no_grad():  # we will not call backward, so nothing needs to be recorded
    answers = net(x_test).argmax(axis=1).numpy()
print(f"test accuracy: {np.mean(answers == y_test):.1%}")

# %%
figure = plt.figure(figsize=(10, 3.8), layout="constrained")
left, right = figure.subfigures(1, 2)
left.suptitle("The loss of each batch")
panel = left.subplots()
panel.plot(losses, linewidth=0.5)
panel.set(xlabel="step", ylabel="loss")
right.suptitle("Test images, and the network's answers")
for number, panel in enumerate(right.subplots(3, 6).flat):
    panel.imshow(x_test[number], cmap="gray_r")
    panel.set(title=answers[number], xticks=[], yticks=[])
figure.savefig("06_mnist_loop.png")
plt.show()

# %% [markdown]
# **Try it.** Remove `@nl.jit`, and you can `print` any value inside the step. How much longer does
# training take? What accuracy is left without the two `nl.relu`?
