"""Trains a recipe with several seeds, and prints each run's test score and wall time.

python benchmarks/accuracy.py RECIPE DATA OUT [--nproc N] [--seeds N] [KEY=VALUE...]
"""

import argparse
import statistics
import time

import actspan
from actspan import storage
from actspan.cli.arguments import parse_overrides


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--nproc", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    averages = []
    for seed in range(arguments.seeds):
        started = time.perf_counter()
        run = actspan.train(
            arguments.recipe,
            arguments.data,
            storage.join(arguments.out, f"seed-{seed}"),
            nproc=arguments.nproc,
            overrides=parse_overrides(arguments.overrides) | {"seed": seed},
        )
        print(
            f"seed {seed}: {run.metrics.test['summary']} in {time.perf_counter() - started:.0f} s", flush=True
        )
        averages.append(run.metrics.test["average"])
    print(f"mean {statistics.mean(averages):.2f}, from {min(averages):.2f} to {max(averages):.2f}")


if __name__ == "__main__":
    main()
