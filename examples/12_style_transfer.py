# %% [markdown]
# # 12. Style transfer
#
# So far, gradient descent changed the weights. Now the weights stay, and it changes an **image**,
# until a trained network sees in it the content of one picture and the style of another. The method
# is from Gatys, Ecker and Bethge (2015).
#
# This lesson downloads the weights of ResNet-18 once (47 MB).

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook

import netling as nl

# %% [markdown]
# The content is a portrait of Grace Hopper by the US Navy, which is in the public domain and comes
# with Matplotlib. The style is a pattern of waves. Both have shape (1, height, width, 3), with
# values from 0 to 1.

# %%
SIZE = 160
content = nl.images.read(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False), SIZE) / 255

down, across = np.indices((SIZE, SIZE)) / SIZE
waves = np.sin(70 * (down + 0.1 * np.sin(12 * across) + 0.05 * np.sin(9 * down + 21 * across)))
glow = np.sin(7 * across + 5 * down)
style = plt.get_cmap("magma")(0.5 + 0.25 * waves + 0.25 * glow)[None, ..., :3]

# %% [markdown]
# ResNet-18 is **pretrained** on ImageNet, a million photographs. Its first layers respond to
# colours and edges, and later ones to larger patterns. We freeze its weights, and keep the outputs
# of some layers: their **features**.

# %%
resnet = nl.images.resnet18()
resnet.trainable = False


def features(image):
    x, outputs = 255 * image, []
    for layer in resnet.layers[:8]:
        x = layer(x)
        outputs.append(x)
    return [outputs[number] for number in (0, 3, 5, 6, 7)]  # colours, first filters, three blocks


# %% [markdown]
# **Content** is which features appear where. **Style** is which appear together, no matter where:
# the product of each pair of features, averaged over the picture. That table is a Gram matrix.


# %%
def gram(feature):
    pixels = feature.reshape(-1, feature.shape[-1])
    return pixels.T @ pixels / len(pixels)


def distance(found, wanted):  # relative, so that all layers count alike
    return ((found - wanted) ** 2).mean() / (wanted**2).mean()


@nl.jit
def describe(image):
    found = features(image)
    return found[3], [gram(each) for each in found]


wanted_content, _ = describe(content)
_, wanted_style = describe(style)

# %% [markdown]
# The image is an `nl.Variable`, like any weight, and starts as the portrait.

# %%
image, optimizer = nl.Variable(content), nl.Adam(learning_rate=0.03)


@nl.jit
def step():
    found_content, found_style = describe(image)
    content_loss = distance(found_content, wanted_content)
    style_loss = sum(map(distance, found_style, wanted_style))
    grain = abs(image[:, 1:, 1:] - image[:, :-1, :-1]).mean()  # neighbours should be alike
    (content_loss + 5 * style_loss + grain).backward()  # the 5 is a matter of taste
    optimizer.step(image)
    image.assign(nl.clip(image, 0, 1))
    return content_loss, style_loss


for number in range(101):
    content_loss, style_loss = step()
    if number % 25 == 0:
        print(f"step {number}: content loss {content_loss:.3f}, style loss {style_loss:.3f}")

# %%
figure, panels = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
pictures = {"Content": content, "Style": style, "Both": image.numpy()}
for panel, (name, picture) in zip(panels, pictures.items(), strict=True):
    panel.imshow(picture[0], interpolation="bicubic")
    panel.set(title=name, xticks=[], yticks=[])
figure.savefig("12_style_transfer.png")
plt.show()

# %% [markdown]
# **Try it.** Set `style = nl.images.read("painting.jpg", SIZE) / 255`, and raise `SIZE`. What do
# you get without the content loss?
