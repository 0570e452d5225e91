import io
import json
import shutil
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import netling as nl

DIGITS = nl.datasets.load("digits")
LEFT, RIGHT = "왼쪽", "오른쪽"


def draw_arrows(folder, count, random):
    """Two classes that are each other's mirror image, in mixed sizes, modes and formats."""
    for name, direction in (unicodedata.normalize("NFD", LEFT), -1), (RIGHT, 1):
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            side = int(random.integers(12, 21))
            image = Image.new("RGB", (side, side), tuple(random.integers(170, 256, 3)))
            corners = 0.5 + np.array([[-0.3, -0.3], [0.3, 0], [-0.3, 0.3]]) * [direction, 1]
            corners = side * (corners + random.uniform(-0.1, 0.1, 2))
            ImageDraw.Draw(image).polygon(
                corners.ravel().tolist(), tuple(random.integers(0, 90, 3))
            )
            mode, suffix = [("RGB", "jpg"), ("L", "png"), ("RGBA", "png")][number % 3]
            image.convert(mode).save(Path(folder, name, f"화살표 {number}.{suffix}"))


def table_of(result):
    return pd.read_csv(io.StringIO(result.out), dtype={"prediction": str})


def test_photos_from_training_to_predictions_and_onnx(netling, random):
    draw_arrows("사진", 40, random)
    Path("사진", RIGHT, "broken.jpg").write_text("no image")
    text = netling("train", "사진", "--out", "m").out
    assert "1 of 81 images cannot be read" in text
    assert "broken.jpg" in text
    assert "On 16 held-out images: accuracy 100.0%" in text
    assert "trained on 64 of these images" in netling("evaluate", "m", "사진").out

    draw_arrows("new", 12, random)
    assert json.loads(netling("evaluate", "m", "new", "--json").out)["score"] == 1
    assert json.loads(netling("evaluate", "m", f"new/{RIGHT}", "--json").out)["rows"] == 12
    table = table_of(netling("predict", "m", "new"))
    assert list(table) == ["file", "prediction", f"probability_{RIGHT}", f"probability_{LEFT}"]
    assert table.prediction.tolist() == [Path(each).parent.name for each in table.file]
    assert [Path(each).stem for each in table.file[:12]] == [f"화살표 {n}" for n in range(12)]

    files = table.file[0], f"사진/{RIGHT}/broken.jpg", f"new/{RIGHT}/*1.png"
    some = netling("predict", "m", *files)
    assert table_of(some).prediction.fillna("").tolist() == [RIGHT, "", RIGHT, RIGHT]
    assert "broken.jpg: it is damaged" in some.err
    assert "Cannot read" in netling("predict", "m", files[1], status=2).err
    assert "no file or folder absent.png" in netling("predict", "m", "absent.png", status=2).err

    model = nl.load("m/model.netling")
    assert model.predict(files[:2]).tolist() == [RIGHT, None]
    x = nl.images.read(model.files("new"), model.network.input_shape[:2])
    with Image.open(files[0]) as image:
        np.testing.assert_allclose(
            model.predict_proba(image), model.predict_proba(x[:1]), atol=1e-6
        )
    with pytest.raises(nl.InputError, match="0 to 255"):
        model.predict(x / 255)
    onnxruntime = pytest.importorskip("onnxruntime")
    netling("export", "m", "--out", "m.onnx")
    labels, chances = onnxruntime.InferenceSession("m.onnx").run(None, {"input": x.astype("f4")})
    assert labels.tolist() == table.prediction.tolist()
    np.testing.assert_allclose(chances, table.iloc[:, 2:], atol=1e-4)


def save_digits(folder, rows, names):
    for row in rows:
        path = Path(folder, names[DIGITS.y[row]], f"{row}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(DIGITS.x[row] * np.uint8(15)).save(path)


def test_labels_do_not_shift_when_a_class_is_absent_or_new(netling):
    names = ["1", "2", "3", "10", "11", "20", "21", "30", "99", "100"]
    save_digits("digits/train", range(600), names)
    save_digits("digits/test", 600 + np.flatnonzero(DIGITS.y[600:700] > 3), names)
    shutil.copy(
        min(Path("digits/test/99").iterdir()),
        "digits/train/99",
    )
    result = json.loads(netling("train", "digits", "--model", "mlp", "--epochs", 15, "--json").out)
    assert (result["classes"], result["training_rows"]) == (names, 600)
    assert result["score"] > 0.85
    assert "in the test folder too, and are left out" in result["notes"][-1]
    again = json.loads(netling("evaluate", result["model"], "digits", "--json").out)
    assert again["score"] == result["score"]
    Path("digits/test/100").rename("digits/test/0")
    renamed = json.loads(netling("evaluate", result["model"], "digits/test", "--json").out)
    assert "training never saw, such as '0'" in renamed["notes"][0]
    assert renamed["details"]["99"]["recall"] == result["details"]["99"]["recall"]


def test_copies_cannot_flatter_the_score(tmp_path, random):
    for number in range(100):  # the classes are arbitrary, so only a copy could tell them
        image = Image.fromarray(random.integers(0, 256, (4, 4), np.uint8)).resize((24, 24))
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        image.save(folder / f"{number}.png")
        image.save(folder / f"{number}.jpg", quality=90)
    result = nl.train(tmp_path, model="mlp", epochs=1)
    stems = pd.Series([Path(name).stem for name in result.held_out.names])
    assert set(stems.value_counts()) == {2}
    assert result.held_out.images.shape == (40, 24, 24, 1)


def test_a_class_that_is_all_copies_is_still_learnt(tmp_path):
    for part, colour, number in product(["train", "val"], ["red", "blue"], range(5)):
        (tmp_path / part / colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9 + number, 9), colour).save(tmp_path / part / colour / f"{number}.png")
    result = nl.train(tmp_path, model="mlp", epochs=20)
    assert (result.training_rows, result.scores.score) == (8, 1)
    assert "that folder is not used" in result.notes[-2]
    assert "says little" in result.notes[-1]


@pytest.mark.parametrize("shape", [(8, 8), (64,), (1, 8, 8)])
def test_a_cnn_on_arrays_takes_files_too(netling, shape):
    np.savez("data.npz", x=DIGITS.x.reshape(-1, *shape), y=DIGITS.y)
    options = "--model", "cnn", "--epochs", 4, "--json", "--out", "m"
    assert json.loads(netling("train", "data.npz", *options).out)["score"] > 0.95
    for row in range(10):  # dark ink on paper, unlike the arrays
        on_paper = Image.fromarray(255 - DIGITS.x[row] * np.uint8(15))
        on_paper.resize((64, 64), Image.NEAREST).save(f"{row}.png")
    result = netling("predict", "m", *(f"{row}.png" for row in range(10)))
    assert (table_of(result).prediction.astype(int) == DIGITS.y[:10]).sum() >= 8
    assert "10 images were inverted" in result.err


def test_a_cnn_predicts_quantities_in_their_units():
    ink = 1000 + 10.0 * DIGITS.x[:, :4].sum((1, 2))
    result = nl.train(nl.datasets.Dataset(DIGITS.x, ink), model="cnn", epochs=6)
    assert result.scores.metrics["r2"] > 0.9


def test_bad_input_gives_one_message(netling, random):
    draw_arrows("two", 4, random)
    shutil.copytree(f"two/{RIGHT}", "flat")
    shutil.copytree("two", "one", ignore=lambda *_: [unicodedata.normalize("NFD", LEFT)])
    shutil.copy("flat/화살표 0.jpg", f"one/{RIGHT}/more.jpg")
    Path("empty").mkdir()
    np.savez("rows.npz", x=np.ones((20, 5)), y=np.arange(20) % 2)
    for arguments, message in [
        (["flat"], "4 images lie in no such folder"),
        (["empty"], "it has no images"),
        (["one"], "one class only"),
        (["photos"], "no file or folder photos"),
        (["two", "--target", "y"], "this is a folder"),
        (["two", "--model", "vit"], "cnn, mlp"),
        (["two", "--fine-tune"], "Add --pretrained"),
        (["two", "--pretrained", "resnet50"], "takes dinov2-small or resnet18, or a folder"),
        (["two", "--pretrained", "empty"], "Expected model.safetensors"),
        (["rows.npz", "--model", "cnn"], "Expected images"),
        (["penguins", "--model", "cnn"], "is for images"),
    ]:
        result = netling("train", *arguments, status=2)
        assert (result.out, result.err.count("\n")) == ("", 1)
        assert message in result.err
