import numpy as np
import pytest
import torch
from torch import nn

from actspan.models.layers import convolution, linear, rounded, unfolded_convolution
from actspan.models.method import with_each_tensor
from actspan.models.supervised import layout
from actspan.models.supervised.actionformer import receptive_reach
from actspan.models.supervised.method import Supervised
from actspan.models.supervised.ragged import fused_attention, plain_attention
from actspan.models.supervised.subject_attention import SubjectAttention, subject_rows
from actspan.temporal.sample import FeatureSpec
from actspan.workflows.recipe import build_recipe
from actspan.workflows.recipe_files import requested_keys
from tests.making import TIMING, draws, random_sample, small_method


def scrambled(network):
    """At their first values, biases and branch scales would hide most faults."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if "bias" in name or "branch_scales" in name:
                parameter.normal_(0.2, 0.4)
    return network


def gradients(method, network, samples, dtype=torch.float32):
    batch = method.training_batch(draws(samples))
    loss = sum(method.build_objective()(network(batch.inputs, dtype), batch.targets).values())
    return dict(
        zip(dict(network.named_parameters()), torch.autograd.grad(loss, network.parameters()), strict=True)
    )


def padded_sa_sam(module, scenes, subjects, present):
    """Eq. 1-2 as written: K zero-filled slots and then the group token, with the empty slots masked."""
    tokens = torch.cat([subjects, scenes[:, None]], dim=1)
    hidden = nn.functional.pad(~present, (0, 1))[:, None, None]
    tokens = module.projection(tokens) if module.projection else tokens
    for layer in module.layers:
        projected = layer.queries_keys_values(layer.attention_norm(tokens)).chunk(3, dim=-1)
        queries, keys, values = (part.unflatten(-1, (layer.heads, -1)).transpose(1, 2) for part in projected)
        scores = (queries @ keys.mT / keys.shape[-1] ** 0.5).masked_fill(hidden, -torch.inf)
        tokens = tokens + layer.output((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        feed_forward = layer.feed_forward
        tokens = tokens + feed_forward.contract(
            nn.functional.gelu(feed_forward.expand(layer.feed_forward_norm(tokens)))
        )
    return tokens[:, -1]


@pytest.mark.parametrize(
    ("slots", "depth", "inputs", "width"), [(6, 3, 128, 128), (1, 1, 8, 8), (8, 2, 24, 192)]
)
def test_sa_sam_matches_a_padded_version(slots, depth, inputs, width):
    sample = random_sample(np.random.default_rng(slots), 70, inputs)
    assert {0, 8} <= set(sample.subjects.counts)
    module = scrambled(SubjectAttention(inputs, width, depth))
    assert module.layers[0].heads == max(1, width // 64)
    padded = torch.zeros(70, 8, inputs)
    present = torch.arange(8) < torch.from_numpy(sample.subjects.counts)[:, None]
    padded[present] = torch.from_numpy(sample.subjects.tokens)
    expected = padded_sa_sam(
        module, torch.from_numpy(sample.streams["x"]), padded[:, :slots], present[:, :slots]
    )

    kept = sample.subjects.take(np.arange(70), slots)
    ours = module(subject_rows(sample.streams["x"], kept.counts, kept.tokens, slots), torch.float32)[:70]
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=1e-5)
    direction = torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, module.parameters(), direction),
        torch.autograd.grad(expected, module.parameters(), direction),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("name", ["actionformer", "petal"])
@pytest.mark.parametrize(
    "model", [{}, {"resize_to": 24, "position_encoding": True, "global_top_level": True}]
)
def test_a_videos_output_does_not_depend_on_its_batch(name, model):
    method, random = small_method(name, **model), np.random.default_rng(0)
    network = scrambled(method.build_network())
    samples = [
        random_sample(random, snippets) for snippets in random.permutation([*range(1, 36), 63, 64, 65, 300])
    ]
    lengths = np.array([model.get("resize_to", sample.timeline.snippets) for sample in samples])
    with torch.no_grad():
        together = torch.cat(network(method.prediction_inputs(samples)), dim=1)
        pieces = together.split(layout.level_lengths(lengths, 6).ravel().tolist())
        for video, sample in enumerate(samples):
            alone = torch.cat(network(method.prediction_inputs([sample])), dim=1)
            torch.testing.assert_close(torch.cat(pieces[video :: len(samples)]), alone, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("head_convolutions", [1, 3, 4])
def test_training_regresses_the_positive_points_as_prediction_would(head_convolutions):
    method, random = small_method(head_convolutions=head_convolutions, drop_path=0), np.random.default_rng(1)
    method.config.augment = method.config.augment.model_copy(update={"min_crop_ratio": 1})
    network = scrambled(method.build_network())
    network.detector.regressor.output.bias.data += 5  # clear of the ReLU
    samples = [random_sample(random, snippets) for snippets in (200, 3, 9, 40, 1, 77)]
    batch = method.training_batch(draws(samples))
    everywhere = network(method.prediction_inputs(samples)).offsets
    assert 0 < len(batch.targets.positives) < len(everywhere) / 10
    torch.testing.assert_close(network(batch.inputs).offsets, everywhere[batch.targets.positives])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_empty_batch_gives_every_parameter_a_zero_gradient(dtype):
    method = small_method()
    for gradient in gradients(method, scrambled(method.build_network()), [], dtype).values():
        assert gradient.eq(0).all()


def test_bf16_gradients_follow_fp32_over_thousands_of_rows():
    method, random = small_method(width=32), np.random.default_rng(2)
    network = scrambled(method.build_network())
    samples = [random_sample(random, 2000, 32) for _ in range(3)]
    exact, coarse = (gradients(method, network, samples, dtype) for dtype in (torch.float32, torch.bfloat16))
    for name in (name for name in exact if "classifier" in name):
        assert (coarse[name] - exact[name]).norm() < 0.03 * exact[name].norm(), name


def test_standardising_undoes_any_offset_and_scale():
    method, sample = (
        small_method("actionformer", standardise=True),
        random_sample(np.random.default_rng(3), 50),
    )
    outputs = []
    for scale, offset in ((1, 0), (300, 10_000), (1e-5, 0)):
        moved = type(sample)(sample.video, sample.timeline, {"x": sample.streams["x"] * scale + offset})
        torch.manual_seed(0)
        outputs.append(method.build_network([moved])(method.prediction_inputs([moved])).logits)
    torch.testing.assert_close(outputs[1:], outputs[:1] * 2, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("recipe", "inputs", "classes", "published"),
    [("actionformer-thumos14", 2048, 20, 29_251_612), ("actionformer-activitynet13", 512, 1, 6_943_497)],
)
def test_published_recipes_have_the_published_number_of_parameters(recipe, inputs, classes, published):
    features = FeatureSpec(streams={"x": inputs}, timing=TIMING, snippet_seconds=1)
    with torch.device("meta"):
        network = Supervised(build_recipe(requested_keys(recipe)), features, classes).build_network()
    assert sum(parameter.numel() for parameter in network.parameters()) == published


@pytest.mark.parametrize(("levels", "window", "snippets"), [(1, 3, 101), (3, 5, 700), (4, 9, 1203)])
def test_a_long_video_in_windows_gives_what_it_gives_whole(monkeypatch, levels, window, snippets):
    method, sample = (
        small_method(levels=levels, window=window),
        random_sample(np.random.default_rng(0), snippets),
    )
    network, reach = method.build_network().requires_grad_(False), receptive_reach(method.config.model)
    for block in network.detector.blocks:
        block.branch_scales.fill_(1)
    (whole,) = method._outputs(network, [sample], torch.float32)
    for ours, expected in zip(
        method._outputs_in_windows(network, sample, torch.float32, reach, reach), whole, strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    (expected,) = method.detect(network, [sample], torch.float32)
    monkeypatch.setattr("actspan.models.supervised.method.WINDOW_SNIPPETS", 1)
    np.testing.assert_allclose(
        method.detect(network, [sample], torch.float32)[0].scores[:5], expected.scores[:5], atol=1e-5
    )


def test_the_forms_that_depend_on_the_hardware_agree():
    torch.manual_seed(0)
    hidden = layout.band(np.array([5, 40, 1]), radius=3).hidden
    blocks = torch.randn(2, 2, 32, 8), *torch.randn(2, 2, 2, 38, 8)
    torch.testing.assert_close(fused_attention(*blocks, hidden), plain_attention(*blocks, hidden))
    for weight, padding in ((torch.randn(5, 3, 4), 1), (torch.randn(4, 3, 1), 0)):
        arguments = torch.randn(2, 9, 4), weight, torch.randn(len(weight)), padding
        torch.testing.assert_close(unfolded_convolution(*arguments), convolution(*arguments))
    product = torch.randn(3, 300, 256), torch.randn(256, 256) / 16, torch.randn(256)
    torch.testing.assert_close(linear(*product), torch.nn.functional.linear(*product), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["petal", "actionformer"])
def test_batches_for_cuda_graphs_have_one_shape_and_the_usual_gradients(kind):
    method, random, shapes = (
        small_method(kind, levels=4, subject_dropout=0.5),
        np.random.default_rng(0),
        set(),
    )
    network, objective = method.build_network(), method.build_objective()
    for block in network.detector.blocks:
        block.branch_scales.data.fill_(1)
    for lengths in ([1, 1, 1], [33, 64, 7], [1, 100, 31], [171, 170, 171]):
        samples = [random_sample(random, length, max_subjects=2 * (sum(lengths) < 500)) for length in lengths]
        results = []
        for own in (method, method.for_graphs()):
            batch = own.training_batch(draws(samples))
            loss = sum(objective(network(batch.inputs), batch.targets).values())
            results.append((loss, *torch.autograd.grad(loss, list(network.parameters()))))
        torch.testing.assert_close(*results, atol=1e-5, rtol=1e-3)
        shapes.add(with_each_tensor(batch.inputs, lambda tensor: tensor.shape))
    assert len(shapes) == 1


def test_an_edge_that_is_negative_everywhere_still_learns():
    method = small_method(revive_offsets=True)
    assert requested_keys("petal-weak")["model.revive_offsets"]
    network, batch = (
        method.build_network(),
        method.training_batch(draws([random_sample(np.random.default_rng(0), 50)])),
    )
    bias = network.detector.regressor.output.bias
    bias.data[1] = -100
    outputs = network(batch.inputs)
    method.build_objective()(outputs, batch.targets)["regression"].backward()
    assert (outputs.offsets[:, 1] == 0).all()
    assert bias.grad[1] < 0


def test_rounding_the_weights_once_changes_no_output_and_leaves_the_network_alone():
    method = small_method()
    network = scrambled(method.build_network())
    inputs = method.prediction_inputs([random_sample(np.random.default_rng(0), 50)])
    copy = rounded(network, torch.bfloat16)
    assert copy.detector.blocks[0].attention.weight.dtype == torch.bfloat16
    outputs = [own(inputs, torch.bfloat16) for own in (copy, network)]
    torch.testing.assert_close(*outputs, atol=0, rtol=0)
    assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}
