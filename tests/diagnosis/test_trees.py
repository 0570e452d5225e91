"""Models with several inputs or outputs, with ids, and without targets."""

import numpy as np
import pytest

import netling as nl

QUIET = {"validation_split": 0.2, "verbose": 0}
FIRST_ID = 10**9


def codes(run):
    return [each.code for each in run.diagnose()]


def fitted(model, *data, **options):
    try:
        return model.fit(*data, **QUIET | options)
    except nl.Diverged as error:
        return error.run


def repeat(repair, model, **data):
    """The model that the repair's code gives."""
    exec(repair.code, names := {"nl": nl, "model": model, **data})
    return names["model"]


class WideAndDeep(nl.Model):
    def __init__(self, activation="relu", width=32):
        self.deep = [nl.Dense(width, activation), nl.Dense(width, activation)]
        self.price, self.sold = nl.Dense(1), nl.Dense(1, "sigmoid")

    def forward(self, x):
        hidden = self.deep[1](self.deep[0](x["deep"]))
        both = nl.concatenate([x["wide"], hidden], axis=-1)
        return {"price": self.price(both), "sold": self.sold(both)}


def wide_and_deep(rate=0.01, **options):
    model = WideAndDeep(**options)
    losses, weights = {"price": "mse", "sold": "bce"}, {"price": 1, "sold": 2}
    model.compile(nl.Adam(rate), losses, {"sold": ["accuracy"]}, loss_weights=weights)
    return model


@pytest.fixture
def shop(random):
    wide, deep = random.normal(size=(1000, 3)), random.normal(size=(1000, 4))
    price = 0.7 * (wide[:, 0] + deep[:, 0] * deep[:, 1]) + random.normal(0, 0.1, 1000)
    sold = wide[:, 1] + 2 * deep[:, 2] * deep[:, 3] + random.normal(0, 0.3, 1000) > 0
    return {"wide": wide, "deep": deep}, {"price": price, "sold": sold}


@pytest.mark.parametrize("split", [0.2, 0])
def test_a_healthy_wide_and_deep_model(shop, split):
    run = fitted(wide_and_deep(), *shop, epochs=15, validation_split=split)
    assert codes(run) == []
    assert [each.name for each in run.layers] == ["deep 0", "deep 1", "price", "sold"]
    assert all(each.gradient > 0 and each.update > 0 for each in run.layers)


@pytest.mark.parametrize("name", ["wide", "deep"])
def test_the_input_that_needs_scaling_is_named_and_scaled(shop, name):
    x, y = shop
    x[name][:, 1] = 300 * x[name][:, 1] + 2000
    model = wide_and_deep()
    run = fitted(model, x, y, epochs=15)
    first = run.diagnose()[0]
    assert first.code == "unscaled_inputs"
    assert first.evidence.startswith(f"Column 1 of the input {name!r} runs from")
    repair = run.repair()
    assert repair.best.scores["price_loss"] < 0.15
    assert repair.best.scores["sold_accuracy"] > 0.85
    np.testing.assert_equal(repeat(repair, model, x=x, y=y).predict(x), repair.model.predict(x))


def test_the_output_that_needs_scaling_is_named_and_scaled(shop):
    x, y = shop
    y["price"] = 5e4 * y["price"] + 2e5
    run = fitted(wide_and_deep(), x, y, epochs=15)
    first = run.diagnose()[0]
    assert (first.code, "of the output 'price'" in first.evidence) == ("unscaled_targets", True)
    repair = run.repair()
    assert repair.best.scores["price_loss"] < 0.15 * y["price"].var()
    assert "unscaled_targets" not in [each.code for each in repair.remaining]


@pytest.mark.parametrize("name", ["price", "sold"])
def test_each_output_is_held_against_its_own_baseline(shop, random, name):
    x, y = shop
    y[name] = random.permutation(y[name])
    run = fitted(wide_and_deep(), x, y, epochs=15)
    first = run.diagnose()[0]
    assert first.code == "no_better_than_baseline"
    assert f"of the output {name!r} is {run.history[f'val_{name}_loss'][-1]:.3g}." in first.evidence
    guess = float(first.evidence.split()[-1][:-1])
    assert guess == pytest.approx(y["price"].var() if name == "price" else np.log(2), rel=0.25)


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("missing_activation", {"activation": None}),
        ("underfitting", {"width": 1, "activation": "tanh"}),
        ("undertrained", {"rate": 1e-5}),
    ],
)
def test_a_fix_leaves_the_output_layers_as_they_are(shop, code, options):
    run = fitted(wide_and_deep(**options), *shop, epochs=30)
    assert codes(run)[0] == code
    repair = run.repair()
    assert repair.best.loss < 0.5 * repair.before.loss
    assert [each.failure for each in repair.trials if each.failure] == []


def test_two_output_layers_are_no_hidden_layer(random):
    class Linear(nl.Model):
        def __init__(self):
            self.first, self.second = nl.Dense(1), nl.Dense(1)

        def forward(self, x):
            return self.first(x), self.second(x)

    x = random.normal(size=(400, 2))
    model = Linear()
    model.compile(nl.Adam(0.03), "mse")
    assert codes(fitted(model, x, (x[:, 0], x[:, 1] - x[:, 0]), epochs=20)) == []


def test_a_report_shows_each_output_and_input(shop):
    x, y = shop
    x["unused"] = x["wide"][::-1]
    model = wide_and_deep()
    page = fitted(model, x, y, epochs=15, class_weight={"sold": {0: 1, 1: 2}}).report()
    blocks = dict(page.sections)
    assert {f"Predictions of {name!r} for 200 validation rows" for name in y} < set(blocks)
    assert np.sum(blocks["Predictions of 'sold' for 200 validation rows"][0].counts) == 200
    assert blocks["Feature importance"][1].bars[-1][:2] == ("unused", 0)
    assert 'loss_weights={"price": 1.0, "sold": 2.0}' in blocks["To reproduce it"][1].text
    assert "class_weight={'sold': {0: 1, 1: 2}}" in blocks["To reproduce it"][1].text
    assert page.verdict in page.html()


class Recommender(nl.Model):
    def __init__(self):
        self.users, self.items = nl.Embedding(60, 4), nl.Embedding(50, 4)

    def forward(self, x):
        return (self.users(x["user"] - FIRST_ID) * self.items(x["item"])).sum(-1)


class Table(nl.Layer):
    def __init__(self, size):
        self.table = self.add_weight((size, 4), "random_uniform")

    def forward(self, ids):
        return self.table[ids]


@pytest.fixture
def ratings(random):
    user, item = random.integers(60, size=3000), random.integers(50, size=3000)
    taste = (random.normal(size=(60, 2))[user] * random.normal(size=(50, 2))[item]).sum(1)
    return {"user": user + FIRST_ID, "item": item}, taste + random.normal(0, 0.2, 3000)


@pytest.mark.parametrize("has_own_layers", [False, True])
def test_a_healthy_recommender(ratings, has_own_layers):
    model = Recommender()
    if has_own_layers:
        model.users, model.items = Table(60), Table(50)
    model.compile(nl.Adam(0.02), "mse")
    run = fitted(model, *ratings, epochs=15)
    assert codes(run) == []
    assert [each.name for each in run.layers if each.gradient > 0] == ["users", "items"]
    assert {bar[0] for bar in dict(run.report().sections)["Feature importance"][1].bars} == {
        "user",
        "item",
    }


def test_faults_of_a_recommender(ratings, random):
    x, y = ratings
    slow, shuffled = Recommender(), Recommender()
    slow.compile(nl.Adam(1e-5), "mse")
    shuffled.compile(nl.Adam(0.02), "mse")
    assert (
        codes(fitted(shuffled, x, random.permutation(y), epochs=15))[0] == "no_better_than_baseline"
    )
    run = fitted(slow, x, y, epochs=15)
    assert codes(run) == ["undertrained", "no_better_than_baseline"]
    assert run.repair().best.loss < 0.1


def test_ids_are_not_scaled_along_with_a_quantity(ratings, random):
    class WithPrice(Recommender):
        def __init__(self):
            super().__init__()
            self.price = nl.Dense(1)

        def forward(self, x):
            return super().forward(x) + self.price(x["price"][:, None])[:, 0]

    x, y = ratings
    x["price"] = random.normal(5000, 1000, 3000)
    model = WithPrice()
    model.compile(nl.Adam(0.02), "mse")
    run = fitted(model, x, y + (x["price"] - 5000) / 1000, epochs=15)
    assert run.diagnose()[0].evidence.startswith("The input 'price' runs from")
    assert run.repair().best.loss < 0.1


class VAE(nl.Model):
    def __init__(self, bias="zeros"):
        self.encoder = nl.Dense(32, "relu", bias_initializer=bias)
        self.mean, self.log_variance = nl.Dense(2), nl.Dense(2)
        self.decoder = nl.Sequential([nl.Dense(32, "relu"), nl.Dense(12)])

    def loss_of(self, x):
        hidden = self.encoder(x)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        codes = mean + nl.exp(log_variance / 2) * nl.random.normal(mean.shape)
        divergence = (nl.exp(log_variance) + mean**2 - 1 - log_variance).sum(-1) / 2
        return (nl.square(self.decoder(codes) - x).sum(-1) + divergence).mean()

    def train_step(self, x):
        loss = self.loss_of(x)
        loss.backward()
        self.optimizer.step(self)
        return loss


class ValidatedVAE(VAE):
    def test_step(self, x):
        return self.loss_of(x)


@pytest.fixture
def points(random):
    return random.normal(size=(800, 2)) @ random.normal(size=(2, 12))


@pytest.mark.parametrize(("kind", "split"), [(VAE, 0), (ValidatedVAE, 0), (ValidatedVAE, 0.2)])
def test_a_healthy_vae(points, kind, split):
    model = kind()
    model.compile(nl.Adam(0.003))
    run = fitted(model, points, epochs=30, validation_split=split)
    assert codes(run) == []
    assert len([each for each in run.layers if each.gradient > 0 and each.update > 0]) == 5
    html = run.report().html()
    assert "model.fit(x, epochs=30" in html
    assert "constant guess" not in html


@pytest.mark.parametrize("kind", [VAE, ValidatedVAE])
@pytest.mark.parametrize(
    ("code", "optimizer", "bias"),
    [
        ("diverged", lambda: nl.SGD(1.0), "zeros"),
        ("dead_units", lambda: nl.Adam(0.003), lambda shape: -20.0),
        ("undertrained", lambda: nl.Adam(1e-6), "zeros"),
    ],
)
def test_faults_of_a_vae(points, kind, code, optimizer, bias):
    model = kind(bias)
    model.compile(optimizer(), "mse")  # which cannot score it, as there are no targets
    run = fitted(model, points, epochs=30, validation_split=0)
    assert codes(run)[0] == code
    assert all(np.isfinite(each).all() for each in model.get_weights())
    repair = run.repair()
    assert repair.best.loss < 0.3 * points.var(0).sum()
    np.testing.assert_equal(
        repeat(repair, model, x=points).get_weights(), repair.model.get_weights()
    )


def test_a_vae_with_unscaled_inputs(points):
    model = ValidatedVAE()
    model.compile("adam")
    run = fitted(model, 100 * points, validation_data=100 * points[:50], validation_split=0)
    assert codes(run)[0] == "unscaled_inputs"
    repair = run.repair()
    assert repair.best.change.startswith("scale the inputs")
    assert repair.best.loss < 0.3 * (100 * points).var(0).sum()
