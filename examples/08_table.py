# %% [markdown]
# # 8. A table: scaling and learning curves
#
# Can four measurements tell a penguin's sex? We train three times, and let the **learning curves**
# show what to fix. The data is from Kristen Gorman and the Palmer Station in Antarctica.

# %%
import matplotlib.pyplot as plt
import polars as pl

import netling as nl

columns = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
penguins = pl.read_csv(nl.datasets.BUNDLED / "penguins.csv", null_values="NA").drop_nulls()
x, y = penguins.select(columns).to_numpy(), (penguins["sex"] == "male").to_numpy()
print(penguins.select(*columns, "sex").head(3))

runs = {}


def train(name, first_layers, callbacks=()):
    nl.seed(0)  # the same initial weights and validation rows each time
    layers = [*first_layers, nl.Dense(64, "relu"), nl.Dense(64, "relu"), nl.Dense(1, "sigmoid")]
    model = nl.Sequential(layers)
    model.compile("adam", "binary_cross_entropy", metrics=["accuracy"])
    run = model.fit(x, y, epochs=1000, validation_split=0.3, callbacks=callbacks, verbose=0)
    kept = -1 if run.kept_epoch is None else run.kept_epoch
    loss, accuracy = run.history["val_loss"][kept], run.history["val_accuracy"][kept]
    print(f"\n{name}: validation loss {loss:.2f}, accuracy {accuracy:.0%}")
    print(run.diagnose())
    runs[name] = run


# %% [markdown]
# ## Unscaled
#
# Mass is in the thousands and bill depth near 17. A step that suits one column's weights is far
# too large or too small for the other's, and the loss jumps about.

# %%
train("unscaled", [])

# %% [markdown]
# ## Scaled
#
# `Normalization` **standardizes** each column to a mean of 0 and a standard deviation of 1. Now the
# training loss falls smoothly. But after a while the validation loss rises: the network is
# memorizing these very penguins. That is **overfitting**.

# %%
train("scaled", [nl.Normalization()])

# %% [markdown]
# ## Early stopping
#
# `EarlyStopping` ends the run when the validation loss no longer falls, and goes back to the best
# weights.

# %%
train("scaled and stopped early", [nl.Normalization()], [nl.EarlyStopping(patience=20)])

# %% [markdown]
# ## All of it in one line
#
# `nl.train` standardizes numbers, encodes categories, fills in missing values (**imputation**), and
# averages the predictions of several networks (an **ensemble**). It scores the result on test rows
# that played no part in any choice. In a terminal it is `netling train penguins --target sex`.

# %%
result = nl.train("penguins", target="sex")
print(f"\n{result}")

# %%
figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for panel, (name, run) in zip(panels, runs.items(), strict=True):
    panel.plot(run.history["loss"], label="training", linewidth=2)
    panel.plot(run.history["val_loss"], label="validation", linewidth=0.8)
    if run.kept_epoch is not None:
        panel.axvline(run.kept_epoch, color="grey", linestyle=":", label="the weights kept")
    panel.set(title=name.capitalize(), xlabel="epoch", ylabel="loss", ylim=(0, 0.8))
    panel.legend(loc="upper right")
panels[0].set(ylim=(0, 20))
figure.savefig("08_table.png")
plt.show()

# %% [markdown]
# **Try it.** Do layers of 4 units overfit too? Give `nl.train` the path of a table of your own.
