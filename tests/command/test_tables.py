import csv
import html
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import netling as nl

SHARED = Path(__file__).parents[3] / "shared" / "data" / "tables"


def predictions(netling, *arguments):
    return pd.read_csv(io.StringIO(netling("predict", *arguments).out))


@pytest.fixture
def houses(random):
    count = 300
    area, district = random.uniform(20, 200, count).round(1), random.integers(3, size=count)
    sold = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(700, size=count), "D")
    price = 900 * area + 40_000 * district + random.normal(0, 2000, count)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "면적": area,
            "구": np.array(["강남", "마포", "Jongno"])[district],
            "sold": sold,
            "floors": 2,
            "price": price.round(),
        }
    )


def test_penguins(netling):
    out = netling("train", "penguins").out
    assert "Predicting species: classification into 3 classes (Adelie, Chinstrap, Gentoo)." in out
    assert "(baseline 43.5%: always Adelie)" in out
    table = predictions(netling, "runs/penguins", "penguins")
    assert list(table)[:2] == ["prediction", "probability_Adelie"]
    assert (
        table.prediction == pd.read_csv(nl.datasets.BUNDLED / "penguins.csv").species
    ).mean() > 0.98
    assert "trained on this data" in netling("evaluate", "runs/penguins", "penguins").out


def test_a_large_target_with_gaps_in_the_users_units(netling, houses):
    houses.loc[:9, "면적"], houses.loc[10:14, "price"] = None, None
    houses.to_csv("houses.csv", index=False)
    result = json.loads(netling("train", "houses.csv", "--target", "PRICE", "--json").out)
    roles = {"id": "identifier", "면적": "number", "구": "category", "sold": "date"}
    assert result["columns"] == roles | {"floors": "constant"}
    assert list(result["importance"])[:2] == ["면적", "구"]
    assert "5 of 300 rows have no target and are left out." in result["notes"]
    assert result["score"] < result["baseline"] / 3
    errors = predictions(netling, result["model"], "houses.csv").prediction - houses.price
    assert len(errors) == 300
    assert errors[15:].abs().mean() < 4000


def test_prediction_matches_columns_by_name_however_the_file_is_saved(netling, houses):
    nl.train(houses, "price", epochs=20).model.save("model.netling")
    expected = nl.load("model.netling").predict(houses)
    other = houses[["sold", "구", "면적"]].assign(구=houses.구.str.upper() + " ", extra="x")
    text = other.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    Path("other.csv").write_bytes(("주택 목록\n\n" + text + ";;;\n").encode("cp949"))
    other.to_excel("other.xlsx", index=False)
    for name in "other.csv", "other.xlsx":
        np.testing.assert_allclose(predictions(netling, ".", name).prediction, expected, rtol=1e-5)
    odd = houses[:3].assign(구=["부산", None, "강남"], 면적=[50, 50, 1e12], floors=9e9)
    with pytest.warns(UserWarning, match="far outside|never saw|empty"):
        assert (abs(nl.load("model.netling").predict(odd) - 140_000) < 300_000).all()
    odd.to_csv("odd.csv", index=False)
    assert "never saw, such as '부산'" in netling("predict", ".", "odd.csv").err
    other.drop(columns="면적").to_csv("short.csv", index=False)
    assert "면적" in netling("predict", ".", "short.csv", status=2).err


def test_labels_are_decoded_and_stay_text_in_a_spreadsheet(netling, random):
    x = random.uniform(0, 3, 200)
    for labels in np.array([1, 2, 3]), np.array(["=1+1", "나", "@x"]):
        pd.DataFrame({"x": x, "y": labels[x.astype(int)]}).to_csv("data.csv", index=False)
        netling("train", "data.csv", "--target", "y", "--out", ".", "--overwrite")
        netling("predict", ".", "data.csv", "--out", "out.csv")
        assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
        written = [row[0] for row in csv.reader(Path("out.csv").read_text("utf-8").splitlines())][
            1:
        ]
        cells = [f"'{each}" if str(each)[0] in "=@" else str(each) for each in labels]
        assert np.mean(written == np.array(cells)[x.astype(int)]) > 0.95


def test_hidden_gives_the_plain_network(netling, houses):
    houses.to_csv("houses.csv", index=False)
    options = "--hidden", "7,5", "--epochs", 3, "--ignore", "sold", "--categories", "면적"
    result = json.loads(netling("train", "houses.csv", "--target", "price", *options, "--json").out)
    layers = nl.load(result["model"]).network.layers
    assert [layer.units for layer in layers if isinstance(layer, nl.Dense)] == [7, 5, 1]
    assert (result["epochs"], result["columns"]["sold"], result["columns"]["면적"]) == (
        3,
        "ignored",
        "category",
    )


def test_bad_input_gives_one_message(netling, houses):
    houses.to_csv("houses.csv", index=False)
    houses[:3].to_csv("few.csv", index=False)
    for arguments, message in [
        (["houses.csv"], "--target with one of: id, 면적"),
        (["houses.csv", "--target", "prise"], "'price'"),
        (["houses.csv", "--target", "sold"], "holds dates"),
        (["houses.csv", "--target", "floors"], "one class only"),
        (["houses.csv", "--target", "구", "--task", "regression"], "Line 2"),
        (
            ["houses.csv", "--target", "price", "--ignore", "면적,구,sold"],
            "no column to learn from",
        ),
        (["houses.csv", "--target", "price", "--time", "floors"], "two different times"),
        (["few.csv", "--target", "price", "--task", "regression"], "Only 3 rows"),
        (["absent.csv", "--target", "price"], "absent.csv"),
        (["digits", "--target", "price"], "this data is arrays"),
    ]:
        result = netling("train", *arguments, status=2)
        assert (result.out, result.err.count("\n")) == ("", 1)
        assert message in result.err


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public sample tables are not here")
@pytest.mark.parametrize(
    ("name", "target", "rows"),
    [
        ("ENB2012_data.xlsx", "Y1,Y2", 768),
        ("ko_encar_used_cars.csv", "가격", 1268),
        ("ko_gangnam_apt_sales.txt", "거래금액", 1350),
        ("ko_weather_title_rows.csv", "2", 4018),
        ("SeoulBikeData.csv", "Rented Bike Count", 8760),
    ],
)
def test_real_files(netling, name, target, rows):
    options = "--target", target, "--epochs", 10, "--json"
    result = json.loads(netling("train", SHARED / name, *options).out)
    assert result["score"] < 0.6 * result["baseline"]
    assert len(predictions(netling, result["model"], SHARED / name)) == rows


def test_the_report_stands_beside_the_model_and_its_command_repeats_the_run(netling, houses):
    houses.rename(columns={"구": "<b>구</b>"}).to_csv("my houses.csv", index=False)
    arguments = "my houses.csv", "--target", "price", "--ignore", "sold", "--hidden", "32,32"
    result = json.loads(netling("train", *arguments, "--json").out)
    assert result["findings"] == []
    assert Path(result["report"]) == Path(result["model"]).with_name("report.html")
    page = Path(result["report"]).read_text("utf-8")
    assert "&lt;b&gt;구&lt;/b&gt;" in page
    assert "<b>구" not in page
    line = int(re.search(r">line (\d+)<", page)[1])
    assert f"{houses.price[line - 2]:,.0f}" in page
    command = shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))
    assert json.loads(netling(*command[1:], "--json").out)["score"] == result["score"]


def test_a_report_that_fails_costs_no_model_and_none_is_overwritten(netling):
    Path("out/report.html").mkdir(parents=True)
    arguments = "train", "penguins", "--hidden", 8, "--out", "out"
    assert "report.html exists" in netling(*arguments, status=2).err
    result = netling(*arguments, "--overwrite")
    assert "its report is not" in result.err
    assert "accuracy" in result.out
    assert len(predictions(netling, "out", "penguins")) == 344


def test_findings_are_printed(netling, houses, random):
    assert "(undertrained)" in netling("train", "penguins", "--hidden", 8, "--epochs", 2).out
    houses.assign(price=random.permutation(houses.price)).to_csv("noise.csv", index=False)
    result = json.loads(netling("train", "noise.csv", "--target", "price", "--json").out)
    assert [each["code"] for each in result["findings"]] == ["no_better_than_baseline"]


def test_a_divergence_is_explained_and_repaired(netling, houses):
    houses.to_csv("houses.csv", index=False)
    arguments = "train", "houses.csv", "--target", "price", "--optimizer", "sgd", "--json"
    arguments += "--learning-rate", 50, "--epochs", 20
    failed = json.loads(netling(*arguments, status=2).out)
    assert [each["code"] for each in failed["findings"]] == ["diverged"]
    result = json.loads(netling(*arguments, "--repair").out)
    assert result["score"] < result["baseline"] / 3
    command = shlex.split(result["repair"]["best"]["code"])
    assert json.loads(netling(*command[1:], "--json").out)["score"] == result["score"]


def test_a_fix_is_chosen_without_the_held_out_rows(houses):
    options = {"hidden": [8], "epochs": 1, "ignore": ["sold"]}
    result = nl.train(houses, "price", **options)
    held = [int(name.split()[1]) - 1 for name in result.held_out.names]
    houses.loc[held, "price"] *= -1
    spoilt = nl.train(houses, "price", **options).repair()
    houses.loc[held, "price"] *= -1
    repaired = result.repair()
    assert repaired.trials.trials == spoilt.trials.trials
    assert repaired.scores.score < result.scores.score / 3
    assert result.trials is None


def test_a_submission_with_folds_intervals_and_explanations(netling, houses):
    houses.assign(id=houses.id.map("{:04}".format), n=houses.id.map("{}.10".format)).to_csv(
        "houses.csv", index=False
    )
    options = "--target price --metric mae --folds 2 --ignore id,n --epochs 5 --out run --json"
    facts = json.loads(netling("train", "houses.csv", *options.split()).out)
    rows = pd.read_csv(facts["out_of_fold"])
    assert (rows.actual - rows.prediction).abs().mean() == pytest.approx(facts["score"])
    options = "--keep id,n --interval 0.8 --explain"
    printed = netling("predict", "run", "houses.csv", *options.split()).out
    lines = printed.removeprefix("\ufeff").splitlines()  # on Windows, that tells Excel the encoding
    assert lines[0].startswith("id,n,prediction,lower,upper,baseline,contribution_면적,")
    assert lines[8].startswith("0007,7.10,")
    assert "no column 'key'" in netling("predict", "run", "houses.csv", "--keep=key", status=2).err
    nl.Sequential([nl.Input(2), nl.Dense(1)]).save("own.netling")
    assert "Drop it" in netling("predict", "own.netling", "houses.csv", "--explain", status=2).err


def test_version(netling):
    assert re.fullmatch(r"netling \d+\.\d+\S*\n", netling("--version").out)


def test_out_of_fold_predictions_are_written_and_do_not_outlive_their_model(netling):
    options = "train", "penguins", "--epochs", 2, "--out", "m"
    netling(*options, "--folds", 2)
    assert len(pd.read_csv("m/out_of_fold.csv")) == 344
    netling(*options, "--overwrite")
    assert not Path("m/out_of_fold.csv").exists()
