"""One video file in, one sample out: decoding runs ahead, while the models work on batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from actspan import storage
from actspan.datasets.boxes import NO_BOXES, FrameBoxes, PixelBoxes, in_frame
from actspan.datasets.stream import run_ahead
from actspan.datasets.subjects import pool_maps, subjects_near
from actspan.errors import ActspanError, UnreadableVideoError
from actspan.temporal.extraction import FLOW, RGB, Extraction
from actspan.temporal.sample import Sample, Subjects
from actspan.temporal.timeline import Timing
from actspan.video.decoding import showings
from actspan.video.encoders import Encoder
from actspan.video.people import PersonDetector
from actspan.video.snippets import Slider, Snippet, Window

MAX_WINDOW_FRAMES, MAX_FPS = 1024, 1000

# Gives each snippet's number of subjects [snippets], and their corners [subjects, 4].
SubjectFinder = Callable[[list[Snippet]], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Extractor:
    encoder: Encoder
    detector: PersonDetector | None
    timing: Timing
    flow: bool

    def __post_init__(self) -> None:
        self._window  # noqa: B018 (refuses a faulty timing before any video is read)

    @property
    def settings(self) -> Extraction:
        return Extraction(
            encoder=self.encoder.name,
            encoder_digest=self.encoder.digest,
            size_pixels=self.encoder.size_pixels,
            detector=self.detector.name if self.detector else None,
            flow=self.flow,
        )

    @torch.inference_mode()
    def extract(
        self,
        video: str,
        file: str,
        boxes: PixelBoxes | None = None,
        show: Callable[[str], None] = lambda status: None,
    ) -> Sample:
        """Features are rounded to float16, as they are stored."""
        slider, find_subjects = Slider(self._window), self._subject_finder(boxes)
        makers = {stream: self.encoder.map_maker() for stream in (RGB, FLOW)[: 1 + self.flow]}
        rows, people = {stream: _Rows() for stream in makers}, [_Rows() for _ in range(3)]
        with storage.on_disk(file) as path:
            for batch in run_ahead(self._batches(slider.slide(showings(path, self.timing.fps or 0)))):
                frames = [snippet.frames for snippet in batch]
                maps = makers[RGB](frames, [snippet.rgb for snippet in batch])
                if self.flow:
                    flow_maps = makers[FLOW](frames, [snippet.flow for snippet in batch])
                    rows[FLOW].append(_stored(flow_maps.mean((1, 2)).cpu().numpy()))
                counts, corners = find_subjects(batch)
                scenes, tokens = pool_maps(maps.cpu().numpy(), counts, corners)
                rows[RGB].append(_stored(scenes))
                for kept, new in zip(people, (counts, _stored(tokens), corners), strict=True):
                    kept.append(new)
                show(f"{video!r:.40} at {timedelta(seconds=round(slider.duration_seconds))}")
        streams = {stream: own.array() for stream, own in rows.items()}
        timeline = self.timing.timeline(video, len(streams[RGB]), slider.duration_seconds, None)
        has_subjects = boxes is not None or self.detector is not None
        subjects = Subjects(*map(_Rows.array, people)) if has_subjects else None
        return Sample(video, timeline, streams, subjects)

    @cached_property
    def _window(self) -> Window:
        stride, length, fps = (value or 0 for value in self.timing.model_dump(exclude={"span"}).values())
        if stride % 1 or length % 1 or not (0 < length <= MAX_WINDOW_FRAMES and 0 < fps <= MAX_FPS):
            raise ActspanError(
                f"Cannot extract with {self.timing}. --stride and --window are whole frames, the window at "
                f"most {MAX_WINDOW_FRAMES}, and --fps is at most {MAX_FPS}."
            )
        return Window(
            int(stride),
            int(length),
            self.encoder.seen_ticks(int(stride), int(length)),
            self.encoder.size_pixels,
            self.flow,
            self.detector.input_size if self.detector else None,
        )

    def _batches(self, snippets: Iterator[Snippet]) -> Iterator[list[Snippet]]:
        while batch := list(islice(snippets, self.encoder.batch_frames)):
            yield batch

    def _subject_finder(self, given: PixelBoxes | None) -> SubjectFinder:
        detect = self.detector.finder() if self.detector else None
        fractions: FrameBoxes | None = None

        def find(batch: list[Snippet]) -> tuple[np.ndarray, np.ndarray]:
            nonlocal fractions
            centres = np.array([snippet.centre_frame for snippet in batch])
            if given is not None:
                fractions = fractions or in_frame(given, batch[0].centre_size)
                step_seconds = self._window.stride_ticks / (self.timing.fps or 1)
                return subjects_near(fractions, centres, step_seconds * batch[-1].centre_fps / 2)
            if detect is None:
                return subjects_near(NO_BOXES, centres, 0)
            found = detect(
                {own.centre_frame: own.centre_picture for own in batch if own.centre_picture is not None}
            )
            frames = np.repeat(list(found), list(map(len, found.values())))
            return subjects_near(FrameBoxes(frames, np.concatenate(list(found.values()))), centres, 0)

        return find


class _Rows:
    """One growing block. Thousands of small arrays, among the frames' large ones, would split the heap."""

    def __init__(self) -> None:
        self._bytes, self._last = bytearray(), np.zeros(0)

    def append(self, rows: np.ndarray) -> None:
        self._bytes += rows.tobytes()
        self._last = rows

    def array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._last.dtype).reshape(-1, *self._last.shape[1:])


def _stored(features: np.ndarray) -> np.ndarray:
    if not (np.abs(features) <= np.finfo(np.float16).max).all():
        raise UnreadableVideoError("the encoder's output for it is not finite, or too large for float16")
    return features.astype(np.float16)
