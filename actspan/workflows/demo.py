"""`actspan demo`."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from actspan import storage
from actspan.console import note
from actspan.datasets import synthetic
from actspan.errors import ActspanError
from actspan.storage import Location
from actspan.workflows.pack import pack
from actspan.workflows.train import TrainedRun, train

RANKS = 2
STEPS = 200
MODELS = {"actionformer": "ActionFormer, on the whole frame", "petal": "PETAL, attending to the people"}
SCENES = "synthetic-scenes"


@dataclass(frozen=True)
class Demo:
    runs: dict[str, TrainedRun]  # by recipe
    tracking_uri: str

    def __str__(self) -> str:
        scores = [
            f"  {MODELS[name]:34}{run.metrics.test['summary']}"
            for name, run in self.runs.items()
            if run.metrics.test
        ]
        return "\n".join(
            [
                "Test scores on synthetic scenes whose background misleads:",
                *scores,
                "Open both runs in MLflow:",
                f"  mlflow ui --backend-store-uri {shlex.quote(self.tracking_uri)}",
                "See where each is wrong, in a browser:",
                *(f"  {run.report}" for run in self.runs.values()),
            ]
        )


def demo(out: Location = "actspan-demo") -> Demo:
    """Packs synthetic scenes, and trains ActionFormer and PETAL on 2 ranks, or on a lone GPU."""
    folder = storage.local_path(out)
    if folder is None:
        raise ActspanError("The demo keeps its MLflow database in --out, which must be a local folder.")
    scenes = Path(folder, SCENES)
    if not scenes.exists():
        storage.require_unused(out)
    note(f"Generating synthetic scenes in {scenes}.")
    synthetic.write_scenes(scenes)
    pack(
        scenes / "annotations.json",
        scenes / "maps",
        folder / "data",
        stride=synthetic.STRIDE_FRAMES,
        window=synthetic.WINDOW_FRAMES,
        boxes=scenes / "boxes.csv",
        frame_size=synthetic.FRAME_SIZE,
    )
    from actspan.distributed.hardware import gpu_count

    uri = f"sqlite:///{folder / 'mlflow.db'}"
    ranks = min(RANKS, gpu_count() or RANKS)
    runs = {}
    for name, title in MODELS.items():
        note(f"\n{title}")
        runs[name] = train(
            name,
            folder / "data",
            folder / name,
            nproc=ranks,
            overrides={"train.max_steps": STEPS},
            tracking_uri=uri,
        )
    return Demo(runs, uri)
