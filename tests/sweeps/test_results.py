import csv

import pytest

import netling as nl

NAMES = ["=1+1", "$\\nonsense$ \x1b", nl.relu]


@pytest.fixture
def result(build, rows):
    grid = {"kind": NAMES, "rate": [0.1, 1e9, 0.01]}
    options = {"epochs": 3, "repeats": 2, "workers": 1, "verbose": 0}
    return nl.sweep(lambda kind, rate: build(rate=rate), *rows, grid, **options)


def test_the_table_prints_and_converts(result, tmp_path):
    table, lines = result.table, str(result).splitlines()
    assert lines[0].split() == ["kind", "rate", "val_loss", "val_mae", "train_loss"]
    assert lines[1].split()[:5] == ["*", "=1+1", "0.1", f"{result.best_score:#.4g}", "±"]
    assert "diverged in epoch" in lines[2]
    assert lines[-1] == "Within its spread over seeds, and so perhaps as good: 2 more."
    assert "\x1b" not in str(result)
    assert table.to_polars()["val_loss"].to_list() == table["val_loss"]
    table.to_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert [row["kind"] for row in written[::3]] == ["'=1+1", NAMES[1], "relu"]
    assert [float(written[0]["val_loss"]), written[1]["val_loss"]] == [result.best_score, ""]
    pandas = pytest.importorskip("pandas")
    for frame in table.to_pandas(), pandas.DataFrame(table):
        assert list(frame.columns) == table.columns
        assert frame["val_loss"].min() == result.best_score


def test_the_plot_has_a_curve_for_each_other_setting(result, tmp_path):
    (axes,) = result.plot(tmp_path / "sweep.png").axes
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert (axes.get_xlabel(), axes.get_xscale(), len(axes.containers)) == ("rate", "log", 3)
    scores = [result.table[2]["val_loss"], result.table[0]["val_loss"]]
    assert list(axes.containers[0].lines[0].get_ydata()[:2]) == scores


def test_a_long_table_shows_its_best_rows_and_a_panel_for_each_setting(build, rows, tmp_path):
    grid = {"kind": [*"abcdefg", NAMES[1]], "epochs": range(1, 9)}
    result = nl.sweep(lambda kind: build(), *rows, grid, workers=1, verbose=0)
    lines = str(result.table).splitlines()
    assert lines[1].split()[:3] == ["*", "a", "8"]
    assert lines[21:] == ["The best 20 of 64 rows; 0 failed or diverged."]
    assert [axes.get_xlabel() for axes in result.plot(tmp_path / "a.png").axes] == list(grid)
