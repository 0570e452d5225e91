import gc
import os
import signal
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import netling as nl

with suppress(ImportError):  # tests/backends runs without it, on a bare machine with a GPU
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")

SHARED_MNIST = Path(__file__).parents[2] / "shared" / "data" / "mnist"


def pytest_configure(config):
    """Set the environment, which xdist's workers inherit."""
    if hasattr(config, "workerinput"):
        return
    cache, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(patch.undo)
    patch.setenv("NETLING_CACHE", cache.name)  # tests neither use nor fill the user's
    patch.setenv("MPLBACKEND", "agg")
    if config.getoption("numprocesses", None):
        patch.setenv("OPENBLAS_NUM_THREADS", "1")  # idle threads spin on the other workers' cores


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests share fixtures and compiled code, so one worker runs them all."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log)


@pytest.fixture(scope="module", autouse=True)
def frozen_survivors():
    """Spare the garbage collector the libraries' millions of objects, a seventh of all time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A job in the background inherits that Ctrl-C is ignored."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    nl.seed(0)
    yield
    nl.set_threads(None)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(params=["host", "avx2", "sse4"])
def vectors(request, monkeypatch):
    """Each vector width that this machine can run. SSE has NEON's four lanes."""
    from netling.backends.cpu.target import host

    if request.param != "host":
        monkeypatch.setenv("NETLING_VECTORS", request.param)
        try:
            host()
        except nl.InputError:
            pytest.skip(f"this CPU has no {request.param}")


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch, the oracle, is not installed")


@pytest.fixture
def mnist_folder():
    folder = Path(os.environ.get("NETLING_TEST_MNIST", SHARED_MNIST))
    if "NETLING_TEST_MNIST" not in os.environ and not folder.is_dir():
        pytest.skip("set NETLING_TEST_MNIST to a folder with MNIST's four files")
    return folder
