import gzip
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from idx_files import DIGITS, idx, write_idx_folder

import netling as nl
from netling.datasets import downloads


def test_digits_from_training_to_predictions(netling):
    first = netling("train", "digits")
    assert "epoch 60/60" in first.err
    assert "held-out rows: accuracy 9" in first.out
    assert "(baseline 10." in first.out
    assert first.out.endswith(f"Wrote {Path('runs/digits/model.netling')}\n")
    second = json.loads(netling("train", "digits", "--json").out)
    assert Path(second["model"]) == Path("runs/digits-2/model.netling")
    assert (second["rows"], second["training_rows"]) == (359, 1438)
    assert second["score"] >= 0.97
    netling("predict", "runs/digits", "digits", "--out", "out.csv")
    table = pd.read_csv("out.csv")
    assert list(table) == ["prediction", *(f"probability_{digit}" for digit in range(10))]
    np.testing.assert_allclose(table.iloc[:, 1:].sum(axis=1), 1, atol=1e-4)
    again = json.loads(netling("evaluate", second["model"], "digits", "--json").out)
    assert again["score"] == (table.prediction == DIGITS.y).mean()
    assert "trained on this data" in again["notes"][0]


def test_nothing_is_overwritten_unasked(netling):
    options = "train", "digits", "--epochs", 1, "--out", "here"
    netling(*options)
    before = Path("here/model.netling").read_bytes()
    assert "--overwrite" in netling(*options, "--seed", 1, status=2).err
    netling("predict", "here", "digits", "--out", "here/model.netling", status=2)
    assert Path("here/model.netling").read_bytes() == before
    netling(*options, "--seed", 1, "--overwrite")
    assert Path("here/model.netling").read_bytes() != before


def test_labels_of_any_kind_come_back(netling):
    for labels in np.array(list("영일이삼사오육칠팔구"))[DIGITS.y], DIGITS.y + 1:
        np.savez("data.npz", X=DIGITS.x.reshape(-1, 64), Y=labels)
        netling("train", "data.npz", "--hidden", "32", "--out", ".", "--overwrite")
        table = pd.read_csv(io.StringIO(netling("predict", ".", "data.npz").out))
        assert (table.prediction == labels).mean() > 0.97


def test_large_quantities_are_learnt_and_given_in_their_units(netling, random):
    x = random.standard_normal((1200, 3)) * [1, 1000, 0.01] + 50
    y = np.column_stack([x[:, 0] * 1e5, x[:, 2]])
    np.savez("data.npz", x_train=x[:1000], y_train=y[:1000], x_test=x[1000:], y_test=y[1000:])
    result = json.loads(netling("train", "data.npz", "--json").out)
    assert min(each["r2"] for each in result["details"].values()) > 0.98
    assert result["baseline"] == pytest.approx(np.sqrt(np.mean((y[1000:] - y[:1000].mean(0)) ** 2)))
    table = pd.read_csv(io.StringIO(netling("predict", result["model"], "data.npz").out))
    assert np.sqrt(np.mean((table.to_numpy() - y[1000:]) ** 2)) == pytest.approx(
        result["score"], rel=1e-3
    )


@pytest.mark.parametrize("last", [None, "softmax"])
def test_a_model_from_python_works_in_the_command(netling, last):
    model = nl.Sequential([nl.Dense(10, last)])
    model.compile("adam", "cross_entropy")
    x = DIGITS.x.reshape(-1, 64)
    model.fit(x, DIGITS.y, verbose=0)
    model.save("own.netling")
    table = pd.read_csv(io.StringIO(netling("predict", "own.netling", "digits").out))
    expected = model.predict(x) if last else nl.softmax(model.predict(x))
    np.testing.assert_allclose(table.iloc[:, 1:], expected, atol=1e-5)


def test_idx_folders_train_on_one_part_and_test_on_the_other(netling, tmp_path):
    folder = write_idx_folder(tmp_path / "idx")
    packed = folder / downloads.FILES[0]
    (folder / "train-images.idx3-ubyte").write_bytes(gzip.decompress(packed.read_bytes()))
    packed.unlink()
    result = json.loads(netling("train", folder, "--epochs", 5, "--json").out)
    assert (result["training_rows"], result["rows"]) == (1500, 297)
    assert (
        json.loads(netling("evaluate", result["model"], folder, "--json").out)["score"]
        == result["score"]
        > 0.85
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(DIGITS.x[:1500])[:-1], "takes 96,000 bytes, but it has 95,999"),
        (gzip.compress(idx(DIGITS.x))[:999], "ended before"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "more than 16 GB"),
        (b"<html>", "starts with"),
        (idx(DIGITS.x[:7]), "Each row needs a target"),
    ],
    ids=["short", "short gzip", "huge", "foreign", "fewer rows"],
)
def test_a_damaged_idx_file(netling, tmp_path, content, message):
    (write_idx_folder(tmp_path / "idx") / downloads.FILES[0]).write_bytes(content)
    assert message in netling("train", "idx", status=2).err


def test_bad_input_gives_one_message(netling):
    np.savez("nan.npz", x=np.full((9, 2, 2), np.nan), y=np.arange(9) % 2)
    np.savez("names.npz", pictures=DIGITS.x)
    np.savez("pickled.npz", x=np.array([{}, {}]), y=[0, 1])
    Path("cut.npz").write_bytes(Path("names.npz").read_bytes()[:200])
    with zipfile.ZipFile("huge.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"shape": (10**12,), "descr": "<f4", "fortran_order": False}
        )
    for arguments, message in [
        (["train", "nan.npz"], "NaN in row 0"),
        (["train", "names.npz"], "['pictures'], but none named x"),
        (["train", "pickled.npz"], "Cannot read"),
        (["train", "cut.npz"], "Cannot read"),
        (["train", "huge.npz"], "claims shape"),
        (["train", "absent.npz"], "There is no file"),
        (["train", "digits", "--hidden", "12x"], "such as 128,64"),
        (["train", "digits", "--hidden", "99999,99999"], "the limit is"),
        (["train", "digits", "--epochs", 0], "at least 1"),
        (["train", "digits", "--out", "cut.npz/inside"], "no writable folder"),
        (["train", "digits", "--optimizer", "sgd", "--learning-rate", 1e20], "diverged"),
        (["predict", "cut.npz", "digits"], "no netling model"),
    ]:
        result = netling(*arguments, status=2)
        assert (result.out, result.err.count("\n")) == ("", 1)
        assert message in result.err
    assert not Path("runs").exists()


def test_importing_loads_no_heavy_library():
    script = "import sys, netling.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"llvmlite", "matplotlib", "requests", "tqdm", "polars"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("option", "spellings"),
    [
        ("optimizer", ["sgd", "SGD", " Sgd"]),
        ("optimizer", ["adamw", "AdamW", "adam_w"]),
        ("activation", ["leaky_relu", "LeakyReLU"]),
        ("model", ["cnn", "CNN"]),
        ("task", ["regression", "Regression"]),
    ],
)
def test_a_name_means_the_same_however_it_is_spelled(option, spellings):
    x, y = DIGITS.x[:100], DIGITS.y[:100]
    first, *others = (
        nl.train((x, y), hidden=[4], epochs=1, **{option: each}).model.outputs(x)
        for each in spellings
    )
    for outputs in others:
        np.testing.assert_array_equal(outputs, first)
