import gc
import weakref
from functools import partial

import numpy as np
import pytest

import netling as nl
from netling.backends.cpu import program
from netling.sweeps import Between, SweepInterrupted

sweep = partial(nl.sweep, epochs=5, workers=1, verbose=0)


def by_hand(build, x, y, held, seed=0, epochs=5, batch_size=32, **settings):
    with nl.random.seeded(seed):
        model = build(**settings)
    model.fit(x, y, epochs=epochs, batch_size=batch_size, verbose=0)
    return model, np.mean((model.predict(held[0])[:, 0] - held[1]) ** 2)


def test_each_row_is_what_a_loop_by_hand_gives(build, rows):
    x, y = rows
    held, grid = (x[128:], y[128:]), {"epochs": [6, 2], "rate": [0.01, 0.1], "batch_size": [32, 64]}
    result = sweep(build, x[:128], y[:128], grid, validation_data=held, repeats=3, seed=7)
    assert result.table["epochs"] == [6] * 4 + [2] * 4
    for row in result.table:
        settings = {name: row[name] for name in grid}
        losses = [by_hand(build, x[:128], y[:128], held, s, **settings)[1] for s in (7, 8, 9)]
        assert row["val_loss"] == pytest.approx(np.mean(losses), rel=1e-5)
        assert row["val_loss_std"] == pytest.approx(np.std(losses, ddof=1), rel=1e-3)
    assert result.best_score == min(result.table["val_loss"])
    model, _ = by_hand(build, x[:128], y[:128], held, 7, **result.best_settings)
    np.testing.assert_array_equal(result.best.predict(x), model.predict(x))


def test_epochs_share_a_run_unless_build_takes_them(build, rows):
    built = []
    result = sweep(lambda: built.append(0) or build(), *rows, {"epochs": [1, 2, 3]})
    assert len(built) == 1
    apart = sweep(lambda epochs: built.append(epochs) or build(), *rows, {"epochs": [1, 2, 3]})
    assert built == [0, 1, 2, 3]
    assert apart.table == result.table


def test_a_short_run_can_win_although_its_long_one_diverges(build, rows):
    result = sweep(build, *rows, {"epochs": [1, 100], "rate": [1.5]})
    assert result.table["status"] == ["ok", "diverged"]
    assert result.best.history.history["val_loss"] == [result.best_score]


def test_all_trials_get_one_stratified_split(monkeypatch):
    x, y, seen, fit = np.arange(100.0), np.arange(100) >= 80, [], nl.Model.fit

    def spy(model, x, y, **options):
        seen.append((set(x[:, 0]), set(options["validation_data"][0][:, 0])))
        return fit(model, x, y, **options)

    def build(rate):
        model = nl.Sequential([nl.Dense(2)])
        model.compile(nl.SGD(rate), "cross_entropy")
        return model

    monkeypatch.setattr(nl.Model, "fit", spy)
    sweep(build, x, y, {"rate": [1e-4, 1e-3]}, repeats=2)
    training, held = seen[0]
    assert seen == [(training, held)] * 4
    assert (training | held, len(held), sum(row >= 80 for row in held)) == (set(x), 20, 4)


def test_rates_and_seeds_share_compiled_code(build, rows, monkeypatch):
    sweep(build, *rows, {"rate": [0.01]})
    monkeypatch.setattr(program, "Program", None)
    result = sweep(build, *rows, {"rate": [0.02, 0.03], "epochs": [3, 9]}, repeats=2)
    assert result.table["status"] == ["ok"] * 4


def test_failures_are_recorded_and_never_win(build, rows):
    def fragile(rate):
        return {0.1: None}[rate] if rate in (0.1, 0.2) else build(rate=rate)

    result = sweep(fragile, *rows, {"rate": [0.1, 0.2, 1e9, 0.001]})
    assert result.table["status"] == ["failed", "failed", "diverged", "ok"]
    assert result.table["error"][:2] == [
        "build must return a compiled model, but returned None.",
        "KeyError: 0.2",
    ]
    assert result.table["val_loss"][:3] == [None] * 3
    assert result.best_settings == {"rate": 0.001}
    with pytest.raises(nl.InputError, match=r"(?s)no best one.*KeyError"):
        _ = sweep(fragile, *rows, {"rate": [0.2]}).best


def test_settings_that_fail_with_one_seed_do_not_win(build, rows):
    calls = iter(range(-1, 9))

    def flaky(rate):
        return build(rate=rate + 0 / next(calls))

    result = sweep(flaky, *rows, {"rate": [0.1, 0.001]}, repeats=2)
    assert result.table["status"] == ["failed", "ok"]
    assert result.best_settings == {"rate": 0.001}


def test_a_metric_can_choose_and_callbacks_are_honoured(build, rows):
    def scored(rate):
        model = build()
        model.compile(nl.SGD(rate), "mse", ["r2"])
        return model

    x, y = rows
    held = x[128:], -y[128:]  # the more it learns, the worse
    options = {"validation_data": held, "monitor": "r2", "callbacks": [nl.EarlyStopping()]}
    result = sweep(scored, x[:128], y[:128], {"rate": [0.1, 0.01]}, **options)
    assert result.best_score == max(result.table["val_r2"]) > min(result.table["val_r2"])
    assert result.best_score == pytest.approx(max(result.best.history.history["val_r2"]))
    assert result.best_score > result.best.history.history["val_r2"][-1]


def test_the_global_random_stream_is_neither_used_nor_moved(build, rows):
    def noisy(rate):
        model = build(rate=rate)
        model.weights[0].assign(nl.random.normal(model.weights[0].shape))
        return model

    def draws():
        return [build().get_weights()[0].tolist(), nl.random.uniform(3).numpy().tolist()]

    nl.seed(5)
    expected, first = draws(), sweep(noisy, *rows, {"rate": [0.1]})
    nl.seed(5)
    assert sweep(noisy, *rows, {"rate": [0.1]}).table == first.table
    assert draws() == expected


def test_build_may_set_the_seed_itself(build, rows):
    expected = nl.random.uniform(3).numpy().tolist()
    nl.seed(0)
    table = sweep(lambda seed: nl.seed(seed) or build(), *rows, {"seed": [1, 2, 1]}).table
    assert table[0]["val_loss"] == table[2]["val_loss"] != table[1]["val_loss"]
    assert nl.random.uniform(3).numpy().tolist() == expected


def test_no_trial_learns_from_another(build, rows):
    def with_optimizer(optimizer, unused=0):
        model = build()
        model.compile(optimizer, "mse")
        return model

    optimizer = nl.Adam(0.01)
    table = sweep(with_optimizer, *rows, {"optimizer": [optimizer], "unused": [0, 1]}).table
    assert table[0]["val_loss"] == table[1]["val_loss"]
    assert int(optimizer.iterations) == 0
    with pytest.raises(nl.InputError, match="same Adam for two trials"):
        sweep(lambda unused: with_optimizer(optimizer), *rows, {"unused": [0, 1]})


def test_the_best_model_matches_a_frame_s_columns_by_name(build, rows):
    frame = pytest.importorskip("pandas").DataFrame(rows[0], columns=["가", "b", "c"])
    best = sweep(build, frame, rows[1], {"rate": np.array([0.1])}).best
    np.testing.assert_array_equal(best.predict(frame[["c", "가", "b"]]), best.predict(rows[0]))


def test_only_models_that_can_still_win_are_kept(build, rows):
    made, alive = [], []

    def counting(rate):
        if len(made) % 20 == 19:
            gc.collect()
            alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(model := build(rate=rate)))
        return model

    sweep(counting, *rows, {"rate": np.linspace(0.001, 0.1, 30)}, repeats=2)
    assert max(alive) <= 2


def test_ctrl_c_keeps_the_finished_rows(build, rows):
    def interrupted(rate):
        if rate == 0.3:
            raise KeyboardInterrupt
        return build(rate=rate)

    with pytest.raises(SweepInterrupted) as stop:
        sweep(interrupted, *rows, {"rate": [0.1, 0.2, 0.3, 0.4]})
    whole = sweep(build, *rows, {"rate": [0.1, 0.2]})
    assert stop.value.result.table == whole.table
    assert stop.value.result.best.predict(rows[0]).tolist() == whole.best.predict(rows[0]).tolist()


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"widht": [1]}, {}, "Did you mean 'width'"),
        ({"Width": [1]}, {}, "spells it 'width'"),
        ({"rate": [1]}, {}, "missing a required argument: 'width'"),
        ({"width": 4}, {}, "list of values for width"),
        ({"width": "48"}, {}, "list of values for width"),
        ({"width": []}, {}, "has none"),
        ({}, {}, "one or more names"),
        ({"width": range(10**12)}, {}, "1 to 100,000 values"),
        ({"width": range(1000), "rate": range(1000)}, {}, "1,000,000 trials.*100,000"),
        ({"width": [1]}, {"repeats": 10**9}, "the limit is 100,000"),
        ({"width": [1], "epochs": [5, 0]}, {}, "epochs must be"),
        ({"width": Between(1, 9)}, {}, "number of trials"),
        ({"width": [1], "loss": ["mse", "mae"]}, {}, "cannot be compared"),
        ({"width": [1], "status": [1]}, {}, "column of its own"),
        ({"width": [1]}, {"repeat": 2}, "Did you mean 'repeats'"),
        ({"width": [1]}, {"validation_split": 0}, "0 to validate on"),
        ({"width": [1]}, {"validation_data": ([[1, 2]], [1])}, r"shape \(2,\)"),
        ({"width": [1]}, {"validation_data": ([[1, 2, np.nan]], [1])}, "In validation_data"),
    ],
)
def test_mistakes_are_refused_before_any_trial(rows, grid, options, message):
    def build(width, rate=0, loss=0):
        pytest.fail("a trial began")

    with pytest.raises(nl.InputError, match=message):
        sweep(build, *rows, grid, **options)


def test_a_mistyped_monitor_ends_the_sweep_after_one_trial(build, rows):
    built = []
    with pytest.raises(nl.InputError, match="Did you mean 'val_mae'"):
        sweep(lambda a: built.append(a) or build(), *rows, {"a": [1, 2]}, monitor="val_mea")
    assert built == [1]
