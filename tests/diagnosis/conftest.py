from pathlib import Path

import numpy as np
import pytest

import netling as nl


@pytest.fixture
def planted(monkeypatch):
    """The benchmark's runs, of which the tests take a few."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import planted_faults

    return planted_faults


@pytest.fixture
def waves(random):
    x = random.normal(size=(400, 4)).astype("float32")
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]


@pytest.fixture
def network():
    def make(optimizer=None, loss="mse", outputs=1, **options):
        model = nl.Sequential([nl.Dense(32, "relu"), nl.Dense(32, "relu"), nl.Dense(outputs)])
        model.compile(optimizer or nl.Adam(0.01), loss, **options)
        return model

    return make
