"""Fetches and prepares samples ahead of need, in order, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from actspan.datasets.dataset import Dataset
from actspan.temporal.sample import Sample

READ_THREADS = 16
BATCHES_AHEAD = 4
BYTES_AHEAD = 512 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    size_bytes: Callable[[Item], int] = lambda _: 0,
) -> Iterator[Result]:
    """`map` on threads. It runs ahead by `BATCHES_AHEAD` items or `BYTES_AHEAD`, and always by one."""
    pending: deque[tuple[Future[Result], int]] = deque()
    pool = ThreadPoolExecutor(BATCHES_AHEAD)
    try:
        for item in items:
            size = size_bytes(item)
            pending.append((pool.submit(function, item), size))
            while len(pending) > BATCHES_AHEAD or (
                len(pending) > 1 and sum(size for _, size in pending) > BYTES_AHEAD
            ):
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made on a thread while the one before is in use. None may be None."""
    with ThreadPoolExecutor(1) as maker:
        coming = maker.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = maker.submit(next, items, None)
            yield item


def stream(
    dataset: Dataset,
    requests: Iterable[Item],
    rows_of: Callable[[Item], Sequence[int]],
    prepare: Callable[[Item, list[Sample]], Result],
    read: Callable[[int], Sample] | None = None,
) -> Iterator[Result]:
    """`prepare(request, samples)` for each request, whose samples come by concurrent ranged reads."""
    sizes = dataset.column("size")
    with ThreadPoolExecutor(READ_THREADS) as readers:
        yield from ordered_map(
            lambda request: prepare(request, list(readers.map(read or dataset.read, rows_of(request)))),
            requests,
            lambda request: int(sizes[list(rows_of(request))].sum()),
        )
