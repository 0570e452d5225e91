"""Test and time netling on a GPU: python benchmarks/gpu.py [JOB ...] [--device jax]

It runs tests/backends on the device, and then times fits there, on the CPU engine, and in PyTorch
and hand-written JAX on the same device. Without jobs, it times ever larger dense networks.
"""

import argparse
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from jobs import Job, job_named
from run import measure

GROWING = {
    f"{width} units, batch {batch_size}": Job((width, width, width, 10), 16_384, epochs, batch_size)
    for width, batch_size, epochs in [
        (32, 32, 8),
        (128, 64, 4),
        (256, 128, 2),
        (512, 256, 2),
        (1024, 512, 1),
        (2048, 1024, 1),
    ]
}
# Asked in other processes, so that this one takes none of the card's memory.
CARD = """
import sys
from netling import InputError
from netling.backends.interface import backend_for
try:
    device = backend_for(sys.argv[1]).device
except InputError as error:
    sys.exit(str(error))
print(device.platform, device.device_kind)
"""
HAS_CUDA = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=False, text=True, **options)


def peers_for(platform):
    """Those that can run on the same kind of device as netling."""
    peers = ["jax"] if find_spec("optax") else []
    if find_spec("torch") and platform == "cpu":
        return [*peers, "pytorch@cpu"]
    if find_spec("torch") and not python("-c", HAS_CUDA).returncode:
        return [*peers, "pytorch@cuda"]
    print("PyTorch is left out: it is not installed, or was built without CUDA.")
    return peers


def compare(title, job, names, options):
    """Print a row of the table. Returns whether the device beat the CPU engine."""
    results = measure(job, names, options.rounds, options.mnist).values()
    cells = [f"{warm:.4f} ({first:.1f}) {loss:.3f}" for first, loss, _, warm in results]
    print(f"{title:24}", *(f"{cell:>22}" for cell in cells), flush=True)
    on_device, on_cpu, *_ = (warm for *_, warm in results)
    return on_device < on_cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="as for run.py")
    parser.add_argument("--device", choices=["gpu", "jax"], default="gpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument(
        "--mnist", default="mnist", help="a folder of IDX files, to spare a download"
    )
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX shares the card with PyTorch
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # float32 in the peer too
    os.environ["NETLING_TEST_DEVICE"] = options.device

    card = python("-c", CARD, options.device, stdout=subprocess.PIPE)
    if card.returncode:
        sys.exit(2)
    platform, kind = card.stdout.strip().split(" ", 1)
    print(f"Device: {kind} ({platform})", flush=True)
    tests = "-m", "pytest", "-q", "tests/backends"
    if not options.skip_tests and python(*tests, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("The tests failed, so nothing was timed.")

    names = [f"netling@{options.device}", "netling@cpu", *peers_for(platform)]
    print("\nSeconds for a warm fit, in brackets for the first, and the last loss.")
    print(" " * 24, *(f"{name:>22}" for name in names))
    jobs = {title: job_named(title) for title in options.jobs} or GROWING
    ahead = [title for title, job in jobs.items() if compare(title, job, names, options)]
    print(f"{kind} is ahead of the CPU engine on: {'; '.join(ahead) or 'none'}.")


if __name__ == "__main__":
    main()
