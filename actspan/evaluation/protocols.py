"""The conventions under which published scores were measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actspan.errors import ActspanError
from actspan.temporal.segments import overlap_pairs

ProtocolName = Literal["standard", "thumos14-weak"]
WEAK_SNIPPETS_PER_SECOND = 25 / 16
MAX_THRESHOLDS = 100


@dataclass(frozen=True)
class Protocol:
    default_tiou: str
    truth_bounds: Callable[[np.ndarray], np.ndarray] = np.asarray
    detection_bounds: Callable[[np.ndarray], np.ndarray] = np.asarray
    drops_ambiguous: bool = False

    def clear_of_ambiguous(
        self, videos: np.ndarray, bounds: np.ndarray, span_videos: np.ndarray, spans: np.ndarray
    ) -> np.ndarray:
        """[detections] bool. Takes converted `bounds`, and ambiguous `spans` in seconds."""
        clear = np.ones(len(videos), bool)
        if self.drops_ambiguous:
            snippets, spans = np.trunc(bounds), self.truth_bounds(spans)
            found, span = overlap_pairs(span_videos, spans, videos, snippets)
            shared = np.minimum(snippets[found, 1], spans[span, 1]) > np.maximum(
                snippets[found, 0], spans[span, 0]
            )
            clear[found[shared]] = False
        return clear


PROTOCOLS = {
    "standard": Protocol("0.3:0.7"),
    "thumos14-weak": Protocol(
        "0.1:0.7",
        truth_bounds=lambda seconds: np.round(seconds * WEAK_SNIPPETS_PER_SECOND),
        detection_bounds=lambda seconds: np.round(seconds * WEAK_SNIPPETS_PER_SECOND, 2),
        drops_ambiguous=True,
    ),
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise ActspanError(f"There is no protocol {name!r}. Choose {' or '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]


def parse_tious(text: str) -> list[float]:
    """`0.5`, `0.1:0.7` or `0.5:0.95:0.05`, with both ends included."""
    fault = ActspanError(
        f"tIoU {text!r} is not FIRST[:LAST[:STEP]], above 0 and up to 1, in whole steps: "
        "for example 0.5, 0.3:0.7 or 0.5:0.95:0.05."
    )
    try:
        parts = [float(part) for part in text.split(":")]
        first, last, step = parts + [parts[0], 0.1][len(parts) - 1 :]
    except ValueError:
        raise fault from None
    if not (0 < first <= last <= 1 and 0 < step <= 1):
        raise fault
    steps = (last - first) / step
    if steps > MAX_THRESHOLDS or abs(steps - round(steps)) > 1e-6:
        raise fault
    return [round(first + i * step, 10) for i in range(round(steps) + 1)]
