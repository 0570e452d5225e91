import math
import sys

import numpy as np
import pytest

import netling as nl
from netling.sweeps import Between
from netling.sweeps.search import Search
from netling.sweeps.space import Space

pytest.importorskip("optuna")


def searched(grid, count, cost, seed=0):
    tried = []
    rounds = Search(Space(grid), count, seed).rounds(lambda number: cost(**tried[number]))
    for combinations in rounds:
        tried.extend(combinations)
    return tried


def test_later_proposals_close_in_on_the_best_and_avoid_failures():
    def cost(rate, kind):
        return math.inf if kind == "broken" else abs(math.log10(rate) + 4)

    grid = {"rate": Between(1e-6, 1.0), "kind": ["broken", "fine"]}
    late = [cost(**each) for seed in range(5) for each in searched(grid, 48, cost, seed)[24:]]
    # Drawn blindly, 0.50 ± 0.05 would fail, and 0.08 ± 0.03 come this close.
    assert np.mean(np.isinf(late)) < 0.35
    assert np.mean(np.less(late, 0.5)) > 0.17


def test_no_combination_is_tried_twice():
    tried = searched({"a": [3, 1, 2], "b": Between(1, 4)}, 11, lambda a, b: a + b)
    assert len({(each["a"], each["b"]) for each in tried}) == len(tried) == 11


def test_a_search_repeats_and_resumes(build, rows, tmp_path, visits):
    def noting(rate):
        visits.note(rate)
        return build(rate=rate)

    def search(**options):
        grid = {"rate": Between(1e-4, 100.0), "epochs": [2, 4]}
        return nl.sweep(noting, *rows, grid, trials=14, workers=1, verbose=0, **options)

    first = search(out=tmp_path)
    assert len(first.table) == len(visits.read()) == 14
    journal = tmp_path / "trials.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:11]))
    assert search(out=tmp_path).table == first.table
    assert len(visits.read()) - 14 in (4, 5)  # the best may have to be trained again
    assert search(seed=1).table["rate"] != first.table["rate"]


def test_the_missing_extra_is_named(build, rows, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(nl.InputError, match=r"\.\[search\]"):
        nl.sweep(build, *rows, {"rate": [0.1, 0.2]}, trials=1)
