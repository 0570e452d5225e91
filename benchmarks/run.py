"""Time netling beside its peers: python benchmarks/run.py [JOB ...] [--peers jax,pytorch]

Each library runs in a process of its own with empty caches. Its first fit is timed from before
its import. The processes then take turns at warm fits, so that a slow spell of the machine hits
all alike; the median is reported.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from jobs import JOBS, job_named, make_data

PEERS = ["jax", "pytorch", "keras", "sklearn"]
TWINS = ["own_activation", "own_loss", "own_optimizer"]
AVX2_ALONE = {
    "NETLING_VECTORS": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
SETTLE_SECONDS = 0.3  # the idle threads of a library that has just run spin for a while


def resident_megabytes(field):
    """The process's current (VmRSS) or highest (VmHWM) memory. Only Linux tells."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), np.nan)


def serve(name, job, folder, connection):
    """Fit once from cold, and then again whenever asked. A name may end in @DEVICE."""
    os.environ["NETLING_CACHE"] = os.environ["KERAS_HOME"] = str(folder / name)
    x, y = np.load(folder / "x.npy"), np.load(folder / "y.npy")
    with_data = resident_megabytes("VmRSS")
    started = time.perf_counter()
    if name in TWINS:
        fit = importlib.import_module("contenders.twins").prepare(name, job, x, y)
    else:
        library, *device = name.split("@")
        prepare = importlib.import_module(f"contenders.with_{library}").prepare
        fit = prepare(job, x, y, device=device[0]) if device else prepare(job, x, y)
    loss = fit()
    connection.send((time.perf_counter() - started, loss, resident_megabytes("VmHWM") - with_data))
    while connection.recv():
        started = time.perf_counter()
        fit()
        connection.send(time.perf_counter() - started)


def measure(job, names, rounds, mnist):
    """For each name: first seconds, last loss, megabytes beyond the data, warm seconds."""
    context, connections, first = multiprocessing.get_context("spawn"), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in zip("xy", make_data(job, mnist), strict=True):
            np.save(Path(folder, f"{name}.npy"), array)
        for name in names:
            time.sleep(SETTLE_SECONDS)
            connections[name], theirs = context.Pipe()
            context.Process(
                target=serve, args=(name, job, Path(folder), theirs), daemon=True
            ).start()
            theirs.close()
            first[name] = connections[name].recv()
        warm = {name: [] for name in names}
        for _ in range(rounds):
            for name, connection in connections.items():
                time.sleep(SETTLE_SECONDS)
                spent = 0
                while spent < 0.2:
                    connection.send(True)
                    warm[name].append(connection.recv())
                    spent += warm[name][-1]
        for connection in connections.values():
            connection.send(False)
    return {name: (*first[name], statistics.median(warm[name])) for name in names}


def lead_over_peers(results):
    """The fastest peer's time over netling's, warm and first."""
    if peers := [results[name] for name in results if name in PEERS]:
        return [min(each[place] for each in peers) / results["netling"][place] for place in (3, 0)]
    return None


def summarize(leads):
    means = map(statistics.geometric_mean, zip(*leads.values(), strict=True))
    print("\nGeometric mean: {:.1f}x warm, {:.1f}x first.".format(*means))
    worst = sorted(leads, key=leads.get)[:5]
    print("The worst, warm:", ", ".join(f"{title} {leads[title][0]:.1f}x" for title in worst))


def report(title, job, results, peak):
    print(f"\n{title}: {job}")
    print(" " * 15 + "  warm s  ratio  first s  ratio  of peak    MB     loss")
    our_first, _, _, our_warm = results["netling"]
    for name, (first, loss, megabytes, warm) in results.items():
        print(
            f"{name:15}{warm:8.4f}{warm / our_warm:7.2f}{first:9.2f}{first / our_first:7.2f}"
            f"{job.operations / warm / peak:9.0%}{megabytes:6.0f}{loss:9.4f}"
        )
    if lead := lead_over_peers(results):
        print("Over the fastest peer: {:.1f}x warm, {:.1f}x first.".format(*lead))
    if {"netling@jax", "jax"} <= results.keys():
        ratio = results["netling@jax"][3] / results["jax"][3]
        print(f"netling on JAX takes {ratio:.2f} of the time of hand-written JAX.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", default=["tiny", "mnist"], help=f"{', '.join(JOBS)}, or FAMILY:SEED"
    )
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--twins", action="store_true", help="also time parts written by a user")
    parser.add_argument(
        "--variants", action="store_true", help="also a new model a fit, and on JAX"
    )
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--mnist", default="mnist", help="a folder of IDX files, to spare a download"
    )
    options = parser.parse_args()
    os.environ.update(AVX2_ALONE if options.avx2 else {})
    from peak import peak_operations

    peak = peak_operations()
    print("A ratio is that library's time over netling's. 'Of peak' counts products with zero too.")
    names = [
        "netling",
        *["new_model", "netling@jax"] * options.variants,
        *TWINS * options.twins,
        *filter(None, options.peers.split(",")),
    ]
    leads = {}
    for title in options.jobs:
        job = job_named(title)
        able = [name for name in names if getattr(job, f"suits_{name}", True)]
        results = measure(job, able, options.rounds, options.mnist)
        peak = max(peak, peak_operations())  # one measurement can fall into a slow spell
        report(title, job, results, peak)
        if lead := lead_over_peers(results):
            leads[title] = lead
    if len(leads) > 1:
        summarize(leads)
    print(f"Peak in float32, measured on all cores: {peak / 1e9:.0f} GFLOPS.")


if __name__ == "__main__":
    main()
