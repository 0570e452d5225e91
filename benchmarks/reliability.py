"""How netling behaves under load: `python benchmarks/reliability.py [sharing] [growth] [memory]`.

sharing  Three trainings at once on two cores, beside one alone. It needs an idle Linux machine.
growth   CPU time and peak memory at ten times the data, with the same number of epochs.
memory   The memory of a process over 10,000 fits.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import netling as nl

NETWORKS = {"tiny": ((12, 32, 16), 32, 700), "MNIST's": ((784, 128, 64), 64, 50)}
NETWORKS["wide"] = (1000, 1000, 1000), 256, 4


def network(widths):
    layers = [nl.Dense(width, "relu") for width in widths[1:]]
    model = nl.Sequential([nl.Input(widths[0]), *layers, nl.Dense(1)])
    model.compile("adam", "mse")
    return model


def start(*arguments, **options):
    """Call a function of this file in a new process."""
    command = [sys.executable, __file__, "--call", *map(str, arguments)]
    return subprocess.Popen(command, text=True, stdout=subprocess.PIPE, **options)


def train_when_told(name):
    widths, batch_size, epochs = NETWORKS[name]
    x, model = np.random.default_rng(0).random((8192, widths[0]), np.float32), network(widths)
    model.fit(x, x[:, 0], batch_size=batch_size, verbose=0)
    print("ready", flush=True)
    input()
    print(model.fit(x, x[:, 0], batch_size=batch_size, epochs=epochs, verbose=0).seconds)


def at_once(name, count, threads):
    """The mean seconds of so many trainings that start together."""
    settings = {"env": os.environ | {"NETLING_THREADS": str(threads)}, "stdin": subprocess.PIPE}
    children = [start("train_when_told", name, **settings) for _ in range(count)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    return np.mean([float(child.communicate()[0]) for child in children])


def sharing():
    """A fair share of two cores among three is 1.5 times one thread's time, or 3 times two's."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(
        "network | alone, s | alone on one thread, s | three at once, s | slowdown | over its share"
    )
    for name in NETWORKS:
        alone, single, crowded = (at_once(name, *each) for each in [(1, 2), (1, 1), (3, 2)])
        print(
            f"{name} | {alone:.2f} | {single:.2f} | {crowded:.2f} | {crowded / alone:.2f}x | "
            f"{crowded / (1.5 * single):.2f}x"
        )


def write_table(path, rows, numbers=10, categories=3, levels=10):
    import polars as pl

    random = np.random.default_rng(0)
    columns = {f"n{at}": random.normal(size=rows).round(3) for at in range(numbers)}
    for at in range(categories):
        columns[f"c{at}"] = np.strings.add("level ", random.integers(levels, size=rows).astype(str))
    columns["y"] = np.sin(np.arange(rows) / 5) + columns["n0"] * columns["n1"]
    pl.DataFrame(columns).write_csv(path)


def write_images(path, count):
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(count):
        (folder := path / str(number % 4)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(
            folder / f"{number}.png"
        )


TRAIN = "train {data} --epochs 2 --out {out}"
JOBS = {  # the usual size, how to write data of a size, and the command
    "table rows": (20_000, write_table, f"{TRAIN} --target y"),
    "table columns": (100, lambda path, n: write_table(path, 2000, n), f"{TRAIN} --target y"),
    "category columns": (20, lambda path, n: write_table(path, 2000, 2, n), f"{TRAIN} --target y"),
    "category levels": (
        1000,
        lambda path, n: write_table(path, 40_000, levels=n),
        f"{TRAIN} --target y --categories c0,c1,c2",
    ),
    "images": (1000, write_images, TRAIN),
    "forecast steps": (
        20_000,
        lambda path, n: write_table(path, n, 2, 0),
        f"{TRAIN} --target y --horizon 3",
    ),
    "predicted rows": (100_000, write_table, "predict {model} {data} --out {out}"),
}


def cost(command):
    """The CPU seconds and the peak megabytes of a command."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([sys.executable, "-m", "netling", *command.split()], check=True, **quiet)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def growth():
    print("data | usual size | CPU s | at 10x | ratio | peak MB | at 10x | ratio")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "out-table-rows-1")
        for name, (usual, write, command) in JOBS.items():
            costs = []
            for times in 1, 10:
                stem = f"{name.replace(' ', '-')}-{times}"
                write(data := Path(folder, stem), usual * times)
                line = command.format(data=data, out=Path(folder, f"out-{stem}"), model=model)
                costs.append([*map(float, start("cost", line).communicate()[0].split())])
            (seconds, peak), (more_seconds, higher_peak) = costs
            print(
                f"{name} | {usual:,} | {seconds:.1f} | {more_seconds:.1f} | "
                f"{more_seconds / seconds:.1f}x | {peak:.0f} | {higher_peak:.0f} | "
                f"{higher_peak / peak:.1f}x",
                flush=True,
            )


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def many_fits(kind, count):
    x, count = np.random.default_rng(0).random((20_000, 4), np.float32), int(count)
    model, sizes = network((4, 8)), []
    for number in range(1, count + 1):
        model = model if kind == "one model" else network((4, 8))
        rows = x[: 64 + number * (kind == "new shapes")]
        model.fit(rows, rows[:, 0], verbose=0)
        if number % (count // 5) == 0:
            sizes.append(f"{megabytes():.0f}")
    print(*sizes, sep=" | ")


def memory(fits):
    print(f"MB after each {fits // 5:,} fits")
    for kind in "one model", "new models", "new shapes":
        print(kind, "|", start("many_fits", kind, fits).communicate()[0], end="", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["sharing", "growth", "memory"])
    parser.add_argument("--fits", type=int, default=10_000)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        globals()[options.call[0]](*options.call[1:])
    else:
        parts = {"sharing": sharing, "growth": growth, "memory": lambda: memory(options.fits)}
        for part in options.parts:
            parts[part]()
