"""A model's `config.json`: with its weights, all that prediction needs."""

from typing import Annotated

from pydantic import Field

from actspan.errors import ActspanError
from actspan.models.supervised.config import SupervisedConfig
from actspan.models.weak.config import SmilConfig, TwoStageConfig
from actspan.schema import Versioned
from actspan.temporal.sample import FeatureSpec

WEIGHTS, CARD, TRAINED_ON = "model.safetensors", "config.json", "trained_on.npy"
# Covers 24 against 30 fps, which THUMOS14 mixes.
MAX_STEP_RATIO = 1.26
DEFAULT_THRESHOLD = 0.3  # where no validation data can choose one

Architecture = Annotated[SupervisedConfig | SmilConfig | TwoStageConfig, Field(discriminator="method")]


class ModelCard(Versioned):
    architecture: Architecture
    classes: list[str]
    features: FeatureSpec
    score_threshold: float
    weights_crc32: int = 0

    def require_fit(self, given: FeatureSpec, source: str) -> None:
        """Streams pair by name. Where either side has only one, its name does not matter."""
        own = self.features
        if (ours := own.extraction) and (theirs := given.extraction):
            if (ours.encoder_digest, ours.size_pixels) != (theirs.encoder_digest, theirs.size_pixels):
                raise ActspanError(
                    f"The model expects features from the encoder {ours.encoder!r} (weights "
                    f"{ours.encoder_digest}, {ours.size_pixels} px), but those of {source} are from "
                    f"{theirs.encoder!r} (weights {theirs.encoder_digest}, {theirs.size_pixels} px)."
                )
            if given.timing != own.timing:
                raise ActspanError(
                    f"The model expects features cut with {own.timing}, but {source} has {given.timing}."
                )
        if (given.width != own.width) or (
            min(len(given.streams), len(own.streams)) > 1 and given.streams != own.streams
        ):
            raise ActspanError(
                f"The model expects streams of widths {own.streams}, but {source} has {given.streams}."
            )
        if self.architecture.method == "petal" and (
            given.subject_stream is None
            or len(given.streams) != len(own.streams)
            or (len(own.streams) > 1 and given.subject_stream != own.subject_stream)
        ):
            raise ActspanError(
                f"PETAL needs the subjects of stream {own.subject_stream!r}, which {source} lacks. Give "
                "--boxes."
            )
        is_resized = isinstance(self.architecture, SupervisedConfig) and self.architecture.model.resize_to
        steps = sorted([given.snippet_seconds, own.snippet_seconds])
        if not is_resized and given.timing != own.timing and steps[1] > MAX_STEP_RATIO * steps[0]:
            raise ActspanError(
                f"The model expects a snippet every {own.snippet_seconds:.3g} s ({own.timing}), but "
                f"{source} has one every {given.snippet_seconds:.3g} s ({given.timing})."
            )
