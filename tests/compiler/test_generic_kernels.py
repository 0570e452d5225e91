"""Kernels that take their lengths as arguments, against those compiled for the exact shapes."""

import math

import numpy as np
import pytest
from random_graphs import Program, expect_brief_use, run

import netling as nl
from netling.backends.cpu import linking, native, program
from netling.backends.cpu.kernels import GenericKernel
from netling.core.mode import switched


@pytest.fixture
def compiled(monkeypatch):
    """The kernels that were not yet loaded when a program asked for them."""
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    monkeypatch.setattr(native, "_loaded", type(native._loaded)())
    new, original = [], native._object_files
    monkeypatch.setattr(native, "_object_files", lambda *a: new.extend(a[0]) or original(*a))
    return new


def model_of(width):
    nl.seed(0)
    model = nl.Sequential([nl.Input((6,)), nl.Dense(width, "tanh"), nl.Dense(1)])
    model.compile("adam", "mse")
    return model


def fit(model, epochs=2):
    x = np.random.default_rng(0).standard_normal((64, 6), np.float32)
    model.fit(x, x[:, 0], epochs=epochs, verbose=0)
    return [weight.tobytes() for weight in model.get_weights()]


@pytest.mark.usefixtures("vectors")
@pytest.mark.parametrize("seed", range(10))
def test_they_change_no_bit(seed, monkeypatch):
    exact = run(Program(seed), nl.jit)
    expect_brief_use(monkeypatch)
    generic = run(Program(seed), nl.jit)
    assert [each.tobytes() for each in generic] == [each.tobytes() for each in exact]


def test_new_widths_find_nearly_all_of_them_compiled(compiled, monkeypatch):
    monkeypatch.setattr(linking, "_GENERIC_SECONDS", math.inf)
    with switched("expected_steps", 4):
        fit(model_of(43))
        assert GenericKernel in map(type, compiled)
        compiled.clear()
        for width in range(45, 64, 3):
            fit(model_of(width))
    assert len(compiled) <= 6  # which each width alone has of exact kernels


def test_a_long_fit_gets_none(compiled):
    with switched("expected_steps", 10**6):
        fit(model_of(43))
    assert compiled
    assert GenericKernel not in map(type, compiled)


@pytest.mark.parametrize(("seconds", "steps"), [(0, 4), (math.inf, None)])
def test_exact_code_takes_over_if_the_work_goes_on(seconds, steps, compiled, monkeypatch):
    monkeypatch.setattr(linking, "_GENERIC_SECONDS", math.inf)
    with switched("expected_steps", 4):
        fit(model := model_of(43))
    compiled.clear()
    monkeypatch.setattr(linking, "_GENERIC_SECONDS", seconds)
    with switched("expected_steps", steps):
        weights = fit(model)
    assert compiled
    assert GenericKernel not in map(type, compiled)
    monkeypatch.setattr(program, "_programs", type(program._programs)())
    fit(exact := model_of(43))
    assert weights == fit(exact)
