"""An eager training loop, whose built-in layers and optimizer compile once they keep recurring."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import netling as nl
from netling import keras
from netling.core.autodiff import MultiOutput
from netling.core.mode import switched
from netling.nn.repeated import EAGER_CALLS, calls_to

IMAGES, STEPS = (4, 8, 8, 4), (4, 6, 8)
LAYERS = {
    "dense": (lambda: nl.Dense(300, "gelu"), (32, 40)),
    "convolution": (lambda: nl.Conv2D(5, 3, padding="same", activation="relu"), IMAGES),
    "separable": (lambda: nl.SeparableConv2D(5, 3, strides=2), IMAGES),
    "max pooling": (lambda: nl.MaxPool2D(3, 2), IMAGES),
    "average pooling": (lambda: nl.AveragePooling2D(3, padding="same"), IMAGES),
    "batch norm": (lambda: nl.BatchNormalization(), IMAGES),
    "group norm": (lambda: nl.GroupNormalization(2), IMAGES),
    "layer norm": (lambda: nl.LayerNormalization(), STEPS),
    "lstm": (lambda: nl.LSTM(5, return_sequences=True, recurrent_dropout=0.3), STEPS),
    "stateful gru": (lambda: nl.GRU(5, stateful=True, go_backwards=True), STEPS),
    "attention": (lambda: nl.MultiHeadAttention(2, 3, dropout=0.2, use_bias=False), STEPS),
    "transformer": (lambda: nl.TransformerBlock(2, dropout=0.1, causal=True), STEPS),
    "sequential": (
        lambda: nl.Sequential([nl.Input((6, 8)), nl.GRU(5), nl.Dropout(0.5), nl.Dense(2)]),
        STEPS,
    ),
    "sequential with batch norm": (
        lambda: nl.Sequential([nl.Dense(5), nl.BatchNormalization(), nl.Dense(2, "tanh")]),
        STEPS,
    ),
    "keras": (lambda: keras.layers.Conv1D(3, 2, activation="tanh"), STEPS),
    "other layers for sequences": (
        lambda: nl.Sequential(
            [
                nl.GaussianNoise(0.1),
                nl.PositionEmbedding(6),
                nl.PositionEncoding(),
                nl.Residual([nl.TimeDistributed(nl.Dense(8)), nl.PReLU()]),
                nl.Permute((2, 1)),
                nl.Bidirectional(nl.SimpleRNN(3)),
                nl.UnitNormalization(),
                nl.RepeatVector(2),
                nl.Identity(),
                nl.Softmax(),
            ]
        ),
        STEPS,
    ),
    "other layers for images": (
        lambda: nl.Sequential(
            [nl.Cropping2D(1), nl.UpSampling2D(), nl.ZeroPadding2D(), nl.Dense(2)]
        ),
        IMAGES,
    ),
}


def on_numpy():
    return switched("run_eagerly", True)


def is_compiled(owner):
    return bool(calls_to(owner).compiled)


def comes_from_compiled_code(tensor):
    return isinstance(tensor.origin.inputs[0], MultiOutput)


def repeated(make, x, **settings):
    layer = make()
    for _ in range(EAGER_CALLS + 2):
        layer(x, **settings)
    return layer


def with_derivatives(layer, x, **settings):
    """The result, the gradients, those of a gradient penalty, and the next random number."""
    nl.seed(0)
    if isinstance(layer, nl.Model):
        layer.random.state.assign(1)
    getattr(layer, "reset_states", tuple)()
    inputs = [x, *layer.trainable_weights]
    result = layer(x, **settings)
    first = nl.grad(nl.sin(result).sum(), inputs)
    nl.square(first[0]).sum().backward()
    second = [each.grad for each in inputs]
    for each in inputs:
        each.grad = None
    return [each.numpy() for each in (result, *first, *second, nl.random.uniform())]


def assert_as_on_numpy(layer, x, **settings):
    with on_numpy():
        expected = with_derivatives(layer, x, **settings)
    for ours, theirs in zip(with_derivatives(layer, x, **settings), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(abs(theirs).max(), 1))


@pytest.fixture
def sequences(random):
    return nl.Variable(random.normal(size=STEPS))


@pytest.mark.parametrize("name", LAYERS)
def test_a_compiled_layer_gives_the_same_values_and_two_derivatives(name, random):
    make, shape = LAYERS[name]
    x = nl.Variable(random.normal(size=shape))
    layer = repeated(make, x)
    assert is_compiled(layer)
    assert_as_on_numpy(layer, x)


def test_a_recurrent_layer_is_compiled_with_a_mask_and_a_first_state(sequences, random):
    settings = {"mask": random.random(STEPS[:2]) < 0.7, "initial_state": nl.ones((4, 5))}
    layer = repeated(lambda: nl.GRU(5), sequences, **settings)
    assert is_compiled(layer)
    assert_as_on_numpy(layer, sequences, **settings | {"mask": ~settings["mask"]})


@pytest.mark.parametrize(
    "change",
    [
        lambda block: setattr(block, "causal", False),
        lambda block: setattr(block.hidden_dense, "activation", nl.tanh),
        lambda block: setattr(block.dense_norm, "epsilon", 3.0),
        lambda block: setattr(block.output_dense, "kernel", nl.Variable(nl.ones((32, 8)) / 9)),
        lambda block: setattr(block, "dense_norm", nl.LayerNormalization(center=False)),
        lambda block: setattr(block.attention, "trainable", False),
    ],
)
def test_a_changed_layer_never_runs_its_old_code(change, sequences):
    block = repeated(lambda: nl.TransformerBlock(2, causal=True), sequences)
    change(block)
    block(sequences)  # which builds a new layer
    assert_as_on_numpy(block, sequences)


def test_a_sequential_follows_its_list_of_layers_and_reports_their_latest_shapes(sequences):
    model = repeated(lambda: nl.Sequential([nl.Dense(3), nl.Dense(2)]), sequences)
    model(sequences[:, :2])
    before = model(sequences)
    assert is_compiled(model)
    assert model.layers[0].output_shape == (6, 3)
    model.layers.append(nl.Activation("relu"))
    np.testing.assert_allclose(model(sequences), np.maximum(before.numpy(), 0), atol=1e-6)


def test_the_loss_of_a_compiled_model_is_compiled_and_still_checks_its_labels(sequences, random):
    model = repeated(lambda: nl.Sequential([nl.Flatten(), nl.Dense(3)]), sequences)
    loss, labels, weights = nl.CrossEntropy(0.1, ignore_index=-1), [0, 2, -1, 1], random.random(4)

    def value_and_gradient():
        value = loss(model(sequences), labels, weights)
        return np.append(nl.grad(value, sequences).numpy(), value.item())

    with on_numpy():
        expected = value_and_gradient()
    for _ in range(EAGER_CALLS + 1):
        np.testing.assert_allclose(value_and_gradient(), expected, atol=1e-6)
    assert comes_from_compiled_code(loss(model(sequences), labels, weights))
    with pytest.raises(nl.InputError, match="Label 3 is out of range"):
        loss(model(sequences), [0, 3, 1, 1], weights)


def test_a_loss_is_compiled_for_each_model_by_its_own_count(random):
    x, y = random.normal(size=(2, 5, 3))
    for _ in range(2):
        weight = nl.Variable(random.normal(size=(3, 3)))
        losses = [nl.mse(nl.tanh(x @ weight), y) for _ in range(EAGER_CALLS + 1)]
        assert list(map(comes_from_compiled_code, losses)) == [False] * EAGER_CALLS + [True]
        first, last = (nl.grad(each, weight).numpy() for each in (losses[0], losses[-1]))
        np.testing.assert_allclose(last, first, atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "last"),
    [
        (nl.cross_entropy, lambda: [nl.Dense(3, "softmax"), nl.Cropping1D((0, 5))]),
        (nl.cross_entropy, lambda: [nl.Dense(3, "softmax"), nl.GlobalAveragePooling1D()]),
        (nl.cross_entropy, lambda: [nl.Flatten(), nl.Dense(3), nl.Softmax()]),
        (nl.binary_cross_entropy, lambda: [nl.Flatten(), nl.Dense(1, "sigmoid"), nl.Flatten()]),
        (nl.binary_cross_entropy, lambda: [nl.Dense(1, "sigmoid"), nl.GlobalMaxPool1D()]),
    ],
)
@pytest.mark.parametrize("scale", [1, 1000])  # the latter rounds probabilities to 0
def test_a_loss_still_knows_compiled_probabilities_and_their_logits(loss, last, scale, sequences):
    model = nl.Sequential(last())

    def results():
        outputs = model(scale * sequences)
        value = loss(outputs, np.array([0, 1, 1, 0]).reshape(-1, *[1] * (outputs.ndim - 1)))
        return outputs, value, nl.grad(value + outputs[0].max(), sequences)

    with on_numpy():
        expected = results()
    for _ in range(2 * EAGER_CALLS + 1):
        found = results()
    assert all(map(comes_from_compiled_code, found[:2]))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-3, 1e-6 * scale)


def test_a_compiled_softmax_over_one_output_is_still_refused(sequences):
    model = repeated(lambda: nl.Sequential([nl.Flatten(), nl.Dense(1, "softmax")]), sequences)
    assert is_compiled(model)
    with pytest.raises(nl.InputError, match="always 1"):
        nl.mse(model(sequences), np.ones(4))


@pytest.mark.parametrize("library", [nl, keras.layers])
def test_tokens_are_masked_and_checked_within_compiled_code(library, random):
    def train():
        nl.seed(0)
        layers = [library.Embedding(9, 4, mask_zero=True), library.BatchNormalization()]
        model, optimizer = nl.Sequential([*layers, library.GRU(3)]), nl.SGD(0.1)
        for batch in tokens:
            nl.sin(model(batch)).mean().backward()
            optimizer.step(model)
        return model

    lengths = random.integers(1, 7, (EAGER_CALLS + 4, 5, 1))
    tokens = random.integers(1, 9, (len(lengths), 5, 6)) * (np.arange(6) < lengths)
    model = train()
    assert is_compiled(model)
    with on_numpy():
        np.testing.assert_allclose(flat_weights(model), flat_weights(train()), 1e-4, 1e-4)
    with pytest.raises(nl.InputError, match="Token 9 is out of range"):
        model(np.full((5, 6), 9))


def test_a_gradient_is_that_of_the_weights_as_they_were(sequences):
    layer = repeated(lambda: nl.LSTM(3), sequences)
    expected = nl.grad(layer(sequences).sum(), sequences)
    loss = layer(sequences).sum()
    layer.set_weights([2 * each for each in layer.get_weights()])
    loss.backward()
    np.testing.assert_allclose(sequences.grad, expected, atol=1e-6)


def test_the_users_code_runs_in_every_call(sequences):
    seen = []

    def noting(x):
        seen.append(x.numpy())
        return x

    class Noting(nl.SGD):
        def update(self, weight, gradient, state):
            return noting(weight - gradient / 1000)

    layer, optimizer = nl.Conv1D(2, 2, activation=noting, use_bias=False), Noting()
    constrained, plain = nl.Conv1D(2, 2, kernel_constraint=noting), nl.Adam()
    for _ in range(2 * EAGER_CALLS):
        constrained(layer(sequences)).mean().backward()
        optimizer.step(layer)
        plain.step(constrained)
    assert len(seen) == 3 * 2 * EAGER_CALLS
    assert is_compiled(plain)  # for the bias


def test_logits_masks_and_penalties_survive_many_calls(sequences):
    confident = repeated(lambda: nl.Conv1D(2, 1, activation="softmax"), sequences * 1e3)
    labels = confident(sequences * 1e3).argmin(-1)
    assert nl.cross_entropy(confident(sequences * 1e3), labels).item() > 200
    padded = nl.Masking()(sequences * (nl.arange(6) < 4)[:, None])
    assert repeated(lambda: nl.TransformerBlock(2), padded)(padded).mask is not None
    layer = repeated(lambda: nl.LSTM(2, activity_regularizer="l2"), sequences)
    expected = 0.01 * nl.square(layer(2 * sequences)).sum().item() / 4
    assert layer.losses[0].item() == pytest.approx(expected)


def test_nothing_is_compiled_without_gradients_or_under_run_eagerly(sequences):
    with nl.no_grad():
        assert not is_compiled(repeated(lambda: nl.LSTM(2), sequences))
    model = nl.Sequential([nl.LSTM(1)])
    model.compile("adam", "mse", run_eagerly=True)
    model.fit(sequences.numpy(), np.zeros(4), epochs=2 * EAGER_CALLS, verbose=0)
    assert not is_compiled(model.layers[0])
    assert not is_compiled(model.optimizer)


def test_a_compiled_layer_can_be_copied_and_is_freed(sequences):
    layer = repeated(lambda: nl.LSTM(3), sequences)
    for other in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        other.set_weights([0 * each for each in other.get_weights()])
        assert not other(sequences).numpy().any()
    references = weakref.ref(layer), weakref.ref(layer.weights[0])
    del layer
    gc.collect()
    assert [each() for each in references] == [None, None]


def trained(optimizer, steps, between=lambda step, model: None):
    nl.seed(0)
    x, y = nl.random.normal((16, 3)), nl.random.normal((16, 1))
    layers = nl.Dense(5, "tanh", use_bias=False), nl.BatchNormalization(), nl.Dense(1)
    model = nl.Sequential(layers)
    model.compile(optimizer, "mse")
    for step in range(steps):
        nl.mse(model(x), y).backward()
        model.optimizer.step(model)
        model = between(step, model) or model
    return model


def flat_weights(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nl.SGD(0.05, momentum=0.9, nesterov=True, global_clipnorm=0.3),
        lambda: nl.AdamW(lambda step: 0.1 / (1 + step), decay_biases_and_norms=False),
        lambda: nl.Adagrad(0.1, lazy=True),
        lambda: keras.optimizers.RMSprop(0.003, momentum=0.5, weight_decay=0.1),
    ],
)
def test_a_compiled_optimizer_follows_changes_as_one_on_numpy_does(make):
    def change(step, model):
        if step == 20:
            model.optimizer.learning_rate = 0.002
        if step == 23:
            model.optimizer.weight_decay = 0.5
        if step == 43:
            model.layers[0].trainable = False

    model = trained(make(), 46, change)
    assert len(calls_to(model.optimizer).compiled) == 2
    assert int(model.optimizer.iterations) == 46
    with on_numpy():
        expected = flat_weights(trained(make(), 46, change))
    np.testing.assert_allclose(flat_weights(model), expected, atol=1e-4)


def twice(layer):
    return [layer, nl.Dense(4, "tanh"), layer]


@pytest.mark.parametrize("training", [None, True, False])
@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda: twice(nl.BatchNormalization()), 9),
        (lambda: [nl.BatchNormalization(center=False, scale=False), nl.Dense(2)], 9),
        (lambda: [nl.BatchNormalization(axis=1, scale=False), nl.BatchNormalization(0.5)], 9),
        (lambda: [keras.layers.BatchNormalization(), nl.Dense(2)], 1),
    ],
)
def test_moving_averages_within_compiled_code_are_those_on_numpy(make, rows, training):
    def train():
        nl.seed(0)
        model, optimizer = nl.Sequential(make()), nl.SGD(0.01)
        for step in range(2 * EAGER_CALLS + 6):
            if step == EAGER_CALLS + 3:
                model.layers[0].trainable = len(model.layers) == 3
            result = model(nl.random.normal((rows, 4)) + step / 20, training=training)
            nl.sin(result).mean().backward()
            optimizer.step(model)
            model(nl.random.normal((rows, 4)), training=training)  # which no step follows
        return model

    model = train()
    assert is_compiled(model)
    with on_numpy():
        np.testing.assert_allclose(flat_weights(model), flat_weights(train()), 1e-4, 1e-4)


def test_a_seed_repeats_bit_for_bit():
    first, second = (flat_weights(trained("adam", 30)) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_a_step_leaves_earlier_values_of_a_weight_alone():
    weight, optimizer, values = nl.Variable([0.0]), nl.SGD(1.0), []
    for _ in range(2 * EAGER_CALLS):
        values.append(weight.detach())
        weight.grad = [-1.0]
        optimizer.step(weight)
    assert is_compiled(optimizer)
    assert [each.item() for each in values] == list(range(2 * EAGER_CALLS))
