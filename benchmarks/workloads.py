"""Random features in the shapes of THUMOS14 and ActivityNet. `scale` multiplies the videos' lengths."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actspan.datasets.annotations import Annotations, Video
from actspan.datasets.readers import read_annotations
from actspan.datasets.writer import DatasetWriter
from actspan.temporal.sample import FeatureSpec, Sample, Subjects
from actspan.temporal.segments import Segments
from actspan.temporal.timeline import Timing

I3D = Timing(stride_frames=4, window_frames=16, fps=30)
WEAK_I3D = Timing(stride_frames=16, window_frames=16, fps=25)
TSP = Timing(stride_frames=16, window_frames=16, fps=15)
SUBJECT_SHARES = 0.12, 0.38, 0.18, 0.10, 0.07, 0.05, 0.10  # of snippets with 0 to 6 people: assumed


def write(out, known, timing, streams, with_subjects=False):
    def sample(video):
        random = np.random.default_rng(list(video.id.encode()))
        frames = round(video.duration_seconds * timing.fps)
        snippets = max(1, int((frames - timing.window_frames) // timing.stride_frames) + 1)
        rows = {name: random.random((snippets, width), np.float32) for name, width in streams.items()}
        subjects = None
        if with_subjects:
            counts = random.choice(len(SUBJECT_SHARES), snippets, p=SUBJECT_SHARES)
            tokens = random.random((counts.sum(), *streams.values()), np.float32)
            subjects = Subjects(counts, tokens, np.zeros((len(tokens), 4), np.float32))
        return Sample(
            video.id, timing.timeline(video.id, snippets, video.duration_seconds, None), rows, subjects
        )

    subject_stream = next(iter(streams)) if with_subjects else None
    features = FeatureSpec(streams=streams, timing=timing, snippet_seconds=1, subject_stream=subject_stream)
    if not out.exists():
        DatasetWriter(known, sample, features).write(out)
    return out


@dataclass(frozen=True)
class Workloads:
    thumos: Path  # holds thumos14.json, smil_train.json and smil_test.json
    folder: Path
    scale: float

    def actionformer(self, subset="validation"):
        return write(self.folder / f"i3d-{subset}", self.thumos_videos(subset, 8), I3D, {"features": 2048})

    def petal(self):
        return write(
            self.folder / "subjects", self.thumos_videos("validation", 8), I3D, {"features": 768}, True
        )

    def weak(self):
        return write(
            self.folder / "weak", self.thumos_videos("validation", 200), WEAK_I3D, {"rgb": 1024, "flow": 1024}
        )

    def activitynet(self):
        random, videos = np.random.default_rng(0), []
        for number in range(64):
            seconds = self.scale * random.uniform(20, 230)
            segments = Segments.of(
                np.sort(random.uniform(0, seconds, (1 + number % 2, 2))), [0] * (1 + number % 2)
            )
            videos.append(Video(str(number), "training", seconds, None, segments, [0]))
        return write(self.folder / "tsp", Annotations(["action"], videos), TSP, {"features": 512})

    def proposals(self):
        results = json.loads((self.thumos / "smil_train.json").read_text())["results"]
        for one in (one for found in results.values() for one in found):
            one["segment"] = [self.scale * edge for edge in one["segment"]]
        return self._saved("proposals.json", {"results": results})

    def scoring(self):
        """The detections and their truth. Here `scale` multiplies the number of videos."""
        database = json.loads((self.thumos / "thumos14.json").read_text())["database"]
        results = json.loads((self.thumos / "smil_test.json").read_text())["results"]
        ids = {one["label"]: one["label_id"] for entry in database.values() for one in entry["annotations"]}
        names = list(results)
        copies = {f"{n}": names[n % len(names)] for n in range(round(self.scale * len(names)))}
        found = {
            copy: [one | {"label_id": ids[one["label"]]} for one in results[name]]
            for copy, name in copies.items()
        }
        truth = {copy: database[name] for copy, name in copies.items()}
        return self._saved("detections.json", {"results": found}), self._saved(
            "truth.json", {"database": truth}
        )

    def _saved(self, name, content):
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def thumos_videos(self, subset, count):
        """At evenly spaced quantiles of length."""
        known = read_annotations(self.thumos / "thumos14.json")
        videos = sorted(
            (own for own in known.videos if own.subset.lower() == subset),
            key=lambda own: own.duration_seconds,
        )
        chosen = [videos[int((place + 0.5) * len(videos) / count)] for place in range(count)]
        scaled = [
            Video(
                own.id,
                subset,
                self.scale * own.duration_seconds,
                None,
                own.segments.with_bounds(self.scale * own.segments.bounds),
                own.labels,
            )
            for own in chosen
        ]
        return Annotations(known.classes, scaled)
