import atexit
import gc
import json
import sys

import actspan
from actspan.cli.arguments import AsJson, DetectionsFile, LabelFps, Protocol, ScoredSubset, Tiers, Tiou, Truth


def evaluate(
    detections: DetectionsFile,
    truth: Truth,
    subset: ScoredSubset = None,
    protocol: Protocol = "standard",
    tiou: Tiou = None,
    label_fps: LabelFps = None,
    tier: Tiers = None,
    as_json: AsJson = False,
) -> None:
    """Score detections: mAP, and each class's AP and recall."""
    # It keeps what it reads until it exits, and looking for cycles in that would be a fifth of its time.
    gc.disable()
    atexit.register(gc.freeze)
    scores = actspan.evaluate(
        detections, truth, subset=subset, protocol=protocol, tiou=tiou, label_fps=label_fps, tiers=tier or ()
    )
    for note in scores.notes:
        print(note, file=sys.stderr)
    print(json.dumps(scores.to_dict(), indent=2) if as_json else scores)
