import time

import numpy as np
import pytest

from actspan.datasets import stream
from actspan.datasets.dataset import Dataset
from actspan.datasets.plan import Plan, deal, plan_for
from actspan.datasets.splits import DataConfig, split
from actspan.errors import ActspanError


def test_an_epoch_visits_each_video_at_most_once_in_an_order_of_its_own():
    plan = Plan(np.arange(100, 123), batch_size=5, seed=3)
    epochs = [np.ravel([plan.groups(step) for step in range(first, first + 4)]).tolist() for first in (0, 4)]
    assert [len(set(epoch)) for epoch in epochs] == [20, 20]
    assert epochs[0] != epochs[1]
    assert Plan(plan.rows, 5, 3).groups(6) == plan.groups(6) != Plan(plan.rows, 5, 4).groups(6)
    assert len({plan.random(step, slot).random() for step in range(9) for slot in range(5)}) == 45


@pytest.mark.parametrize("hands", [1, 2, 5, 40])
def test_dealing_is_a_balanced_partition(hands):
    costs = np.random.default_rng(hands).integers(1, 100, 30)
    dealt = deal(costs, hands)
    assert sorted(item for hand in dealt for item in hand) == list(range(30))
    assert np.ptp([costs[hand].sum() for hand in dealt]) <= costs.max()


@pytest.mark.parametrize(("size", "ahead"), [(1, stream.BATCHES_AHEAD), (stream.BYTES_AHEAD, 1)])
def test_prefetching_keeps_order_and_runs_a_bounded_way_ahead(size, ahead):
    asked = []

    def slow(item):
        time.sleep(0.003 * (item % 3))
        return item

    results = stream.ordered_map(slow, (asked.append(item) or item for item in range(30)), lambda _: size)
    for expected, result in enumerate(results):
        assert result == expected
        assert len(asked) == min(30, expected + 1 + ahead)


def test_usual_subset_names_are_found_in_any_case(inputs, tmp_path):
    inputs.database["v.02"]["subset"] = "TRAIN"
    del inputs.database["v.03"]["annotations"]
    inputs.pack(tmp_path / "data")
    splits = split(Dataset(tmp_path / "data"), DataConfig())
    assert splits.names == DataConfig(train="train", validation="val", test="test")
    assert splits.train.tolist() == [0, 1, 2, *range(4, 12)]
    assert "Left out 1 videos" in splits.notes[0]


def test_the_holdout_is_stable_and_leaves_each_class_a_video(inputs, tmp_path):
    for entry in inputs.database.values():
        entry["subset"] = "train"

    def held(name):
        inputs.pack(tmp_path / name)
        dataset = Dataset(tmp_path / name)
        splits = split(dataset, DataConfig())
        assert sorted([*splits.train, *splits.validation]) == list(range(len(dataset)))
        return dataset.ids(splits.validation)

    first = held("all")
    assert 1 <= len(first) <= 4
    del inputs.database[next(video for video in inputs.database if video not in first)]
    assert held("one fewer") == first
    inputs.database[first[0]]["annotations"] = [{"label": "rare", "segment": [0, 0.5]}]
    assert first[0] not in held("a rare class")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": "training"}, "no subset 'training'. It has 'test', 'train', 'val'"),
        ({"train": "val", "test": "VAL"}, "may not overlap"),
        ({"test": "train"}, "no training subset"),
    ],
)
def test_wrong_subsets_are_refused(packed, keys, message):
    with pytest.raises(ActspanError, match=message):
        split(Dataset(packed), DataConfig(**keys))


def test_pairs_share_a_class_and_a_class_with_one_video_is_never_paired(inputs, tmp_path):
    for number, entry in enumerate(inputs.database.values()):
        entry.update(annotations=None, labels=[["a", "b"][number % 2] if number else "alone"])
    inputs.pack(tmp_path / "data")
    plan = plan_for(Dataset(tmp_path / "data"), np.arange(12), batch_size=10, seed=0, pairs=3)
    for step in range(50):
        groups = plan.groups(step)
        assert list(map(len, groups)) == [2, 2, 2, 1, 1, 1, 1]
        assert all(
            first != second and first % 2 == second % 2 and first * second for first, second in groups[:3]
        )
    assert list(map(len, plan_for(Dataset(tmp_path / "data"), np.arange(3), 2, 0, pairs=1).groups(0))) == [
        1,
        1,
    ]
