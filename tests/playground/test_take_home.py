"""The Python and the model file that the page gives."""

import base64
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netling as nl
from netling.playground.sources import LayerCall, quote


def assert_reproduced(page):
    exec(code := page.ask("python")["python"], script := {})
    for module in re.findall(r"^(?:from|import) (\S+)", code, re.MULTILINE):
        assert module in ("numpy", "netling") or module.startswith("netling.playground.")
    experiment = page.tab.experiment
    for mine, theirs in zip(script["model"].weights, experiment.model.weights, strict=True):
        assert np.array_equal(mine.numpy(), theirs.numpy())
    assert script["run"].history["val_loss"][-1] == experiment.run.history["val_loss"][-1]


def download(page, path):
    path.write_bytes(base64.b64decode(page.ask("model")["model"]))
    return path


@pytest.mark.parametrize(
    "query",
    [
        "data=blobs&hidden=3&noise=0.15&seed=4&test_share=0.5&optimizer=Ranger&l2=0.01",
        "data=hills&hidden=&features=x2,product,sin_x1&optimizer=Momentum&l1=0.003",
        "data=penguins&hidden=2&target=body_mass_g&ignore=year&dropout=0.2&optimizer=AdamW",
    ],
)
def test_the_python_repeats_the_run_to_the_last_bit(open_page, query):
    page = open_page(query)
    page.train(7)
    page.change(learning_rate=0.03)
    page.train(4)
    page.change(batch_size=50)
    page.train(2)
    assert_reproduced(page)


def test_names_stay_text_in_the_python(open_page, korean_table, tmp_path, monkeypatch):
    name, column = "it's {0}\n.csv", "');raise SystemExit#\\"
    content = korean_table.replace("거래일".encode("cp949"), column.encode())
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(content)
    page = open_page()
    page.upload(name, content, "hidden=")
    assert "error" not in page.change(ignore=[column, "<script>"])
    page.train(3)
    assert_reproduced(page)


@given(st.text(), st.lists(st.text("'\"\\\n a")))
def test_any_text_is_quoted_as_itself(one, several):
    assert eval(quote(LayerCall(dict, one=one, several=several))) == {
        "one": one,
        "several": several,
    }


def test_the_model_takes_plain_points_in_a_new_process(open_page, tmp_path):
    page = open_page("data=xor&features=product&hidden=&l1=0.001&learning_rate=0.1")
    page.train(20)
    code = "import netling as nl, sys; print(*nl.load(sys.argv[1]).predict([[1, 1], [1, -1]]).flat)"
    command = [sys.executable, "-c", code, download(page, tmp_path / "xor.netling")]
    alike, unlike = map(float, subprocess.check_output(command).split())
    assert unlike < 0.1 < 0.9 < alike


def test_the_model_of_a_table_takes_tables_and_answers_in_their_terms(open_page, tmp_path):
    page = open_page("data=penguins&hidden=2&target=body_mass_g&learning_rate=0.01")
    shown = page.train(30)["latest"]["val_r2"]
    path, source = download(page, tmp_path / "mass.netling"), page.tab.experiment.source
    truth = np.genfromtxt(nl.datasets.BUNDLED / "penguins.csv", delimiter=",", names=True)
    known = np.isfinite(truth["body_mass_g"])
    grams = truth["body_mass_g"][known][source.data.test_rows.positions]
    errors = nl.load(path).predict("penguins")[known][source.data.test_rows.positions] - grams
    assert 1 - np.mean(errors**2) / grams.var() == pytest.approx(shown, abs=1e-4)
    assert shown > 0.7
    assert "flatters" in nl.load(path).evaluate("penguins").notes[-1]
