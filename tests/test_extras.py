import importlib
import sys

import pytest

import netling as nl
from netling.sweeps import Between


def sweep(**options):
    nl.sweep(lambda width: None, range(20), range(20), verbose=0, **options)


@pytest.mark.parametrize(
    ("library", "extra", "use"),
    [
        ("gymnasium", "rl", lambda: nl.rl.PPO("CartPole-v1")),
        ("optuna", "search", lambda: sweep(grid={"width": Between(1, 9)}, trials=2)),
        ("distributed", "cluster", lambda: sweep(grid={"width": [1]}, scheduler="unused")),
        ("sklearn.base", "sklearn", lambda: importlib.import_module("netling.sklearn")),
    ],
)
def test_a_missing_library_names_its_extra(library, extra, use, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "netling.sklearn", raising=False)
    with pytest.raises((nl.InputError, ImportError), match=rf'pip install "\.\[{extra}\]"'):
        use()
