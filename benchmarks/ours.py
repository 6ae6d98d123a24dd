"""Measurements of actspan that need its Python API."""

import math

import numpy as np
import torch
from timing import mean_seconds
from torch.utils.flop_counter import FlopCounterMode

import actspan
from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import plan_for
from actspan.datasets.readers import read_annotations
from actspan.distributed.hardware import local_device, tune_process
from actspan.distributed.loader import Loader
from actspan.distributed.ranks import Ranks
from actspan.evaluation.detection_files import read_detections
from actspan.evaluation.scores import score
from actspan.models.method import to_device
from actspan.models.weak.pmil import Pmil
from actspan.workflows.inputs import read_proposals
from actspan.workflows.model_store import detector_of, load_model

COUNTED_STEPS = 4


def product_flops_per_second(precision):
    """The best of a large matrix product and the same as a convolution, which the CPU runs through oneDNN."""
    tune_process()
    device, dtype = local_device(), {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    image = matrix[None, None].permute(0, 3, 1, 2)
    forms = torch.mm, lambda _, weight: torch.conv2d(image, weight[..., None, None])
    return (
        2
        * side**3
        / min(mean_seconds(lambda _, form=form: form(matrix, matrix), range(8), 2) for form in forms)
    )


def backward_flops(output_shape, _, weight_shape, *others, **__):
    """Torch's own count takes a depthwise convolution for a dense one."""
    return 2 * math.prod(output_shape) * math.prod(weight_shape[1:]) * sum(others[-1][:2])


def step_flops(model, data, batch_size, proposals=None):
    """Of the network's products, forwards and backwards, in a mean step."""
    (card, network), dataset = load_model(model), Dataset(data)
    method = detector_of(card)
    if proposals:
        method = Pmil(
            card.architecture, card.features, len(card.classes), read_proposals([proposals], card.classes)
        )
        network = network["pmil"]
    plan = plan_for(dataset, np.arange(len(dataset)), batch_size, 0, method.pairs(batch_size))
    loader = Loader(dataset, plan, method, lambda sample: method.precompute(network, sample, torch.float32))
    steps = list(loader.hands(range(max(COUNTED_STEPS, plan.steps_per_epoch)), Ranks(), 1))
    network.to("meta")
    with FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution_backward: backward_flops}
    ) as counter:
        for (hand,) in steps:
            sum(output.sum() for output in network(to_device(hand.batch.inputs, "meta"))).backward()
    return counter.get_total_flops() / len(steps)


def prediction(model, data, precision):
    """Each video's share of a whole call, loading the model included."""
    return mean_seconds(lambda _: actspan.predict(model, data, precision=precision), range(3), 1) / len(
        Dataset(data)
    )


def scoring(detections, truth):
    found, known = read_detections(detections), read_annotations(truth)
    return mean_seconds(lambda _: score(found, known, tiou="0.1:0.7"), range(6), 1)
