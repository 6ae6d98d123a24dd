from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from actspan.models.method import Draw
from actspan.models.weak import mil
from actspan.models.weak.config import PmilConfig, PseudoLabelConfig, SmilConfig
from actspan.models.weak.pmil import Pmil
from actspan.models.weak.pmil_losses import PmilLoss, completeness_targets, pmil_targets
from actspan.models.weak.pmil_network import PmilOutputs
from actspan.models.weak.pooling import proposal_features
from actspan.models.weak.proposals import background_proposals
from actspan.models.weak.pseudo_labels import clean
from actspan.models.weak.smil import Smil, sample_snippets
from actspan.models.weak.two_stage import fuse
from actspan.temporal.sample import FeatureSpec, Sample
from actspan.temporal.segments import Segments, tiou
from tests.making import TIMING, draws


def random_bounds(random, count, snippets=40):
    starts = random.integers(0, snippets, count)
    return np.stack([starts, starts + random.integers(1, 9, count)], 1).astype(float)


def videos(widths, lengths_and_labels):
    random = np.random.default_rng(0)
    samples = [
        Sample(
            str(number),
            TIMING.timeline("", snippets, None, None),
            {
                name: random.normal(size=(snippets, width)).astype(np.float32)
                for name, width in widths.items()
            },
            labels=labels,
        )
        for number, (snippets, labels) in enumerate(lengths_and_labels)
    ]
    return FeatureSpec(streams=widths, timing=TIMING, snippet_seconds=0.5), samples


def loss_and_gradients(method, network, own_draws, counts=None, dtype=torch.float32):
    batch, objective = method.training_batch(own_draws), method.build_objective()
    objective.begin_step(batch.counts if counts is None else counts, 1.0)
    terms = objective(network(batch.inputs, dtype), batch.targets)
    gradients = torch.autograd.grad(sum(terms.values()), network.parameters())
    return terms, torch.cat([gradient.flatten() for gradient in gradients]), batch.counts


def test_pooling_is_roi_align_for_long_tiny_and_overhanging_proposals():
    features = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    bounds = np.array([[0, 300], [0, 0], [10.2, 10.5], [290, 310], [3, 11], [3, 11], [40.25, 171.5]])
    pooled = proposal_features(features, bounds, "concatenate", torch.float32)
    padded = torch.nn.functional.pad(torch.tensor(features).T, (100, 100))[None, :, :, None]
    tops, bottoms = (bounds + np.diff(bounds) * [-0.25, 0.25] + 99.5).T
    boxes = torch.tensor(np.stack([0 * tops, tops, 0 * tops + 1, bottoms], 1)).float()
    bins = roi_align(padded, [boxes], (12, 1)).squeeze(3).mT
    expected = torch.cat([region.amax(1) for region in bins.split([2, 8, 2], 1)], 1)
    np.testing.assert_allclose(pooled, expected, atol=2e-4)


@pytest.mark.parametrize("seed", range(8))
def test_pce_and_irc_match_plain_loops(seed):
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    bounds = [random_bounds(random, count) for count in (50, 2, 17)]
    labels = torch.tensor([[1.0, 0, 1], [0, 1, 0], [1, 1, 1]])
    logits = (8 * torch.randn(2, 69, 4, generator=generator)).requires_grad_()
    attention = torch.rand(2, 69, generator=generator)
    targets = pmil_targets(bounds, labels)

    expected_targets, expected_irc, first = [], 0, 0
    for own, video_labels in zip(bounds, labels, strict=True):
        rows, first = slice(first, first + len(own)), first + len(own)
        tious, picks = tiou(own[:, None], own), []
        for proposal in attention[0, rows].argsort(descending=True).tolist():
            if (
                attention[0, rows][proposal] > 0.5 * attention[0, rows].max()
                and not tious[proposal, picks].any()
            ):
                picks.append(proposal)
        expected_targets += tious[:, picks].max(1).tolist()
        for stream in (0, 1):
            anchors = attention[1 - stream, rows] > attention[1 - stream, rows].mean()
            for label in video_labels.nonzero().flatten():
                for cluster in torch.tensor(tious > 0)[anchors]:
                    mine, other = (
                        logits[s, rows, label][cluster].log_softmax(0) for s in (stream, 1 - stream)
                    )
                    divergence = (other.exp() * (other - mine)).detach().sum() + (
                        other.exp().detach() * (mine.detach() - mine)
                    ).sum()
                    expected_irc = expected_irc + divergence / anchors.sum() / video_labels.sum() / 6
    np.testing.assert_allclose(completeness_targets(attention[0], targets, 0.5), expected_targets, atol=1e-6)
    objective = PmilLoss(PmilConfig(loss={"lambda_irc": 1}).loss)
    objective.begin_step(torch.tensor([3]), 1.0)
    irc = objective(PmilOutputs(logits, attention, attention), targets)["irc"]
    torch.testing.assert_close(irc, expected_irc)
    torch.testing.assert_close(torch.autograd.grad(irc, logits), torch.autograd.grad(expected_irc, logits))


@pytest.mark.parametrize("widths", [{"rgb": 7, "flow": 12}, {"only": 5}])
@pytest.mark.parametrize("features", ["contrast", "concatenate", "inner"])
def test_pmil_trains_on_odd_videos_and_a_batch_is_the_sum_of_its_parts(widths, features):
    spec, samples = videos(widths, [(50, [0, 2]), (50, []), (1, [1]), (50, [1]), (50, [2])])
    random = np.random.default_rng(0)
    bounds = [random_bounds(random, 1500) / 2, random_bounds(random, 9) / 2, [], [[2, 5]], [[3, 3], [3, 3]]]
    proposals = {str(number): Segments.of(own, [0] * len(own)) for number, own in enumerate(bounds)}
    method = Pmil(PmilConfig(model={"features": features}), spec, 3, proposals)
    network = method.build_network()
    pooled = [method.precompute(network, sample, torch.float32) for sample in samples]
    assert method.training_batch(draws(pooled)).targets.counts == [1000, 9, 1, 1, 2]
    assert len(pooled[-1].precomputed.features[0]) == 1

    terms, whole, counts = loss_and_gradients(method, network, draws(pooled))
    assert ("irc" in terms) == (len(widths) == 2)
    assert whole.isfinite().all()
    parts = [
        loss_and_gradients(method, network, draws(pooled)[part], counts)[1] for part in np.s_[:2, 2:2, 2:]
    ]
    torch.testing.assert_close(sum(parts), whole, atol=1e-5, rtol=1e-4)
    with torch.no_grad():
        found = method.detect(network, samples, torch.float32)
    assert list(map(len, found)) == [3000, 0, 0, 1, 2]


@pytest.mark.parametrize("widths", [{"rgb": 7, "flow": 12}, {"only": 5}])
@pytest.mark.parametrize("model", [{}, {"network": "plain"}, {"smoothing_snippets": 13}])
def test_smil_trains_on_odd_videos_and_a_batch_is_the_sum_of_its_parts(widths, model):
    spec, samples = videos(widths, [(90, [0, 2]), (20, [0, 1, 2]), (1, [1]), (33, [])])
    method = Smil(SmilConfig(model={"attention_width": 6} | model, augment={"sampled_snippets": 20}), spec, 3)
    network = method.build_network()

    def paired():
        return [Draw(*draw[:2], follows_partner=slot == 1) for slot, draw in enumerate(draws(samples))]

    terms, whole, counts = loss_and_gradients(method, network, paired())
    assert (len(terms), counts.tolist()) == (3 if model.get("network") else 6, [4, 2])
    parts = [loss_and_gradients(method, network, paired()[part], counts)[1] for part in np.s_[:2, 2:2, 2:]]
    torch.testing.assert_close(sum(parts), whole, atol=1e-5, rtol=1e-4)
    assert loss_and_gradients(method, network, [], counts, torch.bfloat16)[1].eq(0).all()
    with torch.no_grad():
        found = method.detect(network, [replace(sample, labels=None) for sample in samples], torch.float32)
    assert all(
        own.bounds.max(initial=0) <= s.timeline.duration_seconds
        for own, s in zip(found, samples, strict=True)
    )


@pytest.mark.parametrize("rate", [0, 0.5, 0.7])
def test_dropout_keeps_its_share_and_the_mean(rate):
    kept = np.empty((301, 333), bool)
    mil.draw_kept(np.random.default_rng(0), rate, kept)
    assert kept.mean() == pytest.approx(1 - rate, abs=0.01)
    assert mil.dropout(torch.ones(kept.shape), torch.from_numpy(kept), rate).mean() == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize("total", [1, 7, 50, 1000])
def test_sampled_snippets_are_spread_in_order(total):
    chosen = sample_snippets(total, 50, np.random.default_rng(0))
    assert (np.diff(chosen) >= 0).all()
    assert chosen.max() < total
    assert np.abs(chosen - np.arange(50) * total / 50).max() <= total / 50 + 1


def test_background_proposals_are_the_runs_below_each_threshold():
    assert background_proposals(np.array([0.1, 0.4, 0.9, 0.6])).tolist() == [[0, 1], [0, 2], [0, 2], [3, 4]]


def test_fusion_averages_the_two_scores_of_a_candidate():
    smil = Segments.of([[0, 4], [0, 4], [6, 8], [9, 10]], [0, 0, 1, 0], [2, 1, 6, -3])
    fused = fuse(smil, Segments.of([[0, 4], [6, 8]], [0, 0], [0.25, 0.5]))
    rows = np.column_stack([fused.bounds, fused.labels, fused.scores]).tolist()
    assert rows == [[0, 4, 0, 0.375], [6, 8, 0, 0.25], [6, 8, 1, 0.375], [9, 10, 0, 0]]


def test_pseudo_labels_are_cleaned():
    found = Segments.of(
        [[0, 10], [0, 15], [30, 34], [40, 44], [50, 60]], [0, 0, 0, 0, 1], [0.4, 0.1, 0.3, 0.1, 0.8]
    )
    plain = {
        "own_classes": True,
        "keep_ratio": 0.5,
        "merge": False,
        "weighted": False,
        "edge_tolerance": None,
        "doubt_ratio": None,
    }

    def cleaned(**changes):
        labels = clean([found], [0], PseudoLabelConfig(**plain | changes))
        return np.column_stack([labels.segments.bounds, labels.segments.scores]).round(
            6
        ).tolist(), labels.uncertain.round(6).tolist()

    assert cleaned() == ([[0, 10, 1], [30, 34, 1]], [])
    assert cleaned(own_classes=False)[0] == [[50, 60, 1], [0, 10, 1]]
    assert cleaned(merge=True, weighted=True)[0] == [[0, 11, 1], [30, 34, 0.75]]
    assert cleaned(merge=True, edge_tolerance=0.1, doubt_ratio=0.2)[1] == [[9, 13], [40, 44]]
