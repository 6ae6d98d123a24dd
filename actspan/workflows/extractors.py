"""Loads the models that extraction needs, and runs them on one video after another."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from actspan.datasets.boxes import PixelBoxes
from actspan.datasets.pieces import Pieces
from actspan.distributed.config import Precision
from actspan.documents import validated
from actspan.errors import UnreadableVideoError
from actspan.temporal.extraction import Extraction
from actspan.temporal.timeline import Timing

if TYPE_CHECKING:
    from actspan.video.extractor import Extractor


@dataclass(frozen=True)
class ExtractorSpec:
    encoder: str
    detector: str | None
    timing: Mapping[str, float | None]  # `Timing`'s fields; None takes the encoder's default
    flow: bool
    precision: Precision

    def load(self) -> "Extractor":
        import actspan.video  # noqa: F401 (names the missing extra before anything slow)
        from actspan.distributed.hardware import compute_dtype, local_device, tune_process
        from actspan.video.encoders import load_encoder
        from actspan.video.extractor import Extractor
        from actspan.video.people import PersonDetector

        tune_process()
        device = local_device()
        dtype = compute_dtype(self.precision, device)
        encoder = load_encoder(self.encoder, device, dtype)
        chosen = {key: value for key, value in self.timing.items() if value is not None}
        timing = validated(Timing, encoder.timing_with(chosen), "The timing")
        detector = None if self.detector is None else PersonDetector(self.detector, device, dtype)
        return Extractor(encoder, detector, timing, self.flow)


class Task(NamedTuple):
    video: str
    file: str
    boxes: PixelBoxes | None
    piece: str


Outcome = tuple[Task, str | None]  # and why its video cannot be read


@dataclass
class PieceMaker:
    spec: ExtractorSpec
    pieces: Pieces

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def describe(self) -> tuple[Extraction, Timing]:
        return self._extractor.settings, self._extractor.timing

    def make(self, task: Task, show: Callable[[str], None] = lambda status: None) -> Outcome:
        try:
            sample = self._extractor.extract(task.video, task.file, task.boxes, show)
        except UnreadableVideoError as error:
            return task, str(error)
        self.pieces.save(task.piece, sample)
        return task, None

    def make_all(self, tasks: list[Task], show: Callable[[str], None]) -> Iterator[Outcome]:
        return (self.make(task, show) for task in tasks)

    @cached_property
    def _extractor(self) -> "Extractor":
        return self.spec.load()


def unreadable_report(faults: Mapping[str, str]) -> str:
    lines = [
        f"  {file if file.isprintable() else repr(file)}: {cause}" for file, cause in sorted(faults.items())
    ]
    return "\n".join([f"{len(faults)} video(s) cannot be read:", *lines])
