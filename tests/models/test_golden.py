"""Our ActionFormer against outputs recorded from the authors' code."""

import json

import numpy as np
import pytest
import torch

import actspan
from actspan.models.foreign import ForeignWeights
from actspan.models.supervised import layout, released
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments
from actspan.workflows.model_store import detector_of, load_model
from tests.making import draws
from tests.shared import shared

AS_RECORDED = {"model.drop_path": 0, "augment.min_crop_ratio": 1}
SETTINGS = {
    "thumos": ("actionformer-thumos14", {"released.fps": 30}),
    "activitynet": ("actionformer-activitynet13", {"released.stride_frames": 8, "released.window_frames": 8}),
}


class Golden:
    def __init__(self, name, folder):
        self.recorded = np.load(shared("golden", f"actionformer_{name}.npz"))
        checkpoint = shared("golden", f"actionformer_{name}.pth.tar")
        self.released = ForeignWeights.read(checkpoint.read_bytes(), name, released.ENTRY).unused
        recipe, keys = SETTINGS[name]
        self.model = folder / "model"
        actspan.import_model(checkpoint, recipe, self.model, overrides=AS_RECORDED | keys)
        card, self.network = load_model(self.model)
        self.method, self.timing = detector_of(card), card.features.timing
        self.samples = []
        for video in sorted({key.split("/")[0] for key in self.recorded if key.startswith("v")}):
            features = self.recorded[f"{video}/features"]
            timeline = self.timing.timeline(
                video, len(features), float(self.recorded[f"{video}/duration"]), None
            )
            bounds = timeline.to_seconds(self.recorded[f"{video}/segments"].astype(float))
            segments = Segments.of(bounds, self.recorded[f"{video}/labels"])
            self.samples.append(Sample(video, timeline, {"features": features}, segments=segments))


@pytest.fixture(params=SETTINGS)
def golden(request, tmp_path):
    return Golden(request.param, tmp_path)


def test_outputs(golden):
    outputs = golden.network(golden.method.prediction_inputs(golden.samples))
    lengths = layout.level_lengths(np.array([sample.timeline.snippets for sample in golden.samples]), 6)
    for name, values in outputs._asdict().items():
        pieces = values.detach().split(lengths.ravel().tolist())
        for video, sample in enumerate(golden.samples):
            ours = torch.cat(pieces[video :: len(golden.samples)])
            np.testing.assert_allclose(ours, golden.recorded[f"{sample.video}/{name}"], atol=1e-4)


def test_losses_and_gradients(golden):
    batch = golden.method.training_batch(draws(golden.samples))
    objective = golden.method.build_objective()
    objective.begin_step(batch.counts, 0)
    terms = objective(golden.network(batch.inputs), batch.targets)
    total = sum(terms.values())
    total.backward()
    ours = {
        "focal": terms["focal"],
        "diou": terms["regression"] / objective.config.lambda_regression,
        "total": total,
        "normaliser": objective.normaliser,
    }
    for name, value in ours.items():
        assert value.item() == pytest.approx(golden.recorded[f"loss/{name}"], abs=1e-4)

    # Gradients go through the same renaming as weights; NaN marks those that were not recorded.
    recorded = {key: torch.full_like(value, torch.nan) for key, value in golden.released.items()}
    recorded |= {
        key[5:]: torch.from_numpy(golden.recorded[key]) for key in golden.recorded if key.startswith("grad/")
    }
    expected = released.convert(ForeignWeights(recorded, "gradients"))
    compared = 0
    for name, parameter in golden.network.named_parameters():
        known = ~expected[name].isnan()
        torch.testing.assert_close(parameter.grad[known], expected[name][known], atol=1e-5, rtol=1e-4)
        compared += int(known.sum())
    assert compared == sum(golden.recorded[key].size for key in golden.recorded if key.startswith("grad/"))


def test_detections_from_packed_data(golden, tmp_path):
    database = {sample.video: {"duration": sample.timeline.duration_seconds} for sample in golden.samples}
    (tmp_path / "videos.json").write_text(json.dumps({"database": database}))
    for sample in golden.samples:
        np.save(tmp_path / sample.video, sample.streams["features"])
    stride, window, fps = golden.timing.stride_frames, golden.timing.window_frames, golden.timing.fps
    actspan.pack(tmp_path / "videos.json", tmp_path, tmp_path / "data", stride=stride, window=window, fps=fps)
    detections = actspan.predict(golden.model, tmp_path / "data")
    assert list(detections.videos) == list(database)
    for video, found in detections.videos.items():
        assert_same_detections(found, golden.recorded, video)


def assert_same_detections(found, recorded, video):
    scores = recorded[f"{video}/detected_scores"]
    np.testing.assert_allclose(found.scores, scores, atol=1e-4)
    same = (
        (np.abs(found.scores[:, None] - scores) < 1e-4)
        & (found.labels[:, None] == recorded[f"{video}/detected_labels"])
        & (np.abs(found.bounds[:, None] - recorded[f"{video}/detected_seconds"]).max(-1) < 1e-4)
    )
    assert same.any(0).all()
    assert same.any(1).all()
