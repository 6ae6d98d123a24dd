"""Times actspan, beside the authors' code where you have a checkout of it. Nothing is fetched or built.

    make bench ARGS="THUMOS [--peer CHECKOUT]... [--scale 0.1] [--only TEXT]"

THUMOS holds ActionFormer's thumos14.json, and the proposals released with P-MIL as smil_train.json and
smil_test.json. The features are random. Our step is a whole step of `actspan train`, reading shards included.
"""

import argparse
import sys
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import ours
import peers
import torch
from timing import called, command, cores, header, row, training
from workloads import Workloads

from actspan.distributed.hardware import compute_dtype, local_device
from actspan.workflows.recipe_files import requested_keys

DEFAULT = {torch.float32: "fp32", torch.bfloat16: "bf16"}[compute_dtype("auto", local_device())]
STEP_FACTOR = 3 if torch.cuda.is_available() else 1


class Step(NamedTuple):
    title: str
    recipe: str
    data: str  # a method of `Workloads`
    peer: str
    our_steps: tuple[int, int]  # untimed, while kernels are generated and caches fill; then timed
    peer_steps: tuple[int, int]
    compares_bf16: bool = False


STEPS = [
    Step(
        "ActionFormer step, THUMOS14",
        "actionformer-thumos14",
        "actionformer",
        "ActionFormer",
        (40, 40),
        (2, 6),
        True,
    ),
    Step(
        "ActionFormer step, ActivityNet",
        "actionformer-activitynet13",
        "activitynet",
        "ActionFormer",
        (8, 24),
        (2, 8),
        True,
    ),
    Step("PETAL step, against a padded one", "petal-thumos14", "petal", "ActionFormer", (8, 8), (0, 1)),
    Step("P-MIL step", "pmil-thumos14", "weak", "P-MIL", (20, 40), (2, 20)),
    Step("CO2-Net step", "smil-thumos14", "weak", "CO2-Net", (4, 8), (1, 4), True),
]


@cache
def product_rate(precision):
    return called(ours.product_flops_per_second, precision=precision).seconds


def ratio(theirs, own):
    return f"{theirs.seconds / own.seconds:.1f}x" if theirs and own else ""


def show(title, own, theirs, flops=None):
    """Each holds a measurement for each precision. The authors' default is fp32."""
    default, peer = own.get(DEFAULT, own["fp32"]), theirs.get("fp32")
    row(
        title,
        f"{default.seconds:.3g} s",
        f"{default.gib:.1f} GiB",
        f"{flops / default.seconds / product_rate(DEFAULT):.0%}" if flops else "",
        f"{peer.seconds:.3g} s, {peer.gib:.1f} GiB" if peer else "",
        ratio(peer, default),
        ratio(theirs.get("bf16"), own.get("bf16")),
        ratio(peer, own["fp32"]),
    )


def time_step(step, workloads, checkouts):
    data, out = getattr(workloads, step.data)(), workloads.folder / step.recipe
    extra = {"proposals": workloads.proposals()} if step.peer == "P-MIL" else {}
    own, theirs = {}, {}
    for precision in {DEFAULT, "fp32"}:
        shortened = precision != DEFAULT and not extra and STEP_FACTOR == 1  # Its steps are slow, and steady.
        steps = [max(4, count // 16 * 4) if shortened else STEP_FACTOR * count for count in step.our_steps]
        own[precision] = training(
            step.recipe, data, out / precision, *steps, extra | {"train.precision": precision}
        )
    untimed, timed = (max(STEP_FACTOR - 1, STEP_FACTOR * count) for count in step.peer_steps)
    for precision in {"fp32", DEFAULT if step.compares_bf16 else "fp32"} if step.peer in checkouts else ():
        theirs[precision] = called(
            peers.supervised_step if step.peer == "ActionFormer" else peers.mil_step,
            **{"checkout": checkouts[step.peer], "recipe": step.recipe, "data": data, "precision": precision},
            **{"untimed": untimed, "timed": timed, **extra},
        )
    batch_size = requested_keys(step.recipe).get("train.batch_size", 10)
    show(step.title, own, theirs, ours.step_flops(out / "fp32/model", data, batch_size, **extra))


def time_prediction(step, workloads, checkouts):
    out, data = workloads.folder / f"{step.recipe}/untrained", getattr(workloads, step.data)()
    training(step.recipe, data, out, 0, 1, {})
    data = workloads.actionformer("test") if step.data == "actionformer" else data
    own = {
        precision: called(
            ours.prediction,
            model=out / "model",
            data=data,
            precision="auto" if precision == DEFAULT else precision,
        )
        for precision in {DEFAULT, "fp32"}
    }
    checkout = checkouts.get(step.peer)
    theirs = (
        {"fp32": called(peers.prediction, checkout=checkout, recipe=step.recipe, data=data)}
        if checkout
        else {}
    )
    show(step.title.replace("step", "prediction"), own, theirs)


def time_scoring(workloads, checkouts):
    detections, truth = workloads.scoring()
    files, checkout = {"detections": detections, "truth": truth}, checkouts.get("ActionFormer")
    theirs = {"fp32": called(peers.scoring, checkout=checkout, **files)} if checkout else {}
    show("Scoring, the call", {"fp32": called(ours.scoring, **files)}, theirs)
    runs = [command("evaluate", detections, "--truth", truth, "--tiou", "0.1:0.7") for _ in range(3)]
    show("Scoring, our whole command", {"fp32": sorted(runs, key=lambda own: own.seconds)[1]}, theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("thumos", type=Path)
    parser.add_argument(
        "--peer", type=Path, action="append", default=[], help="ActionFormer's, P-MIL's or CO2-Net's"
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="of the videos' lengths; for scoring, of their number"
    )
    parser.add_argument("--only", action="append", default=[], help="the rows whose titles hold this")
    arguments = parser.parse_args()
    checkouts = {peers.recognised(checkout): checkout.resolve() for checkout in arguments.peer}

    def is_wanted(title):
        return not arguments.only or any(text.lower() in title.lower() for text in arguments.only)

    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{cores()} CPU cores"
    rates = ", ".join(f"{product_rate(own) / 1e9:,.0f} in {own}" for own in sorted({DEFAULT, "fp32"}))
    print(f"{hardware}, torch {torch.__version__}. GFLOP/s of a large product: {rates}.\n")
    header(
        "Work",
        f"actspan, {DEFAULT}",
        "Memory",
        "Of that rate",
        "Authors' code",
        "Ratio",
        "Both bf16",
        "Both fp32",
    )
    with tempfile.TemporaryDirectory() as folder:
        workloads = Workloads(arguments.thumos, Path(folder), arguments.scale)
        rows = {step.title: partial(time_step, step) for step in STEPS}
        rows |= {
            step.title.replace("step", "prediction"): partial(time_prediction, step) for step in STEPS[:2]
        }
        faults = []
        for title in filter(is_wanted, rows := rows | {"Scoring": time_scoring}):
            try:
                rows[title](workloads, checkouts)
            except SystemExit as fault:  # A checkout that does not run here need not cost the other rows.
                faults.append(f"{title}: {fault}")
                print(faults[-1], file=sys.stderr, flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
