"""A model's folder: `model.safetensors`, then `config.json`, which vouches for it."""

import zlib

from safetensors import torch as safetensors
from torch import Tensor, nn

from actspan import storage
from actspan.documents import read_document, write_document
from actspan.errors import ActspanError
from actspan.models.card import ModelCard
from actspan.models.method import Method
from actspan.models.supervised import Supervised
from actspan.storage import Location
from actspan.tracking.artifacts import model_folder

WEIGHTS, CARD = "model.safetensors", "config.json"


def method_of(card: ModelCard) -> Method:
    return Supervised(card.architecture, card.features, len(card.classes))


def save_model(location: Location, card: ModelCard, network: nn.Module) -> None:
    weights = safetensors.save({name: value.cpu() for name, value in network.state_dict().items()})
    storage.write(storage.join(location, WEIGHTS), weights)
    write_document(
        storage.join(location, CARD), card.model_copy(update={"weights_crc32": zlib.crc32(weights)})
    )


def load_model(location: Location) -> tuple[ModelCard, nn.Module]:
    with model_folder(location) as folder:
        if not storage.exists(storage.join(folder, CARD)):
            inside = storage.join(location, "model")
            hint = f" Did you mean {inside}?" if storage.exists(storage.join(folder, "model", CARD)) else ""
            raise ActspanError(f"{location} is not a model: it has no {CARD}.{hint}")
        card = read_document(ModelCard, storage.join(folder, CARD))
        weights = storage.read(storage.join(folder, WEIGHTS))
    if zlib.crc32(weights) != card.weights_crc32:
        raise ActspanError(f"{storage.join(location, WEIGHTS)} is damaged, or belongs to another {CARD}.")
    return card, network_with(card, safetensors.load(weights), str(location))


def network_with(card: ModelCard, weights: dict[str, Tensor], source: str) -> nn.Module:
    network = method_of(card).build_network()
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ActspanError(
            f"The weights in {source} do not fit: {str(error).splitlines()[1].strip():.300}"
        ) from error
    return network
