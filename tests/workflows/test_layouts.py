"""Synthetic features, laid out as the public releases are."""

import json

import h5py
import numpy as np
import pytest
import torch

import actspan
from actspan import ActspanError, storage
from actspan.datasets.dataset import Dataset
from tests.making import run

ROWS = {
    video: np.random.default_rng(len(video)).random((9 + len(video), 6), np.float32) for video in ("b", "aa")
}


@pytest.fixture
def pack(tmp_path):
    database = {video: {"fps": 20, "annotations": [{"label": "x", "segment": [0.1, 0.4]}]} for video in ROWS}
    (tmp_path / "a.json").write_text(json.dumps({"database": database}))

    def packed(features, annotations=tmp_path / "a.json", **options):
        """Checks the rows, and returns the streams and the first two snippets' centres."""
        actspan.pack(annotations, features, tmp_path / "data", **options)
        dataset = Dataset(tmp_path / "data")
        assert len(dataset) == len(ROWS)
        for sample in map(dataset.read, range(len(dataset))):
            np.testing.assert_array_equal(np.hstack(list(sample.streams.values())), ROWS[sample.video])
        return list(sample.streams), pytest.approx(sample.timeline.to_seconds(np.arange(2)).tolist())

    return packed


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


@pytest.mark.parametrize(
    ("layout", "name", "centres"),
    [
        ("actionformer-thumos14", "{}", [8 / 20, 12 / 20]),
        ("actionformer-activitynet13", "v_{}", [8 / 15, 24 / 15]),
        ("actionformer-activitynet13-i3d", "v_{}", [8 / 25, 24 / 25]),
        ("actionformer-epic", "{}", [16 / 30, 32 / 30]),
        ("opentad-thumos14", "{}", [8 / 20, 12 / 20]),
        ("opentad-activitynet13", "v_{}", [8 / 15, 24 / 15]),
        ("VideoMAEv2", "{}", [8 / 20, 12 / 20]),
        ("mstcn", "{}", [0.5 / 15, 1.5 / 15]),
    ],
)
def test_an_array_for_each_video(pack, tmp_path, layout, name, centres):
    for video, rows in ROWS.items():
        save(tmp_path / "f" / name.format(video), rows.T if layout == "mstcn" else rows)
    assert pack(tmp_path / "f", layout=layout) == (["features"], centres)


def test_basnet_and_cola(pack, tmp_path):
    for subset, (video, rows) in zip(("train", "test"), ROWS.items(), strict=True):
        save(tmp_path / "f" / subset / "rgb" / video, rows[:, :3])
        save(tmp_path / "f" / subset / "flow" / video, rows[:, 3:])
    for layout in ("basnet", "cola"):
        assert pack(tmp_path / "f", layout=layout) == (["rgb", "flow"], [0.32, 0.96])


def test_video_features_brings_its_own_rate(pack, tmp_path):
    for video, rows in ROWS.items():
        for ending, array in {
            "rgb": rows[:, :3].astype(float),
            "flow": rows[:, 3:],
            "fps": 8.0,
            "timestamps_ms": [1],
        }.items():
            save(tmp_path / "f" / f"{video}_{ending}", array)
    assert pack(tmp_path / "f", layout="video_features", stride=16) == (["rgb", "flow"], [4, 6])


def test_wtalc(pack, tmp_path):
    def objects(items):
        array = np.empty(len(items), object)
        array[:] = items
        return array

    columns = {
        "videoname": np.array(list(ROWS), "S"),
        "subset": np.array(["validation", "test"], "S"),
        "classlist": np.array(["x"], "S"),
        "labels": objects([["x"], []]),
        "labels_all": objects([["x"], []]),
        "segments": objects([[[0.1, 0.4]], []]),
    }
    for name, column in columns.items():
        save(tmp_path / "labels" / name, column)
    save(tmp_path / "joint.npy", objects(list(ROWS.values())))
    with pytest.raises(ActspanError, match="must be the folder with videoname"):
        pack(tmp_path / "joint.npy", layout="wtalc")
    assert pack(tmp_path / "joint.npy", tmp_path / "labels", layout="wtalc") == (
        ["rgb", "flow"],
        [0.32, 0.96],
    )


@pytest.mark.parametrize("form", ["a key each", "a group each", "a file each", "on S3", "tensor", "dict"])
def test_hdf5_and_pt(pack, tmp_path, form, request):
    folder = tmp_path / "f"
    folder.mkdir()
    for video, rows in ROWS.items():
        if form in ("tensor", "dict"):
            tensor = torch.from_numpy(rows)
            torch.save(tensor if form == "tensor" else {"feats": tensor, "fps": 30}, folder / f"{video}.pt")
            continue
        name, key = {
            "a group each": ("all", f"v_{video}/c3d_features"),
            "a file each": (video, "features"),
        }.get(form, ("all", video))
        with h5py.File(folder / f"{name}.h5", "a") as file:
            file.create_dataset(key, data=rows, compression="gzip")
    if form == "on S3":
        remote = request.getfixturevalue("s3") + "/all.h5"
        storage.write(remote, (folder / "all.h5").read_bytes())
        folder = remote
    assert pack(folder, stride=2, window=2) == (["features"], [0.05, 0.15])


def test_packed_data_takes_new_labels_and_wrong_units_show_against_its_features(packed, tmp_path):
    table = tmp_path / "new.csv"
    table.write_text("video,start,end,label\nv.00,0,1,wave\nv.03.mp4,3,4,wave\n")
    run("pack", table, "--features", packed, "--out", tmp_path / "data")
    before, after = Dataset(packed), Dataset(tmp_path / "data")
    assert (after.manifest.classes, after.read(1).segments.bounds.tolist()) == (["wave"], [[3, 4]])
    np.testing.assert_array_equal(after.read(1).subjects.tokens, before.read(3).subjects.tokens)
    table.write_text("video,start,end,label\nv.02,1000,2000,wave\n")
    with pytest.raises(ActspanError, match=r"new.csv, line 2: 1000 to 2000 is beyond .* seconds"):
        actspan.pack(table, packed, tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_inspect_names_likely_trouble(inputs, tmp_path):
    assert inputs.pack(tmp_path / "sound").trouble == []
    for stream, suffix in (("maps", "npy"), ("audio", "npz")):
        (inputs.folder / stream / f"copy.{suffix}").write_bytes(
            (inputs.folder / stream / f"v.02.{suffix}").read_bytes()
        )
    boxes = (inputs.folder / "boxes.csv").read_text()
    copied = [line.replace("v.02", "copy") for line in boxes.splitlines(keepends=True) if "v.02" in line]
    (inputs.folder / "boxes.csv").write_text(boxes + "".join(copied))
    brief = [{"label": "blink", "segment": [1, 1.1]}]
    inputs.database["copy"] = inputs.database["v.02"] | {"subset": "test", "annotations": brief}
    summary = inputs.pack(tmp_path / "data")
    assert summary.subsets["test"].action_seconds[0] == pytest.approx(0.1)
    trouble = str(summary).partition("Likely trouble:")[2]
    for text in (
        "'train' has no video of 'blink'",
        "shorter than a snippet's step, and may not be learned: 'blink'",
    ):
        assert text in trouble
    assert "'copy = v.02'" in trouble or "'v.02 = copy'" in trouble
