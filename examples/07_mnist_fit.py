# %% [markdown]
# # 7. MNIST with `fit`
#
# Nearly every training loop looks like the last lesson's, so `fit` has it built in. It is also
# faster, since the whole loop is compiled. As before, the bundled digits stand in if MNIST cannot
# be downloaded.

# %%
import matplotlib.pyplot as plt
import numpy as np

import netling as nl

nl.seed(0)

try:
    x, y, x_test, y_test = nl.datasets.load("mnist")
    epochs = 5
except nl.InputError as error:
    print(f"{error}\nGoing on with the bundled 8 by 8 digits in place of MNIST.")
    x, y, _, _ = nl.datasets.load("digits")
    x, y, x_test, y_test = x[:1400], y[:1400], x[1400:], y[1400:]
    epochs = 30  # an epoch has far fewer steps
print(f"{len(x)} images to learn from, and {len(x_test)} to test on")

# %% [markdown]
# `Sequential` passes the data through its layers in order. The scaling is one of them, so that
# nobody can forget it later. `softmax` turns the ten logits into probabilities.

# %%
model = nl.Sequential(
    [
        nl.Input(x.shape[1:]),
        nl.Rescaling(1 / x.max()),
        nl.Flatten(),
        nl.Dense(128, "relu"),
        nl.Dense(64, "relu"),
        nl.Dense(10, "softmax"),
    ]
)
model.summary()

# %% [markdown]
# `validation_split` sets a tenth of the images aside as a **validation set**, which is scored after
# each epoch. Use that score to make your choices, and keep the test set for the very end.

# %%
model.compile(nl.Adam(learning_rate=0.001), loss="cross_entropy", metrics=["accuracy"])
run = model.fit(x, y, epochs=epochs, batch_size=64, validation_split=0.1)
print(f"test accuracy: {model.evaluate(x_test, y_test)['accuracy']:.1%}")

# %% [markdown]
# One file holds the whole model. Whoever loads it can predict, or go on training.

# %%
model.save("07_mnist_fit.netling")
probabilities = nl.load("07_mnist_fit.netling").predict(x_test)
answers, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
wrong = np.flatnonzero(answers != y_test)
print(f"the loaded model gets {len(wrong)} wrong")

# %% [markdown]
# Always look at the mistakes. These are the ones in which the network was most confident.

# %%
surest = wrong[np.argsort(-confidence[wrong])]

figure = plt.figure(figsize=(10, 3.8), layout="constrained")
left, right = figure.subfigures(1, 2)
left.suptitle("Accuracy")
panel = left.subplots()
panel.plot(range(1, epochs + 1), run.history["accuracy"], ".-", label="training")
panel.plot(range(1, epochs + 1), run.history["val_accuracy"], ".--", label="validation")
panel.set(xlabel="epoch")
panel.locator_params(axis="x", integer=True)
panel.legend()
right.suptitle("The surest mistakes")
for number, panel in zip(surest, right.subplots(3, 5).flat, strict=False):
    panel.imshow(x_test[number], cmap="gray_r")
    panel.set(xlabel=f"{y_test[number]} read as {answers[number]}", xticks=[], yticks=[])
figure.savefig("07_mnist_fit.png")
plt.show()

# %% [markdown]
# **Try it.** `run.plot()` draws the curves in one line. **Dropout** is regularization that
# switches random units off in training. Does `nl.Dropout(0.2)` after the first `Dense` layer bring
# the curves closer together? `"fashion-mnist"` is a harder set of the same shape.
