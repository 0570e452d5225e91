"""Fits leave nothing behind. benchmarks/reliability.py measures the whole process, for longer."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import netling as nl
from netling.backends.cpu import native, program


def network():
    model = nl.Sequential([nl.Input(4), nl.Dense(1)])
    model.compile("sgd", "mse")
    return model


def blocks_after(work, numbers):
    for number in numbers:
        work(number)
    gc.collect()
    return sys.getallocatedblocks()


@pytest.mark.parametrize("is_new", [False, True])
def test_fits_keep_no_objects(random, is_new):
    x, model = random.random((32, 4)), network()

    def fit(_):
        (network() if is_new else model).fit(x, x[:, 0], verbose=0)

    before = blocks_after(fit, range(100))
    assert blocks_after(fit, range(200)) - before < 200


def test_code_for_earlier_shapes_is_let_go(random, monkeypatch):
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    monkeypatch.setattr(program, "_PROGRAMS_KEPT", 2)

    def total(length):
        nl.jit(nl.sum)(random.random(length))

    blocks_after(total, range(101, 105))
    before = len(native._loaded)
    blocks_after(total, range(105, 115))
    assert len(native._loaded) <= before


@pytest.mark.parametrize(
    ("dtype", "order", "step"),
    [
        ("f8", "C", 1),
        ("i8", "C", 1),
        ("f2", "C", 1),
        (">f4", "C", 1),
        ("f4", "F", 1),
        ("f4", "C", 2),
    ],
)
def test_a_memory_mapped_array_is_read_in_pieces(dtype, order, step, random, tmp_path):
    x = np.memmap(tmp_path / "x", dtype, "w+", shape=(20_000, 500 * step), order=order)[:, ::step]
    x[:] = random.integers(9, size=x.shape, dtype=np.uint8)

    def results(x):
        nl.seed(0)
        model = nl.Sequential([nl.Normalization(), nl.Dense(1)])
        model.compile("sgd", "mse", ["r2"])
        run = model.fit(x, x[:, 0], batch_size=128, validation_split=0.1, verbose=0)
        return run.history, model.evaluate(x, x[:, 0]), model.predict(x)

    expected = results(np.array(x, np.float32, order="C"))
    results(x)  # compiles
    tracemalloc.start()
    try:
        found = results(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_equal(found, expected)
    assert peak < x.size * 4 / 3
