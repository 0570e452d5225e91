import numpy as np
import pytest

from netling.models import linear_probe as probing


def outputs(probe, x):
    return (x - probe.mean) / np.sqrt(probe.variance) @ probe.kernel + probe.bias


def test_the_left_out_outputs_are_those_of_training_without_the_row(random):
    x, y = random.normal(size=(12, 30)), random.normal(size=(12, 2))
    for solution in probing._solutions([x @ x.T, x @ x.T], y):
        rest = np.c_[x[1:], np.ones(11)]
        weights = np.linalg.solve(rest.T @ rest + solution.penalty * np.eye(31), rest.T @ y[1:])
        np.testing.assert_allclose(solution.left_out[0], np.r_[x[0], 1] @ weights, atol=1e-6)


def test_noise_gets_a_larger_penalty_and_a_useless_group_less_weight(random):
    x, truth = random.normal(size=(600, 140)), random.normal(size=(40, 1))
    x[:, :100] *= 1000
    clean = x[:, 100:] @ truth + 50
    exact, noisy = (
        probing.linear_probe(
            x[:100], (clean + random.normal(0, noise, clean.shape))[:100], 100, None
        )
        for noise in (0, 8)
    )
    assert noisy.penalty > 30 * exact.penalty
    assert np.std(outputs(exact, x[100:]) - clean[100:]) < 0.05 * clean.std()


def test_the_probabilities_are_as_sure_as_they_are_right(random):
    y = np.arange(4000) % 4
    x = random.normal(size=(4000, 300)) + 0.15 * random.normal(size=(4, 300))[y]
    logits = outputs(probing.linear_probe(x[:200], y[:200], 100, 4), x[200:])
    sureness = np.exp(logits.max(1) - np.logaddexp.reduce(logits, 1)).mean()
    assert sureness == pytest.approx((logits.argmax(1) == y[200:]).mean(), abs=0.05)
