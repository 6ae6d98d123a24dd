"""Counts, on the CPU, what a training step would ask of a GPU: operator calls, and waits for a result.

python benchmarks/operators.py THUMOS
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from bench import STEPS
from timing import header, row
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import Workloads

import actspan
from actspan.distributed.launch import FOLDER_VARIABLE
from actspan.distributed.trainer import Trainer

WAITING = "_local_scalar_dense", "nonzero", "_unique2", "equal"


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        indices = args[1] if name in ("index", "index_put_", "index_put") else ()
        masks = sum(index is not None and index.dtype == torch.bool for index in indices)
        self.counts.update(operators=not operator.is_view, waits=masks + (name in WAITING))
        return operator(*args, **kwargs or {})


def main(workloads):
    step, to_list, counted = Trainer.step, torch.Tensor.tolist, []

    def counted_step(*arguments):
        with Counting() as mode:
            torch.Tensor.tolist = lambda tensor: mode.counts.update(waits=1) or to_list(tensor)
            record = step(*arguments)
            torch.Tensor.tolist = to_list
        counted.append(mode.counts)
        return record

    Trainer.step = counted_step
    header("Step", "Operator calls", "Reads of a result")
    for own in STEPS:
        options = {"proposals": [workloads.proposals()]} if own.peer == "P-MIL" else {}
        keys = {"data.test": None, "train.max_steps": 2, "train.precision": "bf16"}
        data, uri = getattr(workloads, own.data)(), f"sqlite:///{workloads.folder}/mlflow.db"
        actspan.train(
            own.recipe, data, workloads.folder / own.recipe, overrides=keys, tracking_uri=uri, **options
        )
        row(own.recipe, str(counted[-1]["operators"]), str(counted[-1]["waits"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            {FOLDER_VARIABLE: folder}, RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo"
        )
        main(Workloads(Path(sys.argv[1]), Path(folder), 1))
