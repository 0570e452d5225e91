"""Metrics against counts by NumPy, and the order in which a user's function gets its arguments."""

from functools import partial

import numpy as np
import pytest

import netling as nl

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.standard_normal((60, 3))
LABELS = RANDOM.integers(3, size=60)
ONE_HOT = np.eye(3)[LABELS]
SEVERAL = np.vstack([ONE_HOT[:-1], [1, 1, 0]])  # only the last batch shows that they are labels
YES = ONE_HOT[:, :1]
LARGEST = np.mean(SCORES.argmax(1) == LABELS)


def above(threshold, targets):
    return np.mean((SCORES[:, : targets.shape[1]] > threshold) == targets)


def logistic(logits, targets):
    return nl.softplus(logits) - targets * logits


def squared(predictions, targets):
    return ((predictions - targets) ** 2).mean()


def hinge(predictions, targets):
    return nl.maximum(1 - predictions * targets, 0)


def scores_of(loss, metric, targets, activation=None, batch_size=7, **options):
    model = nl.Sequential([nl.Activation(activation)])
    model.compile("sgd", loss, [metric], **options)
    outputs = SCORES if targets.ndim == 1 else SCORES[:, : targets.shape[1]]
    return model.evaluate(outputs, targets, batch_size=batch_size)[metric]


@pytest.mark.parametrize(("batch_size", "eager"), [(1, False), (7, True)])
@pytest.mark.parametrize(
    ("loss", "activation", "targets", "metric", "expected"),
    [
        ("bce", "sigmoid", ONE_HOT, "accuracy", LARGEST),
        ("bce", None, 0.9 * ONE_HOT + 0.1 / 3, "accuracy", LARGEST),
        ("mse", None, ONE_HOT, "accuracy", LARGEST),
        (hinge, None, 2 * ONE_HOT - 1, "accuracy", LARGEST),
        (nl.CrossEntropy().terms, None, LABELS, "accuracy", LARGEST),
        ("bce", "sigmoid", SEVERAL, "accuracy", above(0, SEVERAL)),
        (logistic, None, SEVERAL, "accuracy", above(0, SEVERAL)),
        ("mse", None, SEVERAL, "accuracy", above(0.5, SEVERAL)),
        (squared, None, YES, "accuracy", above(0.5, YES)),
        (logistic, None, 0.1 + 0.8 * YES, "accuracy", above(0, YES)),
        ("bce", lambda x: nl.clip(nl.sigmoid(x), 0.01, 0.99), YES, "accuracy", above(0, YES)),
        (logistic, lambda x: nl.log((p := nl.sigmoid(x)) / (1 - p)), YES, "acc", above(0, YES)),
        ("mse", "tanh", 2 * YES - 1, "accuracy", above(0, YES)),
        (hinge, None, 2 * YES - 1, "accuracy", above(0, YES)),
        (hinge, None, 0 * YES + 1, "accuracy", above(0, 0 * YES + 1)),
        ("bce", "sigmoid", ONE_HOT, "binary_accuracy", above(0, ONE_HOT)),
        ("bce", None, ONE_HOT, "categorical_accuracy", LARGEST),
        ("cross_entropy", None, LABELS, "sparse_categorical_accuracy", LARGEST),
        (
            "cross_entropy",
            None,
            ONE_HOT,
            "binary_accuracy",
            np.mean((np.exp(SCORES) > np.exp(SCORES).sum(1, keepdims=True) / 2) == ONE_HOT),
        ),
    ],
)
def test_accuracy_counts_right_answers(
    loss, activation, targets, metric, expected, batch_size, eager
):
    found = scores_of(loss, metric, targets, activation, batch_size, run_eagerly=eager)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "units", "targets"),
    [
        ("mse", 1, 10 + 20 * LABELS),
        ("mse", 1, YES + 1),
        ("mae", 1, RANDOM.random(60)),
        ("mse", 1, LABELS - 1),
        (squared, 1, RANDOM.random(60)),
        ("huber", 3, SCORES),
        (lambda scores, y: nl.cross_entropy(scores, y - 1), 3, LABELS + 1),
    ],
)
def test_accuracy_of_other_targets_is_refused_and_nothing_is_learnt(loss, units, targets):
    model = nl.Sequential([nl.Input((3,)), nl.Dense(units)])
    model.compile("sgd", loss, ["accuracy"])
    before = model.get_weights()[0]
    with pytest.raises(nl.InputError, match="accuracy needs"):
        model.fit(SCORES, targets, epochs=3, verbose=0)
    np.testing.assert_array_equal(model.get_weights()[0], before)


def test_accuracy_of_raw_outputs_needs_a_compiled_loss():
    class OwnLoss(nl.Sequential):
        def compute_loss(self, predictions, y, sample_weight=None):
            return logistic(predictions, y).mean()

    model = OwnLoss([nl.Activation(None)])
    model.compile("sgd", metrics=["accuracy"])
    assert model.evaluate(SCORES, ONE_HOT)["accuracy"] == pytest.approx(LARGEST)
    with pytest.raises(nl.InputError, match="no compiled loss"):
        model.evaluate(SCORES[:, :1], YES)


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize("offset", [0, 10_000])
def test_r2_leaves_padding_out(padding, offset, random):
    model = nl.Sequential([nl.Masking(), nl.Activation(None)])
    model.compile("sgd", "mse", ["r2"])
    model.evaluate(np.full((20, 6 + padding, 2), -5e4), np.full((20, 6 + padding, 2), -5e4))
    is_real = np.arange(6 + padding) < random.integers(1, 7, (20, 1))
    y = random.standard_normal((20, 6 + padding, 2)) + offset
    x = (y + 0.5 * random.standard_normal(y.shape)) * is_real[..., None]
    y[~is_real] = -99
    expected = 1 - (np.mean((x - y)[is_real] ** 2, 0) / y[is_real].var(0)).mean()
    assert model.evaluate(x, y, batch_size=8)["r2"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("last", [nl.Flatten, lambda: nl.Activation(None)])
@pytest.mark.parametrize("loss", ["bce", logistic])
def test_a_score_for_each_step_is_judged_at_the_real_ones(loss, last, random):
    is_real = np.arange(6) < np.full((20, 1), 4)
    x = random.standard_normal((20, 6)) * is_real
    y = np.eye(6)[random.integers(4, size=20)]  # one yes in each row, but steps are no classes
    model = nl.Sequential([nl.Masking(), last()])
    model.compile("sgd", loss, ["accuracy", "r2"])
    scores = model.evaluate(x[..., None], y)
    assert scores["accuracy"] == pytest.approx(np.mean(((x > 0) == y)[is_real]))
    assert scores["r2"] == pytest.approx(1 - np.mean((x - y)[is_real] ** 2) / y[is_real].var())


def excess(function):
    """What a function of predictions of 1 and targets of 3 gives, as a loss and as a metric."""
    model = nl.Sequential([nl.Activation(None)])
    model.compile("sgd", function, [function], run_eagerly=True)
    return list(model.evaluate(np.ones((4, 1)), np.full(4, 3.0)).values())


def difference(first, second):
    return eval(f"lambda {first}, {second}: {first} - {second}")


@pytest.mark.parametrize(
    "names",
    [
        *("y_true y_pred", "real pred", "y y_hat", "y yhat", "labels logits", "target output"),
        *("actual predicted", "t p", "gt est", "정답 예측", "실제값 예측값", "t y", "target y"),
        *("yTrue yPred", "ytrue ypred", "y_t y_p", "target input", "x x_hat", "obs sim", "a pred"),
        *("labels predicted_labels", "true_probs probs", "teacher_logits student_logits"),
        *("ground_truth out", "y mu", "y0 y_pred0"),
    ],
)
def test_names_tell_which_argument_is_the_target(names):
    target, prediction = names.split()
    assert excess(difference(target, prediction)) == [2, 2]
    assert excess(difference(prediction, target)) == [-2, -2]


@pytest.mark.parametrize("names", ["a b", "y1 y2", "p q", "q p", "left right"])
def test_names_that_say_nothing_get_predictions_first(names):
    assert excess(difference(*names.split())) == [-2, -2]


@pytest.mark.parametrize("names", ["y_true labels", "pred output", "expected actual"])
def test_names_that_contradict_each_other_are_refused(names):
    with pytest.raises(nl.InputError, match="both named like"):
        nl.Sequential([nl.Dense(1)]).compile("sgd", difference(*names.split()))


def test_classes_and_partial_functions_are_read_too():
    class Plain:
        def __call__(self, real, pred):
            return real - pred

    class Subclass(nl.Loss):
        def terms(self, real, pred):
            return real.flatten() - pred.flatten()

    class AsLayer(nl.Layer):
        def forward(self, real, pred):
            return real - pred

    def scaled(scale, real, pred, power=1):
        return scale * (real - pred) ** power

    partials = partial(scaled, 1, power=1), partial(scaled, scale=1)
    for function in Plain, Plain(), Subclass(), AsLayer(), *partials, nl.jit(difference("t", "p")):
        assert excess(function) == [2, 2]
