import datetime
import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netling.data.tables.columns import Column, infer_column
from netling.data.tables.names import label_key
from netling.data.tables.reading import read_table
from netling.errors import InputError
from netling.options import ReadOptions
from netling.serialization.records import from_json


def table_of(cells, **options):
    return read_table({"x": cells}, ReadOptions(**options))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", " 12 ", "1e3"], [1234.5, 12, 1000]),
        (["1.234,5", "1.200", "1\xa0000"], [1234.5, 1200, 1000]),
        (["  290,000", "83,000"], [290000, 83000]),
        (["1,200원", "₩300", "-", "없음", "결측"], [1200, 300, np.nan, np.nan, np.nan]),
        (["($5)", "-$6", "7-", "\u22128", "\uff19"], [-5, -6, -7, -8, 9]),
        (["12%", "50 %", "#DIV/0!"], [0.12, 0.5, np.nan]),
    ],
)
def test_numbers(cells, values):
    column = infer_column(table_of(cells), "x")
    assert column.role == "number"
    np.testing.assert_equal(column.numbers(table_of(cells)), values)
    assert from_json(Column, json.loads(json.dumps(asdict(column))), "column") == column


@settings(max_examples=25)
@given(st.lists(st.integers(-(10**10), 10**10), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_any_number_style_gives_the_same_values(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    values = infer_column(table_of([1.5, 2.5]), "x").numbers(table_of(cells))
    assert values.tolist() == [cent / 100 for cent in cents]


def test_ambiguous_numbers(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x;y\n1.200;a\n3.400;b\n")
    with pytest.raises(
        InputError, match=r"Line 2, column 'x': '1\.200'.*decimal='\.' or decimal=','"
    ):
        infer_column(read_table(path), "x")
    told = read_table(path, ReadOptions(decimal=","))
    assert infer_column(told, "x").numbers(told).tolist() == [1200, 3400]
    trained = infer_column(table_of(["1.000,5", "2"]), "x")
    assert trained.numbers(read_table(path)).tolist() == [1200, 3400]


@pytest.mark.parametrize("odd", ["about 5", "inf", "5만원", "1,2,3"])
def test_a_few_odd_cells_are_errors(odd):
    with pytest.raises(InputError, match=f"Row 21, column 'x': '{odd}'"):
        infer_column(table_of([*map(str, range(20)), odd]), "x")


@pytest.mark.parametrize(("trained", "given"), [("5 kg", "5 lb"), ("5%", "5"), ("5", "5만원")])
def test_another_unit_is_an_error(trained, given):
    with pytest.raises(InputError, match="training"):
        infer_column(table_of([trained]), "x", role="number").numbers(table_of([given]))


@settings(max_examples=30)
@given(
    st.datetimes(datetime.datetime(1950, 1, 1), datetime.datetime(2049, 1, 1)),
    st.sampled_from(
        [
            *("{0.year}년 {0.month}월 {0.day}일 (금)", "{0.year}. {0.month}. {0.day}."),
            *("{:%Y%m%d}", "{:%d %b %Y}", "{:%B %d, %Y}", "{:%d-%b-%y}", "{:%d.%m.%Y}"),
        ]
    ),
    st.sampled_from([" {:%H:%M:%S}", " {:%I:%M:%S %p}"]),
)
def test_any_date_spelling_gives_the_same_values(moment, day, time):
    column = infer_column(table_of(["25/12/2023", "01/02/2024"]), "x")
    dates = column.dates(table_of([day.format(moment) + time.format(moment), "NA"]))
    assert dates.tolist() == [moment.replace(microsecond=0), None]


def test_date_order():
    doubtful = ["01/02/2024", "03/02/2024"]
    with pytest.raises(InputError, match="day_first=True or day_first=False"):
        infer_column(table_of(doubtful), "x")
    column = infer_column(table_of(doubtful, day_first=True), "x")
    for cell, date in [
        ("01/02/2024", "2024-02-01"),
        ("12/25/2024", "2024-12-25"),
        (45352, "2024-03-01"),
        ("2024. 3. 1. 오후 3:05", "2024-03-01T15:05"),
    ]:
        assert column.dates(table_of([cell]))[0] == np.datetime64(date)
    with pytest.raises(InputError, match="'2023-02-29' cannot be read as a date"):
        column.dates(table_of(["2023-02-29"]))


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("row", list(range(1, 31)), "identifier"),
        ("userId", [7 * n for n in range(30)], "identifier"),
        ("code", [f"A-{n}" for n in range(30)], "identifier"),
        ("price", [1000 + 7 * n for n in range(30)], "number"),
        ("year", list(range(1990, 2020)), "number"),
        ("zip", ["06236", "13529", "04524"] * 10, "category"),
        ("children", ["0", "1", "2", "0", "3+"] * 6, "category"),
        ("review", [f"this is remark {n}" for n in range(30)], "text"),
        ("계약", [20240301 + n for n in range(30)], "date"),
        ("거래일", [45000 + 3 * n for n in range(30)], "date"),
        ("same", [4] * 30, "constant"),
    ],
)
def test_roles(name, cells, role):
    assert infer_column(read_table({name: cells, "a": cells, "b": cells}), name).role == role


def test_labels_are_canonical():
    column = Column("x", "category", "")
    for cells in ([3, 4], [3.0, 4.0], np.float32([3, 4]), [" 3 ", "4.0"], ["3,0", 4]):
        assert column.labels(table_of(cells))[1] == ["3", "4"]
    codes, labels = column.labels(table_of(["new york", "New York", "New  York", "?", "없음"]))
    assert (codes.tolist(), labels) == ([0, 0, 0, -1, 1], ["New York", "없음"])
    assert column.labels(table_of(["NA", None]))[0].tolist() == [-1, -1]
    assert label_key(">50K.") == label_key(" >50k")
    assert label_key("007") == label_key("7.0") != label_key("70")
