# %% [markdown]
# # 11. Label each pixel
#
# A **convolution** slides the same small filters over a whole image, so what it learns in one place
# holds everywhere. Here a convolutional neural network (CNN) says of each pixel whether it is
# background, or part of a disc, a square or a cross. This is called **semantic segmentation**.

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap

import netling as nl

nl.seed(0)
random = np.random.default_rng(0)

# %% [markdown]
# We draw the scenes ourselves, so we know every label. Colours are random: only the outline tells
# what a shape is.

# %%
SIZE, KINDS = 32, ["background", "disc", "square", "cross"]


def scene():
    image = np.tile(random.uniform(0, 0.3, 3), (SIZE, SIZE, 1))
    labels = np.zeros((SIZE, SIZE), int)
    for _ in range(3):
        kind, radius = random.integers(1, 4), random.uniform(4, 6)
        centre = random.uniform(radius, SIZE - radius, (2, 1, 1))
        offset = abs(np.indices((SIZE, SIZE)) - centre)  # of each pixel, down and across
        disc = np.hypot(*offset) < radius
        square = offset.max(axis=0) < radius
        cross = square & (offset.min(axis=0) < radius / 3)
        inside = [disc, square, cross][kind - 1]
        if not labels[square].any():  # there is room
            image[inside], labels[inside] = random.uniform(0.4, 1, 3), kind
    return np.clip(image + random.normal(0, 0.05, image.shape), 0, 1), labels


x, y = map(np.array, zip(*(scene() for _ in range(1100)), strict=True))
x, y, x_test, y_test = x[:1000], y[:1000], x[1000:], y[1000:]

# %% [markdown]
# The **encoder** halves the image twice, so that a filter of 3 by 3 sees a whole shape. The
# **decoder** upsamples it again. By then the edges are blurred, so it also gets the encoder's sharp
# feature maps through a **skip connection**. This design is known as a U-Net.


# %%
def convolution(filters, strides=1):
    return nl.Conv2D(filters, 3, strides, padding="same", activation="relu")


class UNet(nl.Model):
    def __init__(self):
        super().__init__()
        self.edges = convolution(16)
        self.encoder = nl.Sequential([convolution(16, 2), convolution(32, 2), convolution(32)])
        self.decoder = nl.Sequential(
            [
                nl.Conv2DTranspose(16, 2, strides=2, activation="relu"),
                nl.Conv2DTranspose(16, 2, strides=2, activation="relu"),
            ]
        )
        self.scores = nl.Conv2D(len(KINDS), 1)

    def forward(self, images):
        edges = self.edges(images)  # 32 by 32 pixels
        shapes = self.decoder(self.encoder(edges))  # down to 8 by 8, and back
        return self.scores(nl.concatenate([edges, shapes], axis=-1))


model = UNet()
model.compile(nl.Adam(learning_rate=0.005), "cross_entropy")
model.fit(x, y, epochs=10, batch_size=8)

# %% [markdown]
# Most pixels are background, so accuracy would flatter. A fairer score is **overlap**, or
# intersection over union (IoU): of the pixels that either we or the network call a disc, the share
# that both do.

# %%
answers = model.predict(x_test).argmax(axis=-1)
for kind, name in enumerate(KINDS):
    found, real = answers == kind, y_test == kind
    print(f"overlap for {name}: {(found & real).sum() / (found | real).sum():.0%}")

# %%
figure, panels = plt.subplots(3, 7, figsize=(10, 4), layout="constrained")
palette = ListedColormap(["whitesmoke", "#0072B2", "#E69F00", "#222222"])
rows = {"new scene": x_test, "truth": y_test, "network": answers}
for row, (name, pictures) in zip(panels, rows.items(), strict=True):
    for panel, picture in zip(row, pictures, strict=False):
        shown = panel.imshow(picture, cmap=palette, vmin=-0.5, vmax=3.5, interpolation="nearest")
        panel.set(xticks=[], yticks=[])
    row[0].set_ylabel(name)
figure.colorbar(shown, ax=panels[1:], aspect=10, pad=0.01).set_ticks(range(4), labels=KINDS)
figure.savefig("11_segmentation.png")
plt.show()

# %% [markdown]
# **Try it.** Give `self.scores` only `shapes`, then only `edges`. What goes wrong in each case?
