"""Data loading from a slow S3, a very large index, and two ranks against one. It needs SeaweedFS's `weed`.

python benchmarks/cluster.py THUMOS
"""

import os
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from timing import called, cores, mean_seconds, training
from workloads import I3D, Workloads, write

from actspan import storage
from actspan.datasets.dataset import INDEX, MANIFEST, Dataset
from actspan.datasets.plan import plan_for
from actspan.datasets.stream import stream
from actspan.distributed.history import read_history
from actspan.documents import write_document

sys.path.append(str(Path(__file__).parents[1]))
from tests.servers import BUCKET, Relay, S3Server

DELAY_SECONDS = 0.03
RECIPE = "actionformer-thumos14"


def our_loader(data, batch_size):
    dataset = Dataset(data)
    plan = plan_for(dataset, np.arange(len(dataset)), batch_size, 0, 0)

    def epoch(_):
        batches = ([row for (row,) in plan.groups(step)] for step in range(plan.steps_per_epoch))
        assert sum(stream(dataset, batches, list, lambda _, samples: len(samples))) == len(dataset)

    return mean_seconds(epoch, range(3), 1) / len(dataset)


def stock_loader(data, batch_size):
    import fsspec
    import webdataset

    dataset = Dataset(data)
    webdataset.gopen_schemes["s3"] = lambda url, *_, **__: fsspec.open(url, skip_instance_cache=True).open()
    shards = [storage.join(data, name) for name in dataset.manifest.shards]
    samples = webdataset.WebDataset(shards, shardshuffle=False).decode()
    loader = webdataset.WebLoader(samples, batch_size=None, num_workers=cores(), persistent_workers=True)

    def epoch(_):
        assert sum(1 for _ in loader) == len(dataset)

    return mean_seconds(epoch, range(3), 1) / len(dataset)


def first_batch(data):
    """All that a rank does between its imports and its first step."""
    from actspan.datasets.splits import split
    from actspan.distributed.loader import Loader
    from actspan.distributed.ranks import Ranks
    from actspan.models.supervised.config import SupervisedConfig
    from actspan.models.supervised.method import Supervised
    from actspan.workflows.recipe import build_recipe, part_of
    from actspan.workflows.recipe_files import requested_keys

    started, recipe, dataset = (
        time.perf_counter(),
        build_recipe(requested_keys("actionformer")),
        Dataset(data),
    )
    method = Supervised(
        part_of(recipe, SupervisedConfig), dataset.manifest.features, len(dataset.manifest.classes)
    )
    plan = plan_for(dataset, split(dataset, recipe.data).train, 16, 0, 0)
    next(Loader(dataset, plan, method, lambda sample: sample).hands(range(1), Ranks(), 1))
    return time.perf_counter() - started


def with_a_million_videos(data):
    """The same samples, under that many names."""
    dataset, videos = Dataset(data), 1_000_000
    index = dataset.index.take(np.arange(videos) % len(dataset))
    index = index.set_column(0, "id", pa.array([f"video-{number:011d}" for number in range(videos)]))
    parquet.write_table(index, data / INDEX, compression="zstd")
    changes = {"videos": videos, "index_crc32": zlib.crc32((data / INDEX).read_bytes())}
    write_document(data / MANIFEST, dataset.manifest.model_copy(update=changes))
    return data


def from_s3(workloads, folder):
    everything = write(folder / "all", workloads.thumos_videos("validation", 100), I3D, {"features": 2048})
    with S3Server(folder) as server, Relay(server.ports[0], DELAY_SECONDS) as relay:
        os.environ.update(server.environment, AWS_ENDPOINT_URL=relay.url)
        data = f"s3://{BUCKET}/data"
        for file in everything.iterdir():
            storage.write(f"{data}/{file.name}", file.read_bytes())
        training(RECIPE, data, folder / "streamed", 0, 60, {})
        steps = list(read_history(str(folder / "streamed")))
        waited = sum(step["data_seconds"] for step in steps) / sum(step["seconds"] for step in steps)
        print(f"Training waits for data {waited:.2%} of the time.", flush=True)
        own, stock = (
            called(loader, data=data, batch_size=2).seconds for loader in (our_loader, stock_loader)
        )
        print(
            f"The loader: {1 / own:.0f} videos a second, and webdataset {1 / stock:.0f}: {stock / own:.1f}x.",
            flush=True,
        )


def two_ranks(workloads, folder):
    thumos = write(folder / "sixteen", workloads.thumos_videos("validation", 16), I3D, {"features": 2048})
    cases = (RECIPE, thumos, 2, 3), ("actionformer-activitynet13", workloads.activitynet(), 8, 24)
    for recipe, data, *steps in cases:
        one, two = (
            training(
                recipe,
                data,
                folder / f"{recipe}-{ranks}",
                *steps,
                {"train.batch_size": 16},
                ranks,
                OMP_NUM_THREADS="1",
            ).seconds
            for ranks in (1, 2)
        )
        print(f"{recipe}: one rank {one:.3f} s, two {two:.3f} s: {one / two / 2:.0%} efficient.", flush=True)


def main(workloads, folder):
    from_s3(workloads, folder)
    two_ranks(workloads, folder)
    large = called(first_batch, data=with_a_million_videos(workloads.activitynet()))
    print(f"A million videos: the first batch after {large.seconds:.1f} s, in {large.gib:.2f} GiB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Workloads(Path(sys.argv[1]), Path(name), 1), Path(name))
