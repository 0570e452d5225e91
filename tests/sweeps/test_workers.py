import _thread
import json
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import netling as nl
from netling.sweeps import executors, trials

sweep = partial(nl.sweep, epochs=3, verbose=0)
RATES = [0.001, 0.1, 1e9, -1, 0.01, 0.02, 0.03, 0.04]


def assert_same(result, expected, rows):
    assert result.table == expected.table
    for each in result, expected:
        each.best.fit(*rows, verbose=0)  # the optimizer and the shuffling go on alike
    np.testing.assert_array_equal(result.best.predict(rows[0]), expected.best.predict(rows[0]))


def test_workers_change_no_result_and_share_cores_and_data(build, rows, visits):
    caller, large = os.getpid(), np.ones(10**6)

    def shared(rate):
        visits.meet(rate)
        if len(visits.read()) <= 4 * len(RATES):  # and not afterwards, for the best model
            assert nl.get_threads() == 2
        if os.getpid() != caller:
            assert os.environ["OMP_NUM_THREADS"] == "2"
            owner = large
            while not isinstance(owner, np.memmap):
                owner = owner.obj if isinstance(owner, memoryview) else owner.base
        return build(rate=rate)

    nl.set_threads(4)
    result = sweep(shared, *rows, {"rate": RATES}, repeats=4, workers=2)
    assert nl.get_threads() == 4
    assert result.table["status"][:4] == ["ok", "ok", "diverged", "failed"]
    assert_same(result, sweep(build, *rows, {"rate": RATES}, repeats=4, workers=1), rows)


@pytest.mark.parametrize(
    ("seconds", "epochs", "alone"), [(0.001, 3, 8), (0.001, 600, 0), (0.4, 3, 2), (9, 3, 1)]
)
def test_by_default_workers_start_only_where_they_would_help(
    seconds, epochs, alone, build, rows, monkeypatch
):
    built, started = [], []
    clock = SimpleNamespace(monotonic=lambda: seconds * len(built))
    monkeypatch.setattr(executors, "time", clock)
    monkeypatch.setattr(executors.LocalExecutor, "_start", lambda *_: started.append(len(built)))
    nl.set_threads(2)
    grid = {"rate": np.linspace(0.01, 0.02, 8).tolist()}
    sweep(lambda rate: built.append(rate) or build(rate=rate), *rows, grid, epochs=epochs)
    assert started == ([] if alone == 8 else [alone])


def test_a_model_from_a_worker_is_the_one_trained_here(build, rows, monkeypatch):
    monkeypatch.setattr(trials, "_WORTH_SENDING", 0)
    rows = 1000 * rows[0], rows[1]  # something to diagnose
    trial = trials.Trial(0, {"rate": 1e-4}, 0)
    shared = trials.TrialRunner(build, ["rate"], rows, rows, None, 9, 32, 0, {})
    here, sent = shared.run([trial]).model, shared.run_for_caller([trial]).model
    assert isinstance(sent, trials.PackedModel)
    there = shared.model_of(trial, pickle.loads(pickle.dumps(sent)))
    assert there.history.layers == here.history.layers != []
    assert there.history.diagnose(probes=False) == here.history.diagnose(probes=False) != []
    assert there.fit(*rows, verbose=0).history == here.fit(*rows, verbose=0).history


def test_a_trial_that_kills_its_process_fails_alone(build, rows, visits):
    caller = os.getpid()

    def deadly(rate):
        visits.note(rate)
        if os.getpid() == caller:
            visits.until(lambda: len(visits.read()) > 3)
        elif str(rate) == next(first for who, first in visits.read() if who != str(caller)):
            os._exit(1)
        return build(rate=rate)

    table = sweep(deadly, *rows, {"rate": [0.01, 0.02, 0.03]}, workers=2).table
    assert sorted(table["status"]) == ["failed", "ok", "ok"]
    assert "process died" in str(table)


def test_a_death_in_the_pool_fails_no_trial_of_another_worker(build, rows, visits):
    caller, grid = os.getpid(), {"rate": [0.01, 0.02, 0.03, 0.04]}

    def deadly(rate):
        visits.note(rate)
        if os.getpid() == caller:
            visits.until(lambda: len(visits.read()) >= 6)  # both were tried again
        elif rate == 0.02:
            visits.until(lambda: "0.03" in [each for _, each in visits.read()])
            os._exit(1)
        elif rate == 0.03:
            visits.until(lambda: [each for _, each in visits.read()].count("0.03") > 1)
        return build(rate=rate)

    table = sweep(deadly, *rows, grid, workers=3).table
    assert table["status"] == ["ok", "failed", "ok", "ok"]
    assert table[2] == sweep(build, *rows, grid, workers=1).table[2]


def test_a_worker_that_grows_large_loses_no_trial(build, rows, visits):
    caller, held, grid = os.getpid(), [], {"rate": [0.01, 0.02, 0.03, 0.04]}

    def growing(rate):
        visits.note(rate)
        if os.getpid() == caller:
            visits.until(lambda: len(visits.read()) >= 4)
        elif rate == 0.02:
            held.append(np.ones(45 * 10**6))
            time.sleep(1.1)  # loky looks at a worker's memory once a second
        return build(rate=rate)

    assert (
        sweep(growing, *rows, grid, workers=2).table == sweep(build, *rows, grid, workers=1).table
    )


def test_ctrl_c_ends_the_wait_for_a_worker(build, rows, visits):
    """`interrupt_main` wakes no thread that waits for a lock, just like Ctrl-C on Windows."""
    caller = os.getpid()

    def stalling(rate):
        visits.meet(rate)
        if os.getpid() != caller:
            time.sleep(30)
            visits.note("ended")
        return build(rate=rate)

    def is_waiting():
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
        latest = [each.filename for each in stack if "sweeps" in each.filename][-1]
        return len(visits.read()) == 2 and (latest, stack[-1].name) == (executors.__file__, "wait")

    threading.Thread(target=lambda: visits.until(is_waiting) or _thread.interrupt_main()).start()
    with pytest.raises(KeyboardInterrupt):
        sweep(stalling, *rows, {"rate": [0.01, 0.02]}, workers=2)
    assert len(visits.read()) == 2


def test_a_build_that_cannot_travel_runs_here(build, rows):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="one after another"):
        result = sweep(lambda rate: lock and build(rate=rate), *rows, {"rate": RATES}, workers=2)
    assert result.table == sweep(build, *rows, {"rate": RATES}, workers=1).table


@pytest.fixture
def cluster(tmp_path, visits):
    """A scheduler and two workers on loopback, as processes of their own."""
    distributed = pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    environment = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(nl.__file__))}
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
            command += ["--scheduler-file", str(file), "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=environment))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        options = "--nthreads", "1", "--no-nanny", "--local-directory", str(tmp_path)
        workers = [start("worker", *options) for _ in range(2)]
        visits.until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, workers=workers)


def test_a_cluster_gives_the_same_table_also_if_a_worker_is_killed(build, rows, visits, cluster):
    grid, victim = {"rate": RATES, "epochs": [2, 3]}, cluster.workers[0]
    local = partial(sweep, build, *rows, grid, repeats=2, workers=1)
    remote = partial(sweep, x=rows[0], y=rows[1], grid=grid, repeats=2, scheduler=cluster.address)

    assert_same(remote(lambda rate: visits.meet(rate) or build(rate=rate)), local(), rows)
    assert {int(who) for who, _ in visits.read()} >= {each.pid for each in cluster.workers}

    visits.path.write_text("")
    pid = victim.pid

    def is_midway():
        return [who for who, _ in visits.read()].count(str(pid)) > 1

    def stalling(rate):
        visits.note(rate)
        if os.getpid() == pid:
            visits.until(lambda: not is_midway())  # its second trial never ends
        else:
            visits.until(is_midway)
        return build(rate=rate)

    killer = threading.Thread(target=lambda: visits.until(is_midway) or victim.kill())
    killer.start()
    assert_same(remote(stalling), local(), rows)
    killer.join()
    assert victim.wait(60) != 0
    assert len(visits.read()) > 2 * len(RATES) + 1  # a trial ran twice, and the best was rebuilt
