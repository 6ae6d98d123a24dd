"""`actspan inspect`."""

from collections import Counter

from pydantic import BaseModel

from actspan.console import aligned, progress
from actspan.datasets.dataset import Dataset
from actspan.datasets.stream import ordered_map
from actspan.storage import Location
from actspan.temporal.sample import FeatureSpec


class SubsetSummary(BaseModel):
    videos: int
    hours: float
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
    verified: bool

    def __str__(self) -> str:
        streams = ", ".join(f"{name} ({width} wide)" for name, width in self.features.streams.items())
        subsets = self.subsets.values()
        rows = [
            ["", *self.subsets],
            ["videos", *(str(subset.videos) for subset in subsets)],
            ["hours", *(f"{subset.hours:.2f}" for subset in subsets)],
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
        verified=verify,
        **manifest.model_dump(include={"format_version", "fingerprint", "videos", "classes", "features"}),
    )
