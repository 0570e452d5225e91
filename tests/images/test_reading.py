"""One picture, saved in many ways, is read as the same pixels."""

import io
import os
import struct
import sys
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image

import netling as nl
from netling.images import reading, similarity

ROWS, COLUMNS = np.mgrid[:48, :64]
PICTURE = np.stack([ROWS * 5, COLUMNS * 4, (ROWS + COLUMNS) * 2], -1).astype(np.uint8)
GREY = PICTURE[..., 2]


def read(path, size=(48, 64), channels=3):
    return nl.images.read(path, size, channels)[0].astype(int)


def write(root, *names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURE + np.uint8(number)).save(root / name, "PNG")


@pytest.mark.parametrize(
    ("name", "mode", "error"),
    [
        ("a.png", "RGB", 0),
        ("a.PNG", "RGBA", 0),
        ("a.bmp", "RGB", 0),
        ("a.ppm", "RGB", 0),
        ("a.tif", "CMYK", 0),
        ("a.JPG", "RGB", 2),
        ("a.jpeg", "CMYK", 2),
        ("a.webp", "RGB", 3),
        ("a.gif", "RGB", 5),
    ],
)
def test_formats_and_modes(tmp_path, name, mode, error):
    Image.fromarray(PICTURE).convert(mode).save(tmp_path / name)
    assert np.abs(read(tmp_path / name) - PICTURE).mean() <= error


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", GREY),
        ("a.png", GREY.astype("<u2") * 257),
        ("a.tif", (GREY.astype("<u2") * 257).astype(">u2")),
        ("a.pgm", GREY.astype("<u2") * 257),
        ("a.tif", GREY.astype("f4") / 255),
    ],
)
def test_grey_is_scaled_by_its_bit_depth_and_never_clipped(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name), np.dstack([GREY] * 3))
    np.testing.assert_array_equal(read(tmp_path / name, channels=1)[..., 0], GREY)


def test_a_palette_gives_its_colours_and_not_their_numbers(tmp_path):
    image = Image.fromarray(PICTURE).quantize()
    image.save(tmp_path / "a.png")
    colours = np.reshape(image.getpalette(), (-1, 3))
    np.testing.assert_array_equal(read(tmp_path / "a.png"), colours[np.asarray(image)])


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_stays_visible(tmp_path, mode, ink):
    is_drawn = ROWS < 10
    drawing = np.dstack([np.full_like(PICTURE, ink), is_drawn * np.uint8(255)])
    Image.fromarray(drawing).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        read(tmp_path / "a.png")[..., 0], np.where(is_drawn, ink, 255 - ink)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, PICTURE[:, ::-1]),
        (3, np.rot90(PICTURE, 2)),
        (6, np.rot90(PICTURE)),
        (8, np.rot90(PICTURE, -1)),
    ],
)
def test_exif_turns_a_photo_upright(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a").mkdir()
    Image.fromarray(stored).save(tmp_path / "a" / f"1.{suffix}", exif=exif)
    found = nl.images.load(tmp_path, lambda usual, count: usual).x[0]
    assert found.shape == PICTURE.shape
    assert np.abs(found.astype(int) - PICTURE).mean() < 3


def test_a_large_jpeg_is_shrunk_smoothly(tmp_path):
    Image.fromarray(PICTURE).resize((2560, 1920), Image.BILINEAR).save(tmp_path / "a.jpg")
    assert np.abs(read(tmp_path / "a.jpg") - PICTURE).mean() < 2


def png_that_claims(side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(99)))


def test_unreadable_images_are_named_skipped_and_counted(tmp_path):
    write(tmp_path, "a/good.png", "b/misnamed.jpg")
    Image.fromarray(PICTURE).save(whole := io.BytesIO(), "JPEG")
    bad = {
        "bomb.png": (png_that_claims(100_000), "too many pixels"),
        "cut.jpg": (whole.getvalue()[:700], "truncated"),
        "empty.jpg": (b"", "empty"),
        "large.png": (png_that_claims(10_000), "too many pixels"),
        "page.jpg": (b"<html>", "no image"),
        "phone.HEIC": (b"\0\0\0\x18ftypheic", "damaged" if reading._can_read_heic() else ".[heic]"),
    }
    for name, (content, _) in bad.items():
        (tmp_path / "a" / name).write_bytes(content)
    images = nl.images.load(tmp_path, 8)
    assert (images.x.shape, images.x.dtype, images.y.tolist()) == ((2, 8, 8, 3), np.uint8, [0, 1])
    assert images.notes[0].startswith("6 of 8 images cannot be read")
    for note, (name, (_, reason)) in zip(images.notes[1:], bad.items(), strict=True):
        assert name in note
        assert reason in note.rpartition(name)[2]
    with pytest.raises(nl.InputError, match=r"cut\.jpg"):
        nl.images.read([tmp_path / "a/good.png", tmp_path / "a/cut.jpg"])


def test_a_phones_heic_is_read_upright(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    upright = np.zeros((96, 64, 3), np.uint8)
    upright[:48, :32] = 250, 40, 40
    (exif := Image.Exif())[0x0112] = 6  # the phone was held upright
    heif = pillow_heif.from_pillow(Image.fromarray(np.rot90(upright)))
    heif.save(path := tmp_path / "IMG_0001.HEIC", quality=95, exif=exif.tobytes())
    assert reading.usual_size([str(path)]) == (96, 64)
    assert np.abs(nl.images.read(path, (96, 64))[0] - upright.astype(int)).mean() < 3
    monkeypatch.setattr(reading, "_can_read_heic", lambda: False)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(nl.InputError, match=r'pip install "\.\[heic\]"'):
        nl.images.read(path)


def test_hidden_folders_and_stray_files_make_no_class(tmp_path):
    write(tmp_path, "10/a.png", "2/deep/b.png", "1/c.png", "loose.png")
    write(tmp_path, ".ipynb_checkpoints/d.png", "1/.ipynb_checkpoints/e.png", "__MACOSX/1/f.png")
    (tmp_path / "empty").mkdir()
    for name in "1/._c.png", "1/Thumbs.db", ".DS_Store", "2/labels.txt":
        (tmp_path / name).write_text("not an image")
    images = nl.images.load(tmp_path, 8)
    assert (images.classes, images.y.tolist()) == (["1", "2", "10"], [0, 1, 2])
    assert ["loose.png" in images.notes[0], "labels.txt" in images.notes[1]] == [True, True]
    assert len(images.notes) == 2


@pytest.mark.skipif(os.name == "nt", reason="links and stray bytes in names need POSIX")
def test_links_and_names_in_other_encodings(tmp_path):
    write(tmp_path, "a/1.png", "b/" + os.fsdecode("사진.png".encode("cp949")))
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "a" / "gone.png").symlink_to(tmp_path / "nowhere")
    images = nl.images.load(tmp_path, 8)
    assert images.y.tolist() == [0, 1]
    assert b"\\xbb" in images.files[1].encode()
    assert "gone.png" in images.notes[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("name", ["개", "고양이", "train/불량", "학습/b"])
def test_a_class_name_from_a_korean_zip_is_refused_with_its_fix(tmp_path, name):
    other = "test/a" if "/" in name else "a"
    write(tmp_path, f"{other}/1.png", os.fsdecode(f"{name}/1.png".encode("cp949")))
    with pytest.raises(nl.InputError, match=r"not UTF-8.*unzip -O cp949"):
        nl.images.load(tmp_path, 8)


@pytest.mark.parametrize("parts", [("train", "valid", "test"), ("학습", "검증", "테스트")])
def test_given_parts_inside_a_wrapper_with_hangul_of_both_forms(tmp_path, parts):
    mac = unicodedata.normalize("NFD", "고양이")
    names = f"{parts[0]}/개", f"{parts[0]}/{mac}", f"{parts[1]}/개", f"{parts[2]}/고양이"
    write(tmp_path / "archive", *(f"{name}/1.png" for name in names))
    images = nl.images.load(tmp_path, 8)
    assert images.classes == ["개", "고양이"]
    found = sorted(zip(images.parts, images.y, strict=True))
    assert found == [("test", 1), ("training", 0), ("training", 1), ("validation", 0)]


def test_a_train_is_a_class_beside_a_bus(tmp_path):
    write(tmp_path, "train/1.png", "bus/1.png", "train/steam/2.png")
    assert nl.images.load(tmp_path, 8).classes == ["bus", "train"]


def test_copies_are_found_in_any_format_and_size_and_nothing_else_is(tmp_path, random):
    paths = []
    for number in range(40):
        blobs = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8))
        original = blobs.resize((200, 160), Image.BICUBIC)
        paths += [tmp_path / f"{number}.png", tmp_path / f"{number}.jpg"]
        original.save(paths[-2])
        original.resize((150, 120)).save(paths[-1], quality=80)
    groups = similarity.copy_groups(nl.images.read(paths, 64), None)
    np.testing.assert_array_equal(groups[::2], groups[1::2])
    assert len(set(groups)) == 40
    scratched = np.repeat(PICTURE[None], 40, 0)  # all nearly alike, as on a production line
    scratched[np.arange(40), np.arange(40) // 8 * 9, np.arange(40) % 8 * 8] = 255
    assert len(set(similarity.copy_groups(scratched, None))) == 40


@pytest.mark.parametrize(("kind", "floor"), [("u2", 30_000), ("u2", 5), ("i4", -1000), ("f4", 290)])
def test_a_narrow_range_keeps_its_contrast(tmp_path, kind, floor):
    for number in range(8):
        values = (GREY // 2 + np.int32(floor + number)).astype(kind)
        values[0, 0] = 65_535  # a hot pixel
        (folder := tmp_path / "scans" / "ab"[number // 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{number}.tif")
    images = nl.images.load(tmp_path / "scans", size=(48, 64))
    assert np.corrcoef(images.x[0].ravel()[1:], GREY.ravel()[1:])[0, 1] > 0.999
    assert images.x[0].std() > 40
    assert (np.diff(images.x.mean((1, 2, 3))) > 1).all()  # one range for all
    np.testing.assert_array_equal(
        nl.images.read(images.files[7], (48, 64), 1, images.levels), images.x[7:]
    )


def test_a_saved_model_keeps_the_range_of_training(tmp_path):
    for number in range(12):
        (folder := tmp_path / "scans" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(GREY[:8, :8] + np.uint16(3000 + 9 * number)).save(folder / f"{number}.png")
    nl.train(tmp_path / "scans", model="mlp", epochs=1).model.save(tmp_path / "model")
    model, images = nl.load(tmp_path / "model"), nl.images.load(tmp_path / "scans", 8)
    np.testing.assert_allclose(
        model.predict_proba(str(images.files[3])), model.predict_proba(images.x[3:4]), rtol=1e-5
    )
