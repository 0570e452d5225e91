"""Batch normalization's averages follow the batches that a step learns from, and no others."""

import copy
import pickle

import numpy as np
import pytest

import netling as nl
from netling.nn import repeated

BATCHES = [np.random.default_rng(n).normal(n, n + 1, (8, 3)).astype("f4") for n in range(4)]
FAR = BATCHES[0] + 100


@pytest.fixture(params=["eager", "repeated", "jit"])
def wrap(request, monkeypatch):
    if request.param == "repeated":  # as in a loop that has compiled its layers and optimizer
        monkeypatch.setattr(repeated, "EAGER_CALLS", 0)
    return nl.jit if request.param == "jit" else lambda function: function


def network():
    nl.seed(0)
    return nl.Sequential([nl.Input((3,)), nl.BatchNormalization(0.8), nl.Dense(1)])


def assert_learnt(model, batches):
    mean, variance = np.zeros(3), np.ones(3)
    for batch in batches:
        mean = 0.8 * mean + 0.2 * batch.mean(0)
        variance = 0.8 * variance + 0.2 * batch.var(0, ddof=1)
    np.testing.assert_allclose(model.layers[0].moving_mean.numpy(), mean, 1e-5, 1e-6)
    np.testing.assert_allclose(model.layers[0].moving_variance.numpy(), variance, 1e-5)


def loss_of(model, x):
    return (model(x) ** 2).mean()


def by_optimizer(model, optimizer):
    optimizer.step(model)


def by_hand(model, optimizer):
    for weight in model.weights:
        if weight.grad is not None:
            weight -= 0.01 * weight.grad
            weight.grad = None


def after_clearing(model, optimizer):
    gradients = {weight: weight.grad for weight in model.trainable_weights}
    model.zero_grad()
    for weight, gradient in gradients.items():
        weight.assign(weight - 0.01 * gradient)


def biases_only(model, optimizer):
    optimizer.step(model.layers[0].beta, model.layers[1].bias)
    model.zero_grad()


def call(model, x):
    return model(x)


def saliency(model, x):
    loss_of(model, x).backward()
    for weight in model.trainable_weights:
        weight.grad = None


def saliency_and_clipping(model, x):
    saliency(model, x)
    for weight in model.trainable_weights:
        weight.assign(nl.clip(weight, -5, 5))


@pytest.mark.parametrize("update", [by_optimizer, by_hand, after_clearing, biases_only])
@pytest.mark.parametrize("look", [call, saliency, saliency_and_clipping])
def test_a_loop_learns_from_its_batches_and_not_from_looks(wrap, update, look):
    model, optimizer = network(), nl.SGD(0.01)

    @wrap
    def step(x):
        look(model, x + 100)
        loss = loss_of(model, x)
        model(x + 100)
        loss.backward()
        model(x + 100)
        update(model, optimizer)

    for batch in BATCHES:
        step(batch)
        look(model, FAR)
    assert_learnt(model, BATCHES)


@pytest.mark.parametrize("wrap_step", [lambda f: f, nl.jit], ids=["eager step", "jit step"])
def test_accumulated_batches_count_at_the_step(wrap, wrap_step):
    model, optimizer = network(), nl.SGD(0.01)
    accumulate = wrap(lambda x: loss_of(model, x).backward())
    step = wrap_step(lambda: optimizer.step(model))
    for steps in range(3):
        for batch in BATCHES:
            accumulate(batch)
        assert_learnt(model, BATCHES * steps)
        step()
        assert_learnt(model, BATCHES * (steps + 1))


def test_calls_count_once_and_in_their_order(wrap):
    model, optimizer = network(), nl.SGD(0.01)

    @wrap
    def step(*batches):
        a, b, c, d = (loss_of(model, batch) for batch in batches)
        (c + a + d + b).backward()
        a.backward()
        optimizer.step(model)

    step(*BATCHES)
    assert_learnt(model, BATCHES)


def test_training_true_counts_at_once(wrap):
    model = network()
    wrap(lambda x: model(x, training=True))(BATCHES[0])
    assert_learnt(model, BATCHES[:1])
    loss_of(model, BATCHES[1]).backward()
    wrap(lambda x: model(x, training=True).sum().backward())(BATCHES[2])
    nl.SGD(0.01).step(model)
    assert_learnt(model, BATCHES[:3])


@pytest.mark.parametrize("eager", [False, True])
def test_each_network_of_a_gan_learns_only_in_its_own_step(eager):
    class GAN(nl.Model):
        def __init__(self):
            self.generator, self.discriminator = network(), network()

        def train_step(self, x):
            fake = self.generator(2 * x) + nl.zeros(x.shape)
            (loss_of(self.discriminator, x) + fake.mean()).backward()
            self.optimizer.step(self.discriminator)
            self.generator.zero_grad()
            loss = loss_of(self.discriminator, fake)
            loss.backward()
            self.optimizer.step(self.generator)
            self.discriminator.zero_grad()
            return loss

    gan = GAN()
    gan.compile(nl.SGD(0.01), run_eagerly=eager)
    gan.fit(np.concatenate(BATCHES), batch_size=8, shuffle=False, verbose=0)
    assert_learnt(gan.discriminator, BATCHES)
    assert_learnt(gan.generator, [2 * batch for batch in BATCHES])


def test_fit_forgets_an_earlier_backward():
    model = network()
    model.compile("sgd", "mse")
    loss_of(model, FAR).backward()
    assert model.layers[0].gamma.grad is not None
    model.fit(np.concatenate(BATCHES), np.zeros(32), batch_size=8, shuffle=False, verbose=0)
    assert_learnt(model, BATCHES)


@pytest.mark.parametrize(
    "duplicate", [nl.Model.clone, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_has_averages_of_its_own(duplicate):
    model = network()
    loss_of(model, FAR).backward()
    other = duplicate(model)
    other(FAR)
    loss_of(other, BATCHES[1]).backward()
    nl.SGD(0.01).step(other)
    assert_learnt(other, BATCHES[1:2])
    assert_learnt(model, [])
