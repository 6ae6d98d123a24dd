"""How `actspan extract` made some features. Data and models carry this, so that it can be done again."""

from typing import Annotated

from pydantic import Field

from actspan.schema import Strict

DEFAULT_ENCODER, DEFAULT_DETECTOR = "facebook/dinov2-small", "facebook/detr-resnet-50"
RGB, FLOW = "rgb", "flow"


class Extraction(Strict):
    encoder: str  # a Hugging Face id, or a folder
    encoder_digest: str  # of its weights
    size_pixels: Annotated[int, Field(ge=8, le=4096)]  # the side of the square that it sees
    detector: str | None  # None: the boxes were given, or there are none
    flow: bool
