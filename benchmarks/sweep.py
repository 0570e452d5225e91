"""Time a sweep beside the same loop in Keras: python benchmarks/sweep.py [widths] [memory]

widths: 17 widths of a network with one hidden layer, on 400 rows of 10 columns, for 50 epochs.
Each run is a new process with empty caches, timed from its start to its exit. Both libraries train
on 320 rows in batches of 32 with Adam, and keep the loss on the other 80. netling computes that
loss after every epoch, Keras only after the last, which is its faster way.

memory: the resident memory of each process in a sweep of 1,000 trials, all of other shapes.
"""

import argparse
import compileall
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

WIDTHS = [2, 5, *range(10, 151, 10)]
EPOCHS = 50


def make_data():
    random = np.random.default_rng(0)
    x = random.standard_normal((400, 10), np.float32)
    y = np.tanh(x @ random.standard_normal((10, 1), np.float32)) + x[:, :1] * x[:, 1:2]
    return x[:320], y[:320], (x[320:], y[320:])


def build(width, second=None):
    import netling as nl

    hidden = [nl.Dense(units, "relu") for units in (width, second) if units]
    model = nl.Sequential([nl.Input((10,)), *hidden, nl.Dense(1)])
    model.compile(nl.Adam(1e-3), "mse")
    return model


def with_netling(workers=None):
    import netling as nl

    x, y, held = make_data()
    grid = {"width": WIDTHS}
    result = nl.sweep(
        build, x, y, grid, epochs=EPOCHS, validation_data=held, workers=workers, verbose=0
    )
    return result.table["val_loss"]


def with_keras():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    x, y, held = make_data()
    losses = []
    for width in WIDTHS:
        keras.utils.set_random_seed(0)
        layers = [keras.Input((10,)), keras.layers.Dense(width, "relu"), keras.layers.Dense(1)]
        model = keras.Sequential(layers)
        model.compile(keras.optimizers.Adam(1e-3), "mse")
        model.fit(x, y, epochs=EPOCHS, batch_size=32, verbose=0)
        losses.append(model.evaluate(*held, batch_size=len(held[0]), verbose=0))
    return losses


CONTENDERS = {
    "netling": with_netling,
    "netling, one process": partial(with_netling, workers=1),
    "keras": with_keras,
}


def timed(name, cache):
    """Seconds for a whole process, and its median validation loss."""
    environment = os.environ | {"NETLING_CACHE": cache, "KERAS_HOME": cache}
    started = time.perf_counter()
    command = [sys.executable, __file__, "--only", name]
    printed = subprocess.check_output(command, env=environment)
    return time.perf_counter() - started, float(printed)


def compare_widths(names, rounds):
    # As pip does when it installs a package; Keras has had that done.
    compileall.compile_dir(Path(importlib.util.find_spec("netling").origin).parent, quiet=1)
    cold, warm, losses = {name: [] for name in names}, {name: [] for name in names}, {}
    for _ in range(rounds):
        for name in names:
            with tempfile.TemporaryDirectory() as cache:
                seconds, losses[name] = timed(name, cache)
                cold[name].append(seconds)
                # Keras keeps no compiled code between processes.
                warm[name].append(seconds if name == "keras" else timed(name, cache)[0])
    print(f"17 widths, median of {rounds}  cold s  ratio  warm s  ratio  median loss")
    for name in names:
        cells = ""
        for seconds in cold, warm:
            own, ours = (statistics.median(seconds[each]) for each in (name, "netling"))
            cells += f"{own:8.2f}{own / ours:7.1f}"
        print(f"{name:22}{cells}{losses[name]:13.3f}")


def follow_memory():
    import psutil

    import netling as nl

    x, y, held = make_data()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NETLING_CACHE"], log = folder, Path(folder, "log")

        def noting_build(width, second):
            with log.open("a") as file:
                print(os.getpid(), psutil.Process().memory_info().rss / 2**20, file=file)
            return build(width, second)

        grid = {"width": range(1, 41), "second": range(1, 26)}
        nl.sweep(noting_build, x, y, grid, epochs=5, validation_data=held, verbose=0)
        notes = np.loadtxt(log)[:1000]
    marks = range(100, 1001, 100)
    print("MB after trial " + "".join(f"{mark:6}" for mark in marks))
    for process in np.unique(notes[:, 0]):
        sizes = [notes[:mark][notes[:mark, 0] == process, 1][-1] for mark in marks]
        print(f"{'caller' if process == os.getpid() else 'worker':15}", end="")
        print("".join(f"{size:6.0f}" for size in sizes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["widths", "memory"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-keras", action="store_true")
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(statistics.median(CONTENDERS[options.only]()))
        return
    if "widths" in options.jobs:
        names = [name for name in CONTENDERS if name != "keras" or not options.no_keras]
        compare_widths(names, options.rounds)
    if "memory" in options.jobs:
        follow_memory()


if __name__ == "__main__":
    main()
