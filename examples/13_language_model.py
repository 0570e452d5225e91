# %% [markdown]
# # 13. A language model, letter by letter
#
# A language model predicts what comes next in a text. Feed it its own predictions, and it writes.
# Ours learns from the manual that comes with Python, the text behind `help("for")`.

# %%
import re
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np

import netling as nl

nl.seed(0)
random = np.random.default_rng(0)

# %% [markdown]
# We keep each paragraph once, leave out code, and use only small letters, spaces, commas and full
# stops. Each character becomes a number, or **token**.

# %%
paragraphs = sorted({each for topic in topics.values() for each in topic.split("\n\n")})
prose = [each for each in paragraphs if each[:1].isupper() and each.endswith(".")]
words = re.findall("[a-z]+[,.]?", " ".join(random.permutation(prose)).lower().replace('"', ""))
text = " ".join(words)

alphabet = sorted(set(text))
tokens = np.array([alphabet.index(character) for character in text])
print(f"{len(text)} characters of {len(alphabet)} kinds")

# %% [markdown]
# The text needs no labels: the target at each place is the next character. We cut it into pieces,
# and keep the last tenth for testing.

# %%
LENGTH = 40
pieces = tokens[: len(tokens) // (LENGTH + 1) * (LENGTH + 1)].reshape(-1, LENGTH + 1)
train, test = np.split(pieces, [len(pieces) * 9 // 10])

# %% [markdown]
# An **embedding** gives each token a vector that is learnt. A **GRU**, a kind of recurrent layer,
# reads those in order, and carries a **hidden state** from step to step, which is its memory. A
# last layer gives a logit for each character that might follow.

# %%
embedding = nl.Embedding(len(alphabet), 16)
memory = nl.GRU(128, return_sequences=True)
scores = nl.Dense(len(alphabet))

model = nl.Sequential([embedding, memory, scores])
model.compile(nl.Adam(learning_rate=0.01), "cross_entropy")
held_out = test[:, :-1], test[:, 1:]
run = model.fit(train[:, :-1], train[:, 1:], epochs=6, validation_data=held_out)

# %% [markdown]
# Is that loss good? Compare it with a **baseline**: a bigram model, which only counts which
# character follows which.

# %%
counts = np.ones((len(alphabet), len(alphabet)))
np.add.at(counts, (train[:, :-1], train[:, 1:]), 1)
pair_loss = -np.log(counts / counts.sum(axis=1, keepdims=True))[held_out].mean()
print(f"test loss of blind guessing: {np.log(len(alphabet)):.2f}")
print(f"test loss of counting pairs: {pair_loss:.2f}")
print(f"test loss of the network: {run.history['val_loss'][-1]:.2f}")

# %% [markdown]
# To write, **sample** a character by its probability, add it to the text, and ask again. A low
# **temperature** favours the likeliest characters, and a high one takes risks.


# %%
def probabilities(text, temperature=1.0):
    recent = [alphabet.index(character) for character in text.rjust(LENGTH)[-LENGTH:]]
    last_scores = model.predict(np.array([recent]))[0, -1]
    return nl.softmax(last_scores / temperature).numpy()


for temperature in 0.3, 0.7, 1.2:
    written = "if the object is not callable, then the "
    for _ in range(160):
        written += random.choice(alphabet, p=probabilities(written, temperature))
    print(f"\ntemperature {temperature}: {written}")

# %%
figure = plt.figure(figsize=(11, 4.6), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[1, 2])
epochs = range(1, run.epochs + 1)
left.plot(epochs, run.history["loss"], ".-", label="training")
left.plot(epochs, run.history["val_loss"], ".--", label="test")
left.axhline(pair_loss, color="grey", linestyle=":", label="counting pairs")
left.set(title="Loss", xlabel="epoch")
left.legend()

known, phrase = "when the interpreter finds an error in ", "the function raises an exception."
expected = np.array([probabilities(known + phrase[:place]) for place in range(len(phrase))])
shades = right.imshow(expected.T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
right.scatter(range(len(phrase)), [alphabet.index(each) for each in phrase], c="C1", s=12)
right.set(title="What the network expected, and what came (dots)")
right.set_xticks(range(len(phrase)), phrase.replace(" ", "_"))
right.set_yticks(range(len(alphabet)), "".join(alphabet).replace(" ", "_"), fontsize=8)
figure.colorbar(shades, label="probability")
figure.savefig("13_language_model.png")
plt.show()

# %% [markdown]
# In the picture, the start of a word is hard to guess and its end is easy.
#
# **Try it.** Train for longer, with 256 units. Or set `text` to a book of your own, in any
# language, and take the phrases above from it.
