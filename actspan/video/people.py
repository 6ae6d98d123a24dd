"""Finds the people in a frame, with any Hugging Face object detector."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from torch import Tensor
from torchvision.ops import nms

from actspan.errors import ActspanError, listing
from actspan.video import pretrained
from actspan.video.pretrained import Normaliser, OncePerFrame
from actspan.video.snippets import Size

PERSON_LABELS = ("person", "people", "pedestrian", "human")
MIN_SCORE, SAME_PERSON_IOU = 0.5, 0.5
# A person too small to find at this size covers a fraction of one cell of the encoder's map.
MAX_SHORT_SIDE_PIXELS, MAX_LONG_SIDE_PIXELS, MIN_SIDE_PIXELS = 320, 640, 64
BATCH_FRAMES = {"cpu": 8, "cuda": 64}


class PersonDetector:
    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self.name = pretrained.full_name(name)
        model, self._processor = pretrained.load(
            transformers.AutoModelForObjectDetection, self.name, "detector"
        )
        labels = model.config.id2label
        self._people = [index for index, label in labels.items() if label.strip().lower() in PERSON_LABELS]
        if len(labels) == 1:
            self._people = list(labels)
        if not self._people:
            raise ActspanError(
                f"The detector {name!r} has no class 'person'. It has {listing(labels.values())}."
            )
        self._model = model.to(device, dtype).to(memory_format=torch.channels_last)
        self._normalise = Normaliser(self._processor, device, dtype)
        self._batch_frames = BATCH_FRAMES[device.type]

    def input_size(self, frame: Size) -> Size:
        """The detector's own, if that is fixed. Otherwise the frame's, shrunk if it is large."""
        if (fixed := self._processor.size).get("height"):
            return fixed["width"], fixed["height"]
        scale = min(1, MAX_SHORT_SIDE_PIXELS / min(frame), MAX_LONG_SIDE_PIXELS / max(frame))
        width, height = (max(MIN_SIDE_PIXELS, round(side * scale / 16) * 16) for side in frame)
        return width, height

    def finder(self) -> OncePerFrame[np.ndarray]:
        """For one video. Gives each frame's corners [people, 4], as fractions of the frame."""
        return OncePerFrame(self._detect, self._batch_frames)

    def _detect(self, pictures: list[np.ndarray]) -> Sequence[np.ndarray]:
        outputs = self._model(pixel_values=self._normalise(pictures))
        outputs.logits, outputs.pred_boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        found = self._processor.post_process_object_detection(outputs, MIN_SCORE, [(1, 1)] * len(pictures))
        return list(map(self._distinct_people, found))

    def _distinct_people(self, found: dict[str, Tensor]) -> np.ndarray:
        """On small frames DETR boxes one person several times, which would fill the subjects' slots."""
        is_person = torch.isin(found["labels"], torch.tensor(self._people))
        corners = found["boxes"][is_person].clamp(0, 1)
        return corners[nms(corners, found["scores"][is_person], SAME_PERSON_IOU)].numpy()
