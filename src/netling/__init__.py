"""Train small neural networks fast on an ordinary CPU. Use it as `import netling as nl`.

Each part loads when it is first used, so a program pays only for what it needs.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from netling import extensions

if TYPE_CHECKING:
    from netling import datasets as datasets
    from netling import images as images
    from netling import rl as rl
    from netling.public import *  # noqa: F403
    from netling.sweeps import sweep as sweep
    from netling.tasks.job import train as train
    from netling.tasks.loading import load as load

extensions.register("history class", "netling.run:Run")
extensions.register(
    "serializable layers",
    "netling.public",
    "netling.models.tabular_blend",
    "netling.models.forecasting.blend",
    "netling.rl.models",
    "netling.playground.terms",
)

_PACKAGES = "datasets", "images", "rl"
_FUNCTIONS = {"load": "tasks.loading", "sweep": "sweeps", "train": "tasks.job"}
_ELSEWHERE = {  # what users of Keras and PyTorch try first
    **dict.fromkeys(
        ["layers", "losses", "optimizers", "callbacks", "models", "activations"],
        "All are at the top: nl.Dense, nl.Adam, nl.EarlyStopping, nl.relu. To run a program "
        "written for Keras, use `from netling import keras`.",
    ),
    "CategoryEncoding": "Use nl.TokenEncoding, which takes the same arguments.",
    "Linear": "Use nl.Dense(units); the number of inputs is found from the data.",
    "Module": "Subclass nl.Model or nl.Layer.",
}


def __dir__() -> list[str]:
    return [*import_module("netling.public").__all__, *_PACKAGES, *_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name in (*_PACKAGES, "keras"):  # which `import *` leaves out
        return import_module(f"netling.{name}")
    is_module = name[0] == "_" or find_spec(f"netling.{name}")  # as `from netling import cli` asks
    if name in _FUNCTIONS or (not is_module and name in __dir__()):
        globals()[name] = getattr(import_module(f"netling.{_FUNCTIONS.get(name, 'public')}"), name)
        return globals()[name]
    raise AttributeError(f"netling has no {name!r}. {_ELSEWHERE.get(name, '')}".strip())
