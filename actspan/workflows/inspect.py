"""`actspan inspect`."""

from collections import Counter

import numpy as np
from pydantic import BaseModel

from actspan.console import aligned, progress
from actspan.datasets.dataset import Dataset
from actspan.datasets.stream import ordered_map
from actspan.datasets.trouble import likely_trouble
from actspan.storage import Location
from actspan.temporal.sample import FeatureSpec

Spread = tuple[float, float, float]  # the least, the median and the most


class SubsetSummary(BaseModel):
    videos: int
    hours: float
    video_seconds: Spread | None
    action_seconds: Spread | None
    bytes: int
    snippets: int
    subjects_per_snippet: float
    segments: dict[str, int]  # by class
    labelled_videos: dict[str, int]  # by class


class DataSummary(BaseModel):
    location: str
    format_version: int
    fingerprint: str
    videos: int
    shards: int
    bytes: int
    classes: list[str]
    features: FeatureSpec
    subsets: dict[str, SubsetSummary]
    trouble: list[str]
    verified: bool

    def __str__(self) -> str:
        streams = ", ".join(f"{name} ({width} wide)" for name, width in self.features.streams.items())
        subsets = self.subsets.values()
        rows = [
            ["", *self.subsets],
            ["videos", *(str(subset.videos) for subset in subsets)],
            ["hours", *(f"{subset.hours:.2f}" for subset in subsets)],
            [
                "video seconds: least, median, most",
                *(_spread_text(subset.video_seconds) for subset in subsets),
            ],
            ["action seconds", *(_spread_text(subset.action_seconds) for subset in subsets)],
            ["MiB", *(f"{subset.bytes / 2**20:.1f}" for subset in subsets)],
            ["snippets", *(str(subset.snippets) for subset in subsets)],
        ]
        if self.features.subject_stream:
            rows.append(
                ["subjects per snippet", *(f"{subset.subjects_per_snippet:.2f}" for subset in subsets)]
            )
        rows.append(["segments (videos) of", *[""] * len(subsets)])
        for name in self.classes:
            rows.append([f"  {name}", *(f"{s.segments[name]} ({s.labelled_videos[name]})" for s in subsets)])
        return (
            f"{self.location}: {self.videos} videos, {len(self.classes)} classes, {self.shards} shards, "
            f"{self.bytes / 2**20:.1f} MiB, fingerprint {self.fingerprint[:12]}\n"
            f"Streams: {streams}; {self.features.timing}\n\n{aligned(rows)}"
            + "".join(["\n\nLikely trouble:"] * bool(self.trouble) + [f"\n  {line}" for line in self.trouble])
            + ("\n\nEvery video matches its checksum." if self.verified else "")
        )


def inspect(data: Location, *, verify: bool = False) -> DataSummary:
    """Summarises packed data from its index. With `verify`, also reads and checks every video."""
    dataset = Dataset(data)
    dataset.require_shards()
    if verify:
        sizes = dataset.column("size")
        with progress("Verifying", len(dataset)) as advance:
            for _ in ordered_map(dataset.read, range(len(dataset)), lambda row: sizes[row]):
                advance()
    manifest = dataset.manifest
    subsets = {}
    for name, rows in sorted(dataset.subsets.items()):
        snippets = int(dataset.column("snippets")[rows].sum())
        segments, labelled = (
            Counter(dataset.flattened(c, rows)[0].tolist()) for c in ("segment_labels", "labels")
        )
        subsets[name] = SubsetSummary(
            videos=len(rows),
            hours=dataset.column("duration_seconds")[rows].sum() / 3600,
            video_seconds=_spread(dataset.column("duration_seconds")[rows]),
            action_seconds=_spread(np.diff(dataset.flattened("segments", rows)[0])),
            bytes=dataset.column("size")[rows].sum(),
            snippets=snippets,
            subjects_per_snippet=dataset.column("subjects")[rows].sum() / snippets,
            segments={label: segments[index] for index, label in enumerate(manifest.classes)},
            labelled_videos={label: labelled[index] for index, label in enumerate(manifest.classes)},
        )
    return DataSummary(
        location=str(data),
        shards=len(manifest.shards),
        bytes=sum(manifest.shards.values()),
        subsets=subsets,
        trouble=likely_trouble(dataset),
        verified=verify,
        **manifest.model_dump(include={"format_version", "fingerprint", "videos", "classes", "features"}),
    )


def _spread(seconds: np.ndarray) -> Spread | None:
    return (seconds.min(), float(np.median(seconds)), seconds.max()) if seconds.size else None


def _spread_text(spread: Spread | None) -> str:
    return ", ".join(f"{seconds:.1f}" for seconds in spread or ())
