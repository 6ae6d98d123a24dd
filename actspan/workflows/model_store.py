"""A model's folder: `model.safetensors`, then `config.json`, which vouches for it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from safetensors import torch as safetensors
from torch import Tensor, nn
from zlib_ng import zlib_ng

from actspan import storage
from actspan.console import note
from actspan.distributed.config import Precision
from actspan.distributed.hardware import local_device, tune_process
from actspan.distributed.inference import Predictor, without_answers
from actspan.distributed.ranks import Ranks
from actspan.documents import read_document, write_document
from actspan.errors import ActspanError
from actspan.models.card import CARD, WEIGHTS, ModelCard
from actspan.models.method import Detector
from actspan.models.supervised.method import Supervised
from actspan.models.weak.config import SmilConfig, TwoStageConfig
from actspan.models.weak.smil import Smil
from actspan.models.weak.two_stage import TwoStage
from actspan.schema import flattened
from actspan.storage import Location
from actspan.temporal.sample import Sample
from actspan.temporal.segments import Segments
from actspan.tracking.artifacts import model_folder
from actspan.workflows.recipe import from_keys
from actspan.workflows.recipe_files import place_key


def detector_of(card: ModelCard, proposals: Mapping[str, Segments] | None = None) -> Detector:
    """`proposals` stand in for a P-MIL model's own first stage."""
    config, classes = card.architecture, len(card.classes)
    if isinstance(config, TwoStageConfig):
        return TwoStage(config, card.features, classes, proposals)
    if isinstance(config, SmilConfig):
        return Smil(config, card.features, classes)
    return Supervised(config, card.features, classes)


def revealed_to(card: ModelCard) -> Callable[[Sample], Sample]:
    """What a model may know of the video that it predicts: nothing, but for the paper's upper bound."""
    if isinstance(card.architecture, TwoStageConfig) and card.architecture.decode.scorer == "truth":
        note("decode.scorer=truth scores proposals by the annotations: an upper bound, and not a prediction.")
        return lambda sample: replace(sample, labels=None)
    return without_answers


def local_predictor(
    card: ModelCard,
    network: nn.Module,
    precision: Precision = "auto",
    proposals: Mapping[str, Segments] | None = None,
) -> Predictor:
    """In this process, on its GPU if it has one."""
    tune_process()
    ranks = Ranks(device=local_device())
    return Predictor(detector_of(card, proposals), network.to(ranks.device), ranks, precision)


def with_decoding(card: ModelCard, overrides: Mapping[str, object]) -> ModelCard:
    keys = flattened(card.architecture.model_dump())
    known = [key for key in keys if "decode." in key]
    keys |= {place_key(key, known, "The overrides"): value for key, value in overrides.items()}
    return card.model_copy(update={"architecture": from_keys(type(card.architecture), keys, "The overrides")})


def save_model(location: Location, card: ModelCard, network: nn.Module) -> None:
    weights = safetensors.save({name: value.cpu() for name, value in network.state_dict().items()})
    storage.write(storage.join(location, WEIGHTS), weights)
    write_document(
        storage.join(location, CARD), card.model_copy(update={"weights_crc32": zlib_ng.crc32(weights)})
    )


def load_model(location: Location) -> tuple[ModelCard, nn.Module]:
    with model_folder(location) as folder:
        if not storage.exists(storage.join(folder, CARD)):
            inside = storage.join(location, "model")
            hint = f" Did you mean {inside}?" if storage.exists(storage.join(folder, "model", CARD)) else ""
            raise ActspanError(f"{location} is not a model: it has no {CARD}.{hint}")
        card = read_document(ModelCard, storage.join(folder, CARD))
        with storage.on_disk(storage.join(folder, WEIGHTS)) as file:
            if zlib_ng.crc32(storage.view(file)) != card.weights_crc32:
                raise ActspanError(
                    f"{storage.join(location, WEIGHTS)} is damaged, or belongs to another {CARD}."
                )
            # These are mapped, and the file may change while the model is in use.
            weights = {name: value.clone() for name, value in safetensors.load_file(file).items()}
    return card, network_with(card, weights, str(location))


def network_with(card: ModelCard, weights: dict[str, Tensor], source: str) -> nn.Module:
    try:
        return detector_of(card).network_with(
            {name: own.float().contiguous() for name, own in weights.items()}
        )
    except RuntimeError as error:
        raise ActspanError(
            f"The weights in {source} do not fit: {str(error).splitlines()[1].strip():.300}"
        ) from error
