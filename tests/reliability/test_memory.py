"""Fits leave nothing behind. benchmarks/reliability.py measures the whole process, for longer."""

import gc
import sys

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
