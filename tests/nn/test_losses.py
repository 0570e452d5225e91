import numpy as np
import pytest

import netling as nl


def test_losses_match_pytorch(torch, random):
    theirs = torch.nn.functional
    scores, chances = random.standard_normal((6, 4)) * 30, random.dirichlet(np.ones(4), 6)
    labels = random.integers(4, size=6)
    for ours, expected, targets in [
        (nl.mse, theirs.mse_loss, chances),
        (nl.mae, theirs.l1_loss, chances),
        (nl.Huber(20), lambda *pair: theirs.huber_loss(*pair, delta=20), chances),
        (nl.cross_entropy, theirs.cross_entropy, labels),
        (nl.cross_entropy, theirs.cross_entropy, chances),
        (
            nl.CrossEntropy(0.1),
            lambda *pair: theirs.cross_entropy(*pair, label_smoothing=0.1),
            labels,
        ),
        (nl.binary_cross_entropy, theirs.binary_cross_entropy_with_logits, chances),
    ]:
        value = expected(torch.tensor(scores), torch.tensor(targets)).item()
        assert ours(nl.tensor(scores), targets).item() == pytest.approx(value, rel=1e-7)


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.2}, {"ignore_index": 2}])
def test_two_derivatives_of_cross_entropy_with_labels_match_pytorch(options, torch, random):
    scores, labels = random.standard_normal((6, 4)) * 3, np.arange(6) % 4
    ours, theirs = nl.tensor(scores), torch.tensor(scores, requires_grad=True)
    first = nl.grad(nl.CrossEntropy(**options)(ours, labels), ours)
    loss = torch.nn.functional.cross_entropy(theirs, torch.tensor(labels), **options)
    (expected,) = torch.autograd.grad(loss, theirs, create_graph=True)
    np.testing.assert_allclose(first, expected.detach(), atol=1e-7)
    (expected,) = torch.autograd.grad(expected.square().sum(), theirs)
    np.testing.assert_allclose(nl.grad(nl.square(first).sum(), ours), expected, atol=1e-7)


def test_a_column_of_predictions_is_aligned_and_nothing_else_is_broadcast():
    assert nl.mse([[1.0], [2.0]], [1, 4]).item() == nl.mse([1.0, 2.0], [[1], [4]]).item() == 2
    for shape in [(3,), (3, 1), (2,), (1, 2), ()]:
        with pytest.raises(nl.InputError, match="do not match"):
            nl.mse(np.zeros((3, 2)), np.zeros(shape))


def test_probabilities_are_not_normalized_twice():
    scores = nl.tensor([[200.0, 0.0], [0.0, 1.0]])
    expected = (200 + np.log1p(np.exp(-1))) / 2
    for activation in nl.softmax, nl.sigmoid, nl.log_softmax, lambda x: nl.softmax(x)[None][0]:
        assert nl.cross_entropy(activation(scores), [1, 1]).item() == pytest.approx(expected)
    expected = (200 + np.log(2)) / 2
    assert nl.binary_cross_entropy(nl.sigmoid(scores)[:, 0], [0, 0]).item() == pytest.approx(
        expected
    )


def test_probabilities_from_elsewhere():
    assert nl.CrossEntropy(from_logits=False)([[0.25, 0.75]], [0]).item() == pytest.approx(
        np.log(4)
    )
    assert nl.BinaryCrossEntropy(False)([0.25], [1]).item() == pytest.approx(np.log(4))


def test_a_class_ruled_out_by_minus_infinity_is_harmless():
    scores = nl.tensor([[0.0, 0.0, -np.inf]])
    loss = nl.cross_entropy(scores, [0])
    assert loss.item() == pytest.approx(np.log(2))
    assert nl.grad(loss, scores).tolist() == [[-0.5, 0.5, 0]]


def test_weights_multiply_rows():
    assert nl.mae([[1.0, 3.0], [5.0, 5.0]], np.zeros((2, 2)), [3, 0]).item() == 3


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([[0, 0]], [2], "Label 2 is out of range for 2 classes"),
        ([[0, 0]], [0.5], "whole numbers"),
        ([[0]], [0], "binary_cross_entropy"),
    ],
)
def test_cross_entropy_errors(scores, labels, message):
    with pytest.raises(nl.InputError, match=message):
        nl.cross_entropy(scores, labels)


@pytest.mark.parametrize(
    "function",
    [lambda p, y: abs(p - y), lambda p, y: abs(p[:, 0] - y).mean(), lambda p, y: abs(p - y)[:, 0]],
)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_loss_of_ones_own_never_pairs_a_row_with_anothers_target(function, shape):
    model = nl.Sequential([nl.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", function)
    x = np.arange(8.0)[:, None]
    assert model.evaluate(x, (x + 1).reshape(shape))["loss"] == 1
