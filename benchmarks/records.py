"""Time `predict` on one or a few records: python benchmarks/records.py FILE TARGET

The records are a comma-separated file's own rows, with every cell as text.
"""

import argparse
import csv
import time
import warnings
from itertools import islice

import numpy as np

import netling as nl


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("target")
    options = parser.parse_args()
    model = nl.train(options.file, options.target, verbose=0).model
    with open(options.file, encoding="utf-8-sig", newline="") as file:
        records = list(islice(csv.DictReader(file), 500))
    warnings.simplefilter("ignore")
    for count in 1, 2, 16, 100:
        seconds = []
        for first in range(len(records) - count + 1):
            started = time.perf_counter()
            model.predict(records[first : first + count])
            seconds.append(time.perf_counter() - started)
        median, slow = 1000 * np.quantile(seconds, [0.5, 0.99])
        print(f"{count:3} at a time: median {median:.2f} ms, 99th percentile {slow:.2f} ms")


if __name__ == "__main__":
    main()
