"""Whatever a file holds, the result is an answer or a netling error. A sound one is answered."""

import gzip
import io
import json
import math
import struct
import zipfile
from contextlib import nullcontext, suppress

import forging
import model_files
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import netling as nl
from netling.data.tables.reading import read_table
from netling.datasets import idx
from netling.preprocessing.table import TablePreprocessor
from netling.serialization import state_file
from netling.tasks.column_types import input_columns
from netling.tasks.config import Config

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)
ODD = st.sampled_from(forging.ODD_VALUES) | JSON
DAMAGE = st.lists(
    st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 4), st.binary(max_size=4)),
    max_size=3,
)


def damaged(content, damage):
    """Each damage replaces some bytes at a place with others."""
    for place, length, new in damage:
        start = int(place * len(content))
        content = content[:start] + new + content[start + length :]
    return content


def refusable(is_sound):
    return nullcontext() if is_sound else suppress(nl.NetlingError)


@pytest.mark.parametrize("kind", model_files.KINDS)
def test_an_unchanged_description_is_answered(tmp_path, kind):
    forging.forge(model_files.path_of(kind), tmp_path / "forged")
    forging.use(kind, tmp_path / "forged", tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, where a weight is made infinite
@pytest.mark.parametrize("kind", model_files.KINDS)
@settings(max_examples=settings().max_examples // 8)
@given(st.data())
def test_model_descriptions(tmp_path, kind, data):
    source = model_files.path_of(kind, data.draw(st.sampled_from(model_files.versions_of(kind))))
    places = st.sampled_from([*forging.places(state_file.read(source)[0])])
    changes = data.draw(st.lists(st.tuples(places, ODD), min_size=1, max_size=2))
    forging.forge(source, tmp_path / "forged", *changes)
    with suppress(nl.NetlingError):
        forging.use(kind, tmp_path / "forged", tmp_path)


@given(
    st.sampled_from([0x08, 0x09, 0x0B, 0x0C, 0x0D, 0x0E]),
    st.lists(st.integers(0, 3) | st.integers(0, 2**32 - 1), max_size=9),
    st.binary(max_size=12),
    st.booleans(),
    DAMAGE,
)
@example(0x0B, [2, 3], bytes(range(12)), True, [])
def test_idx(tmp_path, code, shape, values, is_packed, damage):
    content = struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape) + values
    (path := tmp_path / "idx").write_bytes(
        damaged(gzip.compress(content, mtime=0) if is_packed else content, damage)
    )
    size = math.prod(shape) * {0x08: 1, 0x09: 1, 0x0B: 2, 0x0C: 4, 0x0D: 4, 0x0E: 8}[code]
    with refusable(not damage and 0 < len(shape) <= 8 and 0 < size == len(values)):
        array = idx.read(path)
        assert damage or (array.shape, array.nbytes) == (tuple(shape), len(values))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


ARRAYS = st.builds(
    lambda shape, dtype: np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype),
    st.lists(st.sampled_from([6, 0, 1, 2]), max_size=3),
    st.sampled_from(["f4", ">f8", "f2", "u1", "i8", "?", "c8", "U2", "S2", "M8[s]", "O", "i1,i1"]),
)


@given(ARRAYS, DAMAGE, DAMAGE, st.sampled_from([None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
@example(np.arange(6.0), [], [], None)
@example(np.arange(6.0), [], [], zipfile.ZIP_DEFLATED)
def test_damaged_npz_and_npy(tmp_path, x, inner, outer, packing):
    content, path = damaged(npy(x), inner), tmp_path / "data.npy"
    if packing is not None:
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo("x.npy"), content, packing)
        content, path = damaged(file.getvalue(), outer), tmp_path / "data.npz"
    path.write_bytes(content)
    with refusable(is_sound := not (inner or outer) and x.dtype.kind != "O"):
        loaded = nl.datasets.load(path).x
        assert not is_sound or np.array_equal(loaded, x)


@settings(max_examples=settings().max_examples // 2)
@given(ARRAYS, ARRAYS)
@example(np.ones(6, "c8"), np.ones(6))
@example(np.arange(12, dtype=">f8").reshape(6, 2), np.arange(6, dtype="f2") / 2)
@example(np.arange(6, dtype="u1"), np.array(list("ababab"), "S2"))
def test_training_on_any_arrays(tmp_path, x, y):
    np.savez(tmp_path / "data.npz", x=x, y=y)
    is_learnable = y.shape == (6,) and y.dtype.kind in "fS" and len(set(y.tolist())) > 1
    with refusable(is_learnable and x.shape[:1] == (6,) and x.size and x.dtype.kind in "biuf"):
        predictions = nl.train(tmp_path / "data.npz", hidden=[], epochs=1).model.predict(x)
        assert len(predictions) == len(x)


PIECES = (
    "0 1 7 12 31 000 2024 1e999 99999999999999999999 - + . , ' % $ ₩ 원 만 억 ( ) / : T Z NA inf "
    '" 년 월 일 오후 2024-02-29 9999-99-99 23:59:60 a 가 \u0663 \uff11'
)
CELLS = st.lists(
    st.sampled_from([*PIECES.split(), *" \t\n\r;|\0\xa0\ufeff\u200b"]), max_size=4
).map("".join)


@settings(max_examples=settings().max_examples // 2)
@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t| "),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "cp949", "utf-16", "latin-1"]),
    DAMAGE,
)
@example([["1", "가"], ["7", "a"], ["12", "가"]], ";", True, "utf-16", [])
@example([["1", "a", "2024-02-29"], ["7", "T", "2024-02-29"]], "|", False, "cp949", [])
def test_table_clean_up(tmp_path, rows, separator, is_quoted, encoding, damage):
    lines = [separator.join(f'"{cell}"' if is_quoted else cell for cell in row) for row in rows]
    content = "\n".join([separator.join("abc"[: len(rows[0])]), *lines]).encode(encoding, "replace")
    (tmp_path / "table.csv").write_bytes(damaged(content, damage))
    counts = [row[0] for row in rows if row[0] in ("1", "7", "12") and len(row) == len(rows[0])]
    is_plain = all(cell.replace("-", "").isalnum() for row in rows for cell in row)
    is_sound = is_plain and not damage and len(counts) == len(rows) == len(set(counts)) > 1
    with refusable(is_sound):
        table = read_table(tmp_path / "table.csv")
        assert not is_sound or table["a"].to_list() == [*map(int, counts)]
        reader = TablePreprocessor.for_table(table, input_columns(table, Config(), []), [])
        columns = reader.read(table)
        assert len(reader.fit(columns).transform(columns)) == len(table)


def build(width):
    model = nl.Sequential([nl.Input(1), nl.Dense(width), nl.Dense(1)])
    model.compile("sgd", "mse")
    return model


def sweep(folder):
    x = np.linspace(0, 1, 20)[:, None]
    return nl.sweep(
        build, x, x, grid={"width": [2]}, repeats=2, epochs=1, workers=1, out=folder, verbose=0
    )


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    sweep(folder := tmp_path_factory.mktemp("sweep"))
    return (folder / "trials.jsonl").read_bytes()


def test_unchanged_sweep_records_are_kept(tmp_path, journal):
    (tmp_path / "trials.jsonl").write_bytes(journal)
    assert sweep(tmp_path).best_settings == {"width": 2}
    assert (tmp_path / "trials.jsonl").read_bytes() == journal


@settings(max_examples=settings().max_examples // 2)
@given(st.data(), ODD, DAMAGE)
def test_sweep_records(tmp_path, journal, data, value, damage):
    lines = [*map(json.loads, journal.splitlines())]
    forging.change(lines, data.draw(st.sampled_from([*forging.places(lines)])), value)
    content = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
    (tmp_path / "trials.jsonl").write_bytes(damaged(content, damage))
    with suppress(nl.InputError):
        assert "width" in str(sweep(tmp_path))
