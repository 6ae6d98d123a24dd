"""Our ActionFormer against outputs recorded from the authors' code."""

import numpy as np
import pytest
import torch

from actspan.models import layout, released
from actspan.models.config import MethodConfig
from actspan.models.supervised import Supervised
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timing
from tests.shared import shared

SETTINGS = {
    "thumos": (Timing(stride_frames=4, window_frames=16, fps=30), {}),
    "activitynet": (
        Timing(stride_frames=8, window_frames=8, fps=15),
        {
            "model": {"window": 7, "global_top_level": True, "resize_to": 192, "position_encoding": True},
            "loss": {"initial_normaliser": 200, "lambda_regression": 2, "label_smoothing": 0.1},
            "decode": {
                "min_length_snippets": 0.001,
                "per_class": False,
                "sigma": 0.75,
                "max_detections": 100,
                "voting_tiou": 0.9,
            },
        },
    ),
}


class Golden:
    def __init__(self, name):
        self.recorded = np.load(shared("golden", f"actionformer_{name}.npz"))
        self.released = released.read_checkpoint(
            shared("golden", f"actionformer_{name}.pth.tar").read_bytes(), name
        )
        weights = released.convert(self.released, name)
        sizes, inputs, classes = released.sizes(weights)
        timing, sections = SETTINGS[name]
        model = sections.get("model", {}) | sizes | {"drop_path": 0}
        config = MethodConfig(
            method="actionformer", **sections | {"model": model, "augment": {"min_crop_ratio": 1}}
        )
        self.method = Supervised(
            config, FeatureSpec(streams={"x": inputs}, timing=timing, snippet_seconds=1), classes
        )
        self.network = self.method.build_network()
        self.network.load_state_dict(weights)
        self.samples = []
        for video in sorted({key.split("/")[0] for key in self.recorded if key.startswith("v")}):
            features = self.recorded[f"{video}/features"]
            timeline = timing.timeline(video, len(features), float(self.recorded[f"{video}/duration"]), None)
            bounds = timeline.to_seconds(self.recorded[f"{video}/segments"].astype(float))
            segments = Segments.of(bounds, self.recorded[f"{video}/labels"])
            self.samples.append(Sample(video, timeline, {"x": features}, segments=segments))


@pytest.fixture(params=SETTINGS)
def golden(request):
    return Golden(request.param)


def test_outputs(golden):
    outputs = golden.network(golden.method.prediction_inputs(golden.samples))
    lengths = layout.level_lengths(np.array([sample.timeline.snippets for sample in golden.samples]), 6)
    for name, values in outputs._asdict().items():
        pieces = values.detach().split(lengths.ravel().tolist())
        for video, sample in enumerate(golden.samples):
            ours = torch.cat(pieces[video :: len(golden.samples)])
            np.testing.assert_allclose(ours, golden.recorded[f"{sample.video}/{name}"], atol=1e-4)


def test_losses_and_gradients(golden):
    batch = golden.method.training_batch(golden.samples, [np.random.default_rng(0)] * len(golden.samples))
    objective = golden.method.build_objective()
    objective.begin_step(batch.counts)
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
    expected = released.convert(recorded, "gradients")
    compared = 0
    for name, parameter in golden.network.named_parameters():
        known = ~expected[name].isnan()
        torch.testing.assert_close(parameter.grad[known], expected[name][known], atol=1e-5, rtol=1e-4)
        compared += int(known.sum())
    assert compared == sum(golden.recorded[key].size for key in golden.recorded if key.startswith("grad/"))


def test_detections(golden):
    with torch.no_grad():
        outputs = golden.network(golden.method.prediction_inputs(golden.samples))
    for sample, found in zip(golden.samples, golden.method.decode(outputs, golden.samples), strict=True):
        assert_same_detections(found, golden.recorded, sample.video)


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
