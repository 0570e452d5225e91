"""What is said of a run without findings, of one under way, and when the time is up."""

import time

import numpy as np
import pytest

import netling as nl
from netling.diagnosis.probes import Probes

QUIET = {"validation_split": 0.2, "verbose": 0}


def test_the_verdict_says_what_was_checked_and_needs_held_out_rows(network, waves):
    validated, alone = (
        network().fit(*waves, epochs=40, validation_split=share, verbose=0) for share in (0.2, 0)
    )
    assert "clearly beats the baseline" in repr(validated.diagnose(seconds=60))
    assert "the scale of the inputs" in validated.report().html()
    assert "is unknown" in repr(alone.diagnose(seconds=60))
    assert "data shift" not in repr(alone.diagnose())
    assert (validated.report().tone, alone.report().tone) == ("good", "warning")


def test_a_suspect_whose_removal_does_not_help_is_not_named(random):
    x = random.normal(size=(600, 3))
    y = x @ [0.5, -0.5, 0.5] + random.normal(0, 0.3, 600)
    model = nl.Sequential([nl.Dense(4), nl.Dense(1)])  # no activation, and the data needs none
    model.compile(nl.Adam(0.003), "mse")
    run = model.fit(x, y, epochs=60, **QUIET)
    assert "No test could confirm" in run.diagnose(probes=False)[0].evidence
    assert not run.diagnose(seconds=60)


def test_a_run_under_way_is_not_blamed_for_being_unfinished(network, waves):
    run = network().fit(*waves, epochs=2, **QUIET)
    assert run.diagnose(seconds=60)[0].code == "undertrained"
    assert repr(run.diagnose(goes_on=True)).startswith("No fault found so far.")


def test_a_run_is_judged_since_its_last_change_of_settings(random):
    x = random.normal(size=(400, 2))
    model = nl.Sequential([nl.Dense(8, "tanh"), nl.Dense(1)])
    model.compile(nl.Adam(3.0), "mse")
    wild = model.fit(x, x.sum(1), epochs=30, **QUIET)
    assert wild.diagnose(seconds=60)[0].code == "unstable"
    model.optimizer.learning_rate = 0.003
    both = wild.followed_by(model.fit(x, x.sum(1), epochs=30, **QUIET))
    assert "unstable" not in [each.code for each in both.diagnose(seconds=60)]


@pytest.mark.parametrize(("fit_seconds", "limit"), [(0.01, 1), (20, 20)])
def test_probes_stop_within_the_fits_time_or_a_second(planted, monkeypatch, fit_seconds, limit):
    run = planted.FAULTS["underfitting"][0].train(seed=500)[1]
    run.seconds, fits, fit = fit_seconds, [], Probes._fit
    with monkeypatch.context() as patch:  # a clock by which each fit takes a tenth of the limit
        patch.setattr(Probes, "_fit", lambda *given: fit(*given) or fits.append(limit / 10))
        patch.setattr(time, "thread_time", lambda: sum(fits))
        findings = run.diagnose()
    assert limit / 2 < sum(fits) <= limit
    assert "diagnose(seconds=30)" in repr(findings)
    assert not run.diagnose(seconds=60).is_cut_short


def test_a_large_embedding_is_not_trained_again(random, monkeypatch):
    ids = random.integers(100_000, size=(2000, 1))
    model = nl.Sequential([nl.Embedding(100_000, 32), nl.Flatten(), nl.Dense(1)])
    model.compile(nl.Adagrad(0.001), "mse")
    run, sizes, fit = model.fit(ids, ids[:, 0] / 5e4, **QUIET), [], Probes._fit
    monkeypatch.setattr(Probes, "_fit", lambda *a: sizes.append(a[1].count_params()) or fit(*a))
    assert run.diagnose(seconds=60)
    assert max(sizes, default=0) < 100_000


@pytest.fixture
def claims(random):
    """One in twenty is a fraud, which `risk` makes likelier but never likely."""
    risk, other = random.normal(size=(2, 3000))
    is_fraud = random.random(3000) < np.where(risk > 0.7, 0.17, 0.012)
    return {"risk": risk, "other": other, "fraud": np.where(is_fraud, "yes", "no")}


def test_a_model_that_finds_no_fraud_gets_a_finding_and_a_repair(claims):
    result = nl.train(claims, "fraud", metric="accuracy", hidden=[8], epochs=10)
    assert result.scores.details["yes"]["recall"] == 0
    assert [each.code for each in result.findings] == ["rare_class_missed"]
    assert result.report().tone == "bad"
    assert "metric='f1'" in str(result).splitlines()[-1]
    assert result.repair().scores.details["yes"]["recall"] > 0.3


def test_a_leaking_column_gets_a_finding_and_a_repair(random):
    size, noise, other = random.normal(size=(3, 400))
    table = {"size": size, "other": other, "tax": (size + noise) / 50, "price": size + noise}
    result = nl.train(table, "price", ignore="other", hidden=[8], epochs=100)
    assert [each.code for each in result.findings] == ["leakage"]
    repaired = result.repair()
    assert repaired.options["ignore"] == ["other", "tax"]
    assert repaired.scores.score == pytest.approx(1, abs=0.2)  # the deviation of the noise
    assert repaired.trials.best.loss > 5 * repaired.trials.before.scores["loss"]
    assert repr(repaired.findings).endswith("and columns that give the target away.")


def test_a_forecast_that_does_not_beat_the_naive_one_says_so(random):
    days = np.datetime64("2024-01-01") + np.arange(200).astype("timedelta64[D]")
    prices = np.r_[np.linspace(0, 50, 150), np.full(50, 50)] + random.normal(0, 0.1, 200).cumsum()
    result = nl.train({"day": days, "price": prices}, "price", horizon=5, epochs=2)
    assert result.scores.score > 0.98 * result.scores.baseline
    assert result.findings[0].code == "no_better_than_baseline"
    assert result.report().tone == "bad"
