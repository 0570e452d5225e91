"""How often the first finding is right, and how often `repair` helps on rows that it never saw.

The thresholds were chosen on seeds below 100.
"""

import argparse
import time
from collections import Counter

from planted_faults import RUNS


def improves(model, repair, test):
    """Whether a fix was recommended, and lowers the test loss."""
    before, after = (each.evaluate(*test)["loss"] for each in (model, repair.model))
    return repair.best is not None and after < float("inf") and not after >= before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--no-repair", action="store_true")
    arguments = parser.parse_args()
    runs, right, repaired, seconds = Counter(), Counter(), Counter(), Counter()
    for seed in arguments.seeds:
        for number, (planted, setup) in enumerate(RUNS):
            model, run, test = setup.train(1000 * seed + number)
            started = time.perf_counter()
            found = [each.code for each in run.diagnose()]
            seconds["diagnose"] += time.perf_counter() - started
            runs[planted] += 1
            is_right = (found[0] if found else None) == planted
            right[planted] += is_right
            if not is_right:
                print(f"seed {seed}, run {number}: planted {planted}, found {found}")
            if planted and not arguments.no_repair:
                repair = run.repair()
                seconds["repair"] += repair.seconds
                repaired[planted] += (has_helped := improves(model, repair, test))
                if not has_helped:
                    print(f"seed {seed}, run {number}: {planted} was not improved")
    healthy, quiet = runs.pop(None), right.pop(None)
    print("\n| planted | runs | first finding right | improved |\n| --- | --- | --- | --- |")
    for code in runs:
        print(f"| `{code}` | {runs[code]} | {right[code]} | {repaired[code]} |")
    faulty = runs.total()
    print(f"| all | {faulty} | {right.total() / faulty:.1%} | {repaired.total() / faulty:.1%} |")
    print(f"\n{healthy - quiet} of {healthy} healthy runs got a finding.")
    diagnosing, repairing = seconds["diagnose"] / (faulty + healthy), seconds["repair"] / faulty
    print(f"On average, diagnose took {diagnosing:.2f} s and repair {repairing:.1f} s.")


if __name__ == "__main__":
    main()
