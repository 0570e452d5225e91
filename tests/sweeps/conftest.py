import os
import time
from types import SimpleNamespace

import numpy as np
import pytest
from running import netling  # noqa: F401

import netling as nl


@pytest.fixture
def rows():
    """x and y of a regression. A fifth held out leaves whole batches, which compile sooner."""
    random = np.random.default_rng(0)
    x = random.standard_normal((160, 3), np.float32)
    return x, np.tanh(x @ np.float32([1, -2, 0.5]))


@pytest.fixture
def build():
    """A local function, as in a notebook: a worker cannot import it."""

    def build(width=4, rate=0.05):
        model = nl.Sequential([nl.Input((3,)), nl.Dense(width, "tanh"), nl.Dense(1)])
        model.compile(nl.SGD(rate), "mse", ["mae"])
        return model

    return build


@pytest.fixture
def visits(tmp_path):
    """A record of which processes built which settings, and a way to wait for one another."""
    (path := tmp_path / "visits").touch()

    def read():
        return [tuple(line.split()) for line in path.read_text().splitlines()]

    def note(setting):
        with path.open("a") as file:
            file.write(f"{os.getpid()} {setting}\n")

    def until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.01)

    def meet(setting):
        note(setting)
        until(lambda: len({process for process, _ in read()}) > 1)

    return SimpleNamespace(read=read, note=note, until=until, meet=meet, path=path)
