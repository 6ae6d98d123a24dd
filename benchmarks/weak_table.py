"""Trains the weak methods and P-MIL's ablations with several seeds, and prints their test scores.

    OMP_NUM_THREADS=1 python benchmarks/weak_table.py DATA OUT [--jobs N] [--tiou 0.1:0.7] [--no-ablations]

Each seed trains S-MIL once, and everything else starts from it. A rerun continues.
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import actspan
from actspan import storage

UNFUSED = {"decode.fuse": False}
ABLATIONS = {
    "P-MIL, no background proposals": {"augment.background_proposals": False},
    "P-MIL, no extending": {"model.features": "inner"},
    "P-MIL, regions concatenated": {"model.features": "concatenate"},
    "P-MIL, no PCE": {"loss.lambda_comp": 0},
    "P-MIL, no IRC": {"loss.lambda_irc": 0},
    "P-MIL, no PCE and no IRC": {"loss.lambda_comp": 0, "loss.lambda_irc": 0},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--tiou", default="0.1:0.7")
    parser.add_argument("--no-ablations", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)

    def trained(name, recipe, seed, keys):
        out = storage.join(arguments.out, f"seed-{seed}", name)
        return actspan.train(
            recipe, arguments.data, out, overrides={"seed": seed, "data.test": None, **keys}
        ).model

    def scored(model, keys):
        found = actspan.predict(model, arguments.data, subset="test", overrides=keys)
        return actspan.evaluate(found, arguments.data, subset="test", tiou=arguments.tiou)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        pmil = [pool.submit(trained, "pmil", "pmil", seed, {}) for seed in seeds]

        def after_pmil(name, recipe, stage, keys):
            def job(seed):
                start = storage.join(pmil[seed].result().removesuffix("/model"), stage)
                return trained(name, recipe, seed, keys | {"start_from": start})

            return [pool.submit(job, seed) for seed in seeds]

        rows = {
            "S-MIL (CO2-Net)": (pmil, {"decode.scorer": "smil"}),
            "P-MIL": (pmil, UNFUSED),
            "S-MIL and P-MIL fused (`pmil`)": (pmil, {}),
            "`petal-weak`": (after_pmil("petal-weak", "petal-weak", "model", {}), {}),
        }
        if not arguments.no_ablations:
            plain = [
                pool.submit(trained, "plain", "smil", seed, {"model.network": "plain"}) for seed in seeds
            ]
            rows["S-MIL (plain)"] = plain, {}
            for number, (title, keys) in enumerate(ABLATIONS.items()):
                rows[title] = after_pmil(f"ablation-{number}", "pmil", "smil/model", keys), UNFUSED
            rows["Proposals scored by the truth"] = pmil, {"decode.scorer": "truth"}
        for title, (models, keys) in rows.items():
            scores = [scored(model.result(), keys) for model in models]
            averages = [own.average for own in scores]
            print(
                f"| {title} | {', '.join(f'{a:.1f}' for a in averages)} | {statistics.mean(averages):.1f} |",
                flush=True,
            )
    print(f"Test {scores[0].headline.partition(' (')[2].rstrip(')')}")


if __name__ == "__main__":
    main()
