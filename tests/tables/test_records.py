"""A few records take a shorter way than a table does, and must get the same answer."""

import datetime
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import netling as nl
from netling.tasks import table_predictor

ROWS = 400
NUMBERS = [
    *(3, -0.0, 2.5, 1.234, 1e-7, 1e22, 10**25, np.float32(0.1), np.int64(4), True, -999, 70.0),
    *("3", " 2.50\xa0", "007", "1.234", "1,234", "1,5", "1e3", "-", "n/a", "미상", "12%", "5만"),
    *("", None, np.nan, pd.NA, "inf", np.inf, "1_0", "\uff13", "+3", "3\n4", "x", "-999.0"),
]
LABELS = [
    *("red", " red ", "RED", "초록", "NA", "na", "EU", "none", "?", "", None, np.nan, "new"),
    *(1, 1.0, "1", "1.0", "01", 2.5, "2.50", True, "True", "yes", -999),
]
DATES = [
    *("2024-03-01", "2024-03-01 09:30", "2024-03-01 09:30:15", "2024-13-01", "2024-02-30"),
    *("2024-03-01T09:30", "01/03/2024", "2024년 3월 1일", "2099-01-01", "", None, pd.NaT, "-"),
    *(
        datetime.date(2024, 3, 1),
        datetime.datetime(2024, 3, 1, 9, 30, 0, 5),
        45352,
        "2024-03-01 24:00",
    ),
    *(pd.Timestamp("2024-03-01 09:30"), pd.Timestamp("2024-03-01 09:30", tz="Asia/Seoul")),
]
TEXTS = ["a good one", " bad\n", "N/A", "", None, 5, "-999", "\u1112\u1161\u11ab good", "1,5 good"]
CELLS = dict.fromkeys(["size", "gaps", "coded", "price"], NUMBERS)
CELLS |= dict.fromkeys(["colour", "region", "grade", "flag"], LABELS)
CELLS |= {"day": DATES, "review": TEXTS, "y": NUMBERS}


def training_table(random):
    size, is_good = random.uniform(0, 9, ROWS), random.random(ROWS) < 0.5
    words = np.array([f"{a}{b}{c}" for a in "bcdfg" for b in "aeiou" for c in "lmnrs"])
    days = pd.date_range("2024-01-01", periods=ROWS)
    return pd.DataFrame(
        {
            "size": size,
            "gaps": np.where(random.random(ROWS) < 0.2, np.nan, random.uniform(0, 2000, ROWS)),
            "coded": np.where(random.random(ROWS) < 0.1, -999, random.uniform(0, 9, ROWS)),
            "share": [f"{each}%" for each in random.integers(100, size=ROWS)],
            "price": [f"{each:,}원" for each in random.integers(9000, size=ROWS)],
            "colour": random.choice(["red", "초록", "none", None], ROWS),
            "region": random.choice(["NA", "EU", "AS", None], ROWS),
            "grade": random.choice(["1", "2.5", "A"], ROWS),
            "flag": is_good ^ (size > 4),
            "day": random.permutation(days.strftime("%d/%m/%Y")),
            "review": [
                " ".join([*random.choice(words, 8), "good" if each else "bad"]) for each in is_good
            ],
            "y": size + 9 * is_good,
        }
    )


def outcome(model, data, **options):
    """The prediction or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer = model.predict(data, **options).tolist()
        except nl.InputError as error:
            answer = str(error)
    return answer, [str(each.message) for each in caught]


@pytest.fixture
def tables_read(monkeypatch):
    found, read = [], table_predictor.read_like_training
    monkeypatch.setattr(
        table_predictor, "read_like_training", lambda *given: found.append(1) or read(*given)
    )
    return found


@pytest.fixture(scope="module")
def table():
    return training_table(np.random.default_rng(0))


@pytest.fixture(scope="module")
def model(table):
    return nl.train(table.drop(columns="share"), "y", epochs=2, verbose=0).model


USUAL = {"size": "1.234", "gaps": "", "coded": 3, "price": 1200, "colour": "red", "region": "NA"}
USUAL |= {"grade": 2.5, "flag": True, "day": "2024-05-06", "review": "bal good"}


@pytest.mark.parametrize("name", [*USUAL, "y"])
def test_any_cell_gives_what_it_does_in_a_table(name, model, tables_read):
    for cell in CELLS[name]:
        record = USUAL | {name: cell}
        as_table = outcome(model, {key: [value] for key, value in record.items()})
        assert outcome(model, record) == as_table, cell
    assert len(tables_read) < 2 * len(CELLS[name])


def test_several_records_give_what_they_do_in_a_table(model, tables_read, random):
    def is_plain(record):
        tables_read.clear()
        return outcome(model, record) and not tables_read

    plain = {name: [x for x in CELLS[name] if is_plain(USUAL | {name: x})] for name in USUAL}
    tables_read.clear()
    for count in 30 * [2, 3, 7, 16]:
        columns = {
            name: [cells[place] for place in random.integers(len(cells), size=count)]
            for name, cells in plain.items()
        }
        records = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        assert outcome(model, records) == outcome(model, columns), records
    assert 120 <= len(tables_read) < 140


@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("change", [{}, {"size": "500"}, {"size": ""}, {"colour": "new"}])
def test_several_records_get_the_warnings_of_a_table(form, change, model, tables_read):
    for records in [USUAL, USUAL | change], [USUAL | change] * 3, [USUAL] * 17:
        found, was_a_table = outcome(model, form(records)), bool(tables_read)
        assert found == outcome(model, {name: [x[name] for x in records] for name in USUAL})
        assert was_a_table == bool(found[1] or len(records) == 17)
        tables_read.clear()


def test_records_are_filled_down_as_training_was(table):
    model = nl.train(
        table[["colour", "size", "y"]], "y", epochs=1, verbose=0, fill_down=["colour"]
    ).model
    records = [{"colour": "red", "size": 3}, {"colour": "", "size": 3}]
    first, second = model.predict(records)
    assert first == second


def test_each_form_of_a_plain_record_is_read_without_a_table(model, tables_read):
    assert {each.role for each in model.preprocessor.encoders} == {
        "number",
        "category",
        "date",
        "text",
    }
    forms = USUAL, [USUAL], pd.Series(USUAL), pd.DataFrame([USUAL]), pl.DataFrame([USUAL])
    answers = [outcome(model, each) for each in forms]
    assert not tables_read
    assert answers == [(model.predict({key: [x] for key, x in USUAL.items()}).tolist(), [])] * len(
        forms
    )


@pytest.mark.parametrize("options", [{"decimal": ","}, {"missing": np.array([3, 1200])}])
def test_options_hold_for_a_record_too(options, model):
    columns = {name: [value] for name, value in USUAL.items()}
    assert outcome(model, USUAL, **options) == outcome(model, columns, **options)
    assert outcome(model, USUAL, **options) != outcome(model, USUAL)


@pytest.mark.parametrize("options", [{"decimal": ","}, {"missing": 3}, {}])
def test_what_training_read_holds_for_a_record_too(options, table):
    rows = table[["size", "coded", "y", *([] if options else ["share"])]]
    model = nl.train(rows, "y", epochs=1, verbose=0, **options).model
    for share in "12%", 0.12, 12:
        record = {"size": "1.234", "coded": 3} | ({} if options else {"share": share})
        assert outcome(model, record) == outcome(model, {k: [v] for k, v in record.items()})
