import html
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netling as nl
from netling.plotting import _hangul_font
from netling.report import Page, Series, line_chart
from netling.report.blocks import Matrix

MARKUP = "<script>alert('$x$')</script>"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def named(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_a_report_of_images(tmp_path):
    digits = nl.datasets.load("digits")
    x, y = digits.x / 16, digits.y
    model = nl.Sequential([nl.Flatten(), nl.Dense(10, "softmax")])
    model.compile(nl.Adam(0.02), "cross_entropy", ["accuracy"])
    run = model.fit(x[:1400], y[:1400], epochs=9, validation_data=(x[1400:], y[1400:]), verbose=0)
    run.report(tmp_path / "new" / "report.html")
    html = (tmp_path / "new" / "report.html").read_text("utf-8")
    page = Parsed(html)
    assert f"best epoch: {np.argmin(run.history['val_loss']) + 1}" in page.texts
    chances = model.predict(x[1400:])
    wrong = chances.argmax(1) != y[1400:]
    assert f"It made {wrong.sum()} mistakes." in html
    assert f"row {(chances.max(1) * wrong).argmax()}" in page.named("img")[0]["alt"]
    assert [each["src"][:14] for each in page.named("img")] == ["data:image/png"] * 12
    assert not re.search(r"href=|url\(|https?:|<script|<link", html)


def test_names_stay_text_and_the_settings_repeat_the_run(network, waves):
    x, y = pd.DataFrame(waves[0], columns=["나이", MARKUP, "c", "unused"]), waves[1]
    model = network(metrics="r2")
    stopping = nl.EarlyStopping(patience=5)
    run = model.fit(x, y, epochs=30, validation_split=0.2, callbacks=[stopping], verbose=0)
    page = Parsed(run.report().html())
    assert [text for text in page.texts if text in x][-1] == "unused"
    assert {MARKUP, "나이", "Predicted against actual"} < set(page.texts)
    assert not page.named("script")
    nl.seed(0)
    exec(
        next(text for text in page.texts if "model.fit(" in text),
        names := {"nl": nl, "x": x, "y": y},
    )
    assert names["run"].history == run.history


def test_a_notebook_gets_no_style_that_reaches_outside():
    html = Page("a", "b").section("c", "d")._repr_html_()
    assert not {"html", "body"} & {tag for tag, _ in Parsed(html).tags}
    rules = re.search(r"<style>(.*)</style>", html, re.S)[1].strip().splitlines()
    assert all(rule.startswith(".netling-report") and rule.count("{") == 1 for rule in rules)


def test_runs_that_failed_or_lost_their_data(network, waves, tmp_path):
    with pytest.raises(nl.Diverged) as caught:
        network(nl.SGD(100.0)).fit(*waves, epochs=5, verbose=0)
    for run in pickle.loads(pickle.dumps(caught.value.run)), caught.value.run:
        assert "Training diverged." in Parsed(run.report().html()).texts
    assert network().fit(*waves, epochs=0).report().verdict == "Nothing was trained."
    with pytest.raises(nl.InputError, match="Cannot write the report"):
        caught.value.run.report(tmp_path)


@settings(max_examples=60)
@given(st.lists(st.floats(width=32), max_size=40), st.booleans())
def test_any_curve_stays_inside_its_chart(values, log):
    chart = line_chart("loss", [Series("training", values)], log=log)
    points = [tuple(map(float, each.split(","))) for each in chart.lines[0].points.split()]
    assert len(points) == np.isfinite(values).sum()
    assert all(chart.left <= x <= chart.right and chart.top <= y <= chart.bottom for x, y in points)


@pytest.mark.skipif(not _hangul_font(), reason="no font with Hangul is installed")
def test_hangul_in_a_plot(tmp_path):
    """Matplotlib warns of a missing glyph, and a warning fails the test."""
    run = nl.Run()
    run.append({"loss": 1.0, "정확도 $x": 0.5})
    assert run.plot(tmp_path / "curve.png").axes[1].get_title() == "정확도 $x"


@pytest.mark.parametrize(
    ("labels", "is_upright"),
    [(["cat", "dog", "fox"], False), (["Iris-setosa", "Iris-versicolor", "Iris-virginica"], True)],
)
def test_long_class_names_stand_upright_so_that_no_column_is_cut_off(labels, is_upright):
    page = Page("", "").section("", Matrix(labels, np.eye(3, dtype=int).tolist(), ""))
    assert ('class="nl-matrix nl-many"' in page.html()) == is_upright


def test_the_code_keeps_every_setting_of_early_stopping(random):
    model = nl.Sequential([nl.Dense(1)])
    model.compile("adam", "mse")
    stopping = nl.EarlyStopping("loss", mode="max")
    run = model.fit(random.random((20, 2)), random.random(20), callbacks=[stopping], verbose=0)
    assert 'mode="max"' in html.unescape(run.report()._repr_html_())
