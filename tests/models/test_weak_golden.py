"""Our P-MIL and CO2-Net against outputs recorded from the authors' code."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import actspan
from actspan.models.foreign import ForeignWeights
from actspan.models.method import Draw
from actspan.models.weak import released
from actspan.models.weak.config import SmilConfig
from actspan.models.weak.pmil import Pmil
from actspan.models.weak.smil import Smil
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timeline, Timing
from actspan.workflows.model_store import detector_of, load_model
from tests.making import draws
from tests.shared import shared

FEATURES = FeatureSpec(streams={"rgb": 16, "flow": 16}, timing=Timing(span=True), snippet_seconds=1)


def sample_of(video, features, labels):
    """A snippet lasts a second, and the video outlasts any proposal, so seconds are the recorded snippets."""
    streams = {"rgb": features[:, :16], "flow": features[:, 16:]}
    return Sample(
        video, Timeline(0.5, 1, len(features), 1e3), streams, labels=np.flatnonzero(labels).tolist()
    )


def assert_same_detections(found, recorded, video):
    ours = np.column_stack([found.labels, found.bounds, found.scores])
    theirs = np.column_stack(
        [recorded[f"{video}/detected_{part}"] for part in ("labels", "snippets", "scores")]
    )
    np.testing.assert_allclose(
        *(rows[np.lexsort(rows.round(3).T[::-1])] for rows in (ours, theirs)), atol=1e-4
    )


@pytest.fixture
def pmil(tmp_path):
    recorded = np.load(shared("golden", "pmil.npz"))
    actspan.import_model(
        shared("golden", "pmil.pkl"), "pmil-thumos14", tmp_path, overrides={"model.dropout": 0}
    )
    card, network = load_model(tmp_path)
    samples = [
        sample_of(f"v{i}", recorded[f"v{i}/features"], labels) for i, labels in enumerate(recorded["labels"])
    ]
    bounds = {sample.video: recorded[f"{sample.video}/proposals"] for sample in samples}
    proposals = {video: Segments.of(own, [0] * len(own)) for video, own in bounds.items()}
    return recorded, card, network, samples, Pmil(card.architecture, card.features, 4, proposals)


def test_pmil_pooling_outputs_losses_and_gradients(pmil):
    recorded, _, network, samples, method = pmil
    pooled = [method.precompute(network["pmil"], sample, torch.float32) for sample in samples]
    for sample in pooled:
        left, inner, right = recorded[f"{sample.video}/pooled"].swapaxes(0, 1)
        ours = torch.cat([own.view(-1, 3, 16) for own in sample.precomputed.features], dim=2)
        expected = np.stack([inner - left, inner, inner - right], axis=1)
        np.testing.assert_allclose(ours[sample.precomputed.distinct], expected, atol=1e-4)
    assert any(len(own.precomputed.features[0]) < len(own.precomputed.bounds) for own in pooled)

    batch = method.training_batch(draws(pooled))
    outputs = network["pmil"](batch.inputs)
    for name, values in outputs._asdict().items():
        for stream, own in zip(("rgb", "flow"), values.detach(), strict=True):
            expected = np.concatenate([recorded[f"{sample.video}/{stream}/{name}"] for sample in samples])
            np.testing.assert_allclose(own, expected, atol=1e-4)

    objective = method.build_objective()
    objective.begin_step(batch.counts, progress=20 / 200)
    terms = objective(outputs, batch.targets)
    terms["total"] = sum(terms.values())
    expected = {key[5:]: float(recorded[key]) for key in recorded if key.startswith("loss/")}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, rel=1e-4)
    terms["total"].backward()
    gradients = {key[5:]: torch.from_numpy(recorded[key]) for key in recorded if key.startswith("grad/")}
    ours = {name: parameter.grad for name, parameter in network.named_parameters()}
    torch.testing.assert_close(ours, released.convert(ForeignWeights(gradients, "")), atol=1e-5, rtol=1e-4)


def test_pmil_detections(pmil):
    recorded, card, network, samples, method = pmil
    with torch.no_grad():
        unlabelled = [replace(sample, labels=None) for sample in samples]
        found = detector_of(card, method.proposals).detect(network, unlabelled, torch.float32)
    for sample, own in zip(samples, found, strict=True):
        assert_same_detections(own, recorded, sample.video)


def co2_weights(recorded, kind):
    names = {"fusion": "fusion.0", "hidden": "classifier.1", "classifier": "classifier.4"}
    for stream, theirs in enumerate(("vAttn", "fAttn")):
        names[f"filters.{stream}.overall"] = f"{theirs}.channel_conv.0"
        names[f"filters.{stream}.local"] = f"{theirs}.bit_wise_attn.0"
        for ours, place in (("first", 0), ("second", 3), ("output", 5)):
            names[f"attention_units.{stream}.{ours}"] = f"{theirs}.attention.{place}"
    weights = {}
    for ours, theirs in names.items():
        weight = torch.from_numpy(recorded[f"{kind}/{theirs}.weight"]).mT
        weights[f"{ours}.weight"] = weight[:, 1:2] if ours.endswith("overall") else weight
        weights[f"{ours}.bias"] = torch.from_numpy(recorded[f"{kind}/{theirs}.bias"])
    return weights


@pytest.fixture
def co2():
    recorded = np.load(shared("golden", "co2net.npz"))
    model = {"attention_width": 8, "dropout": 0, "attention_dropout": 0}
    method = Smil(SmilConfig(model=model, augment={"sampled_snippets": 48}), FEATURES, 4)
    network = method.build_network()
    network.load_state_dict(co2_weights(recorded, "weight"))
    samples = [sample_of(f"v{i}", recorded["features"][i], recorded["labels"][i]) for i in range(10)]
    return recorded, method, network, samples


def test_co2_outputs_loss_and_gradients(co2):
    recorded, method, network, samples = co2
    batch = method.training_batch(
        [Draw(s, np.random.default_rng(0), i in (1, 3, 5)) for i, s in enumerate(samples)]
    )
    outputs = network(batch.inputs)
    np.testing.assert_allclose(outputs.logits.detach(), recorded["logits"], atol=1e-4)
    np.testing.assert_allclose(
        outputs.attentions.detach(), [recorded["attention_rgb"], recorded["attention_flow"]], atol=1e-4
    )
    objective = method.build_objective()
    objective.begin_step(batch.counts, 0)
    terms = objective(outputs, batch.targets)
    assert len(terms) == 6
    assert sum(terms.values()).item() == pytest.approx(recorded["loss/total"], abs=1e-4)
    sum(terms.values()).backward()
    ours = {name: parameter.grad for name, parameter in network.named_parameters()}
    torch.testing.assert_close(ours, co2_weights(recorded, "grad"), atol=1e-5, rtol=1e-4)


def test_co2_detections(co2):
    recorded, method, network, samples = co2
    with torch.no_grad():
        found = method.detect(
            network, [replace(sample, labels=None) for sample in samples[:3]], torch.float32
        )
    for sample, own in zip(samples, found, strict=False):
        assert_same_detections(own, recorded, sample.video)
