import os

import pytest

import netling as nl
from netling.backends import settings

WORKERS = """
    import multiprocessing, sys
    import numpy as np
    import netling as nl

    x = np.random.default_rng(0).random((512, 256), np.float32)

    def answer(model=None, width=256):
        nl.set_threads(2)  # the layers are large enough to be shared out
        if model is None:
            nl.seed(0)
            model = nl.Sequential([nl.Input(256), nl.Dense(width, "relu"), nl.Dense(1)])
            model.compile("adam", "mse")
        model.fit(x, x[:, 0], batch_size=128, epochs=2, verbose=0)
        return model, [each.tobytes() for each in model.get_weights()]

    def weights(*arguments):
        return answer(*arguments)[1]

    if __name__ == "__main__":
        trained, _ = answer()  # so that a fork inherits compiled code and the pool of threads
        with multiprocessing.get_context(sys.argv[1]).Pool(3) as pool:
            # All three compile the same new code into one cache at once.
            new = pool.starmap(weights, [(None, 248)] * 3, chunksize=1)
            continued = pool.apply(weights, [trained])
        assert new == [weights(None, 248)] * 3
        assert continued == weights(trained)
"""


@pytest.mark.parametrize("method", ["spawn", *["fork"] * hasattr(os, "fork")])
def test_workers_train_as_the_parent_does_and_share_a_cache(python, method, tmp_path, monkeypatch):
    monkeypatch.setenv("NETLING_CACHE", str(tmp_path))
    python(WORKERS, method)
    assert {each.suffix for each in (tmp_path / "code").iterdir()} == {".bin"}


@pytest.mark.parametrize(
    ("content", "threads"),
    [("max 100000\n", 8), ("250000 100000\n", 2), ("50000 100000\n", 1), ("", 8), (None, 8)],
)
def test_a_cpu_quota_limits_the_threads(content, threads, tmp_path, monkeypatch, request):
    if content is not None:
        (tmp_path / "cpu.max").write_text(content)
    monkeypatch.setattr(settings, "_QUOTA_FILE", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("NETLING_THREADS", raising=False)
    settings._quota.cache_clear()
    request.addfinalizer(settings._quota.cache_clear)
    assert nl.get_threads() == threads


def test_help_loads_no_numpy(python):
    code = """
        import atexit, sys
        from netling.cli import main

        atexit.register(lambda: print("numpy" in sys.modules))
        main()
    """
    assert python(code, "train", "--help").stdout.splitlines()[-1] == "False"
