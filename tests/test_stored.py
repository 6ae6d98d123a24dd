"""What each release stored must open in every later one. `tests/stored/` has a folder per format version.

To add one, after a format changes:  python -m tests.test_stored tests/stored/vN
and copy in the search.json that the killed search in tests/tuning leaves.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import actspan
from actspan.datasets.dataset import Dataset
from actspan.documents import read_document
from actspan.evaluation.detection_files import read_detections, write_detections
from actspan.tuning.ledger import Ledger
from actspan.workflows.recipe_files import requested_keys
from actspan.workflows.train import plan_job
from tests.making import losses, make_inputs

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())
SMALL = {
    "train.precision": "fp32",
    "train.batch_size": 2,
    "train.max_steps": 6,
    "train.checkpoint_every": 3,
    "model.width": 4,
}
RUNS = {
    "petal": SMALL | {"model.levels": 2, "model.subject_depth": 1, "model.subject_width": 4},
    "pmil": SMALL | {"smil.model.width": 4, "smil.model.attention_width": 4},
}


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
@pytest.mark.parametrize("recipe", RUNS)
def test_stored_models_and_shards_give_the_same_detections(version, recipe):
    assert actspan.inspect(version / "data", verify=True).videos == 5
    expected = read_detections(version / f"{recipe}.json")
    for video, found in actspan.predict(
        version / recipe / "model", version / "data", subset="test"
    ).videos.items():
        np.testing.assert_allclose(found[:10].scores, expected.videos[video].scores, atol=1e-5)
        np.testing.assert_allclose(found[:3].bounds, expected.videos[video][:3].bounds, atol=1e-3)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
@pytest.mark.parametrize("recipe", RUNS)
def test_stored_runs_resume(version, recipe, tmp_path, capfd):
    out = shutil.copytree(version / recipe, tmp_path / "run")
    shutil.rmtree(out / "model")
    assert plan_job(requested_keys(recipe, RUNS[recipe]), Dataset(version / "data"), str(out), None)
    actspan.train(out / "recipe.yaml", version / "data", out)
    assert "Resuming after step 3 of 6" in capfd.readouterr().err
    np.testing.assert_allclose(losses(out), losses(version / recipe), rtol=1e-3)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_stored_searches_open(version):
    ledger = read_document(Ledger, version / "search.json")
    assert [trial.status for trial in ledger.ranked()] == ["finished", "stopped", "stopped", "failed"]


def store(version):
    with tempfile.TemporaryDirectory() as scratch:
        inputs = make_inputs(Path(scratch, "inputs"))
        inputs.database = {
            video: inputs.database[video] for video in ("v.00", "v.02", "v.03", "v.12", "v.15")
        }
        inputs.pack(version / "data")
        for recipe, keys in RUNS.items():
            out = version / recipe
            run = actspan.train(
                recipe, version / "data", out, overrides=keys, tracking_uri=f"sqlite:///{scratch}/m.db"
            )
            found = actspan.predict(run.model, version / "data", subset="test")
            found.videos.update({video: own[:10] for video, own in found.videos.items()})
            write_detections(found, version / f"{recipe}.json")
            for folder in (out / "checkpoints/step-00000006", *out.glob("*/checkpoints")):
                shutil.rmtree(folder)
            for name in ("metrics.json", "tracking.json"):
                (out / name).unlink()


if __name__ == "__main__":
    store(Path(sys.argv[1]))
