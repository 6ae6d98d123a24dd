import io
import json
import pickle

import numpy as np
import pytest
import webdataset

import actspan
from actspan import ActspanError, storage
from actspan.datasets import features
from actspan.datasets.dataset import Dataset
from tests.making import run


def test_stock_webdataset_reads_the_shards(inputs, tmp_path):
    assert inputs.pack(tmp_path / "data").shards > 2
    shards = sorted(map(str, (tmp_path / "data").glob("*.tar")))
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode())
    assert [sample["json"]["id"] for sample in samples] == list(inputs.database)
    for sample in samples:
        video = sample["json"]["id"]
        np.testing.assert_allclose(
            sample["maps.npy"], np.load(inputs.folder / f"maps/{video}.npy").mean((1, 2)), atol=1e-6
        )
        np.testing.assert_array_equal(
            sample["audio.npy"], np.load(inputs.folder / f"audio/{video}.npz")["feats"]
        )
        assert (
            len(sample["subject_tokens.npy"])
            == len(sample["boxes.npy"])
            == sample["subject_counts.npy"].sum()
        )
        assert sample["json"]["segments"] == [
            action["segment"] for action in inputs.database[video]["annotations"]
        ]


def test_s3_holds_the_same_bytes_as_disk(inputs, s3, packed):
    inputs.pack(s3)
    assert actspan.inspect(s3, verify=True).fingerprint == actspan.inspect(packed).fingerprint
    assert storage.sizes(s3).keys() == storage.sizes(packed).keys()
    for name in storage.sizes(s3):
        assert storage.read(f"{s3}/{name}") == (packed / name).read_bytes()


def test_maps_pooled_in_chunks_give_the_same_samples(inputs, tmp_path, packed, monkeypatch):
    monkeypatch.setattr(features, "MAP_CHUNK_VALUES", 700)
    inputs.pack(tmp_path / "data")
    chunked, whole = Dataset(tmp_path / "data").read(5), Dataset(packed).read(5)
    np.testing.assert_allclose(chunked.subjects.tokens, whole.subjects.tokens, atol=1e-6)
    np.testing.assert_allclose(chunked.streams["maps"], whole.streams["maps"], atol=1e-6)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", "<i2", "?"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_survive_the_round_trip(tmp_path, dtype, order):
    array = np.asarray(np.random.default_rng(0).normal(0, 50, (7, 3)).astype(dtype), order=order)
    storage.write(tmp_path / "features/nested/v_é ..x.NPY", npy_bytes(array))
    (tmp_path / "a.json").write_text(json.dumps({"database": {"é ..x": {"duration": 14}}}))
    actspan.pack(tmp_path / "a.json", tmp_path / "features", tmp_path / "data", span=True)
    sample = Dataset(tmp_path / "data").read(0)
    assert (sample.video, sample.timeline.step_seconds, sample.segments) == ("é ..x", 2, None)
    np.testing.assert_array_equal(sample.streams["features"], array.astype(np.float32))


def test_reading_samples_stays_out_of_the_parser_that_threads_crash(packed, monkeypatch):
    dataset = Dataset(packed)
    monkeypatch.setattr("ast.parse", None)
    assert dataset.read(3).video == "v.03"


def npy_bytes(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def with_value(maps, value):
    maps = maps.astype(np.float64)
    maps[4, 1, 1, 1] = value
    return npy_bytes(maps)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda maps: with_value(maps, np.nan), "'v.17' has NaN or infinite features, first in snippet 4"),
        (lambda maps: with_value(maps, 1e300), "'v.17' has NaN or infinite"),
        (lambda maps: npy_bytes(maps[..., :7]), "v.17.npy has width 7, but .*v.00.npy has 8"),
        (lambda maps: npy_bytes(maps[:9]), "streams of video 'v.17' differ in snippets"),
        (lambda maps: npy_bytes(maps[:, 0]), r"v.17.npy has shape \(\d+, 4, 8\)"),
        (lambda maps: npy_bytes(maps[:, 0, 0]), "Boxes need spatial maps"),
        (lambda maps: npy_bytes(maps)[:-9], "v.17.npy .* cut short"),
        (
            lambda maps: npy_bytes(maps).replace(b"3, 4, 8), }" + b" " * 9, b"3, 4, 8000000000), }"),
            "cut short",
        ),
        (lambda maps: npy_bytes(np.array([{}], object)), "not a plain array of real numbers"),
        (lambda maps: npy_bytes(np.zeros(3, [("a", "<f4")])), "not a plain array"),
        (lambda maps: npy_bytes(maps.astype(complex)), "not a plain array"),
        (lambda maps: pickle.dumps(maps), "cannot be read as an array"),
        (lambda maps: b"", "cannot be read as an array"),
    ],
)
def test_a_faulty_last_video_is_named_and_nothing_is_written(inputs, tmp_path, damage, message):
    file = inputs.folder / "maps/v.17.npy"
    file.write_bytes(damage(np.load(file)))
    with pytest.raises(ActspanError, match=message):
        inputs.pack(tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stride": 10}, r"'v.01' has \d+ snippets.*A stride of 5 would fit"),
        ({"stride": None}, "give either --stride and --window"),
        ({"span": True}, "give either --stride and --window"),
        ({"frame_size": None}, "go together"),
        ({"frame_size": "big"}, "not WIDTHxHEIGHT"),
        ({"features": {"../x": "."}}, "cannot be called"),
        ({"features": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_faulty_settings_are_refused(inputs, tmp_path, changes, message):
    with pytest.raises(ActspanError, match=message):
        inputs.pack(tmp_path / "data", **changes)
    assert not (tmp_path / "data").exists()


def test_a_video_without_features_is_refused_or_left_out_of_the_truth(inputs, tmp_path):
    (inputs.folder / "audio/v.16.npz").unlink()
    with pytest.raises(ActspanError, match=r"no feature file for 'v.16'.*--skip-missing"):
        inputs.pack(tmp_path / "data")
    assert inputs.pack(tmp_path / "data", skip_missing=True).subsets["test"].videos == 2


def test_a_rerun_writes_only_what_is_missing(inputs, tmp_path):
    out = tmp_path / "data"
    inputs.pack(out)
    written_at = (out / "shard-000000.tar").stat().st_mtime_ns
    (out / "shard-000001.tar").unlink()
    (out / "manifest.json").rename(out / "manifest.pending.json")
    with pytest.raises(ActspanError, match="only partly packed"):
        actspan.inspect(out)
    inputs.pack(out)
    assert actspan.inspect(out, verify=True).videos == 18
    assert (out / "shard-000000.tar").stat().st_mtime_ns == written_at
    assert not (out / "manifest.pending.json").exists()


def test_other_data_never_overwrites_a_folder(inputs, tmp_path):
    before = inputs.pack(tmp_path / "data").fingerprint
    with pytest.raises(ActspanError, match=r"window_frames was 10.0, and is now 11.0"):
        inputs.pack(tmp_path / "data", window=11)
    inputs.database["v.05"]["annotations"][0]["segment"][0] += 0.1
    with pytest.raises(ActspanError, match=r"differ for 'v.05'"):
        inputs.pack(tmp_path / "data")
    assert actspan.inspect(tmp_path / "data", verify=True).fingerprint == before
    with pytest.raises(ActspanError, match="already holds"):
        inputs.pack(inputs.folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (
            "shard-000001.tar",
            lambda old: old[:3000] + bytes([old[3000] ^ 1]) + old[3001:],
            r"video 'v.\d+' fails its checksum",
        ),
        ("shard-000001.tar", lambda old: old[:5120], "has 5120 bytes"),
        ("shard-000001.tar", None, "is missing"),
        ("index.parquet", lambda old: old[:-1], "fails its checksum"),
        (
            "manifest.json",
            lambda old: old.replace(b'"format_version": 1', b'"format_version": 99'),
            "newer actspan",
        ),
    ],
)
def test_damage_is_caught(inputs, tmp_path, name, damage, message):
    inputs.pack(tmp_path / "data")
    file = tmp_path / "data" / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(ActspanError, match=f"{name}.*{message}"):
        actspan.inspect(tmp_path / "data", verify=True)


def test_the_commands(inputs, tmp_path, packed):
    annotations, folder = packed.parent / "inputs/annotations.json", inputs.folder
    streams = "--features", f"maps={folder}/maps", "--features", folder / "audio"
    boxes = "--boxes", folder / "boxes.csv", "--frame-size", "40x30"
    printed = run(
        "pack", annotations, *streams, *boxes, "--stride", 5, "--window", 10, "--out", tmp_path / "data"
    )
    assert "18 videos, 2 classes" in printed.stdout
    summary = json.loads(run("inspect", tmp_path / "data", "--verify", "--json").stdout)
    assert summary["fingerprint"] == actspan.inspect(packed).fingerprint
    assert summary["features"]["streams"] == {"maps": 8, "audio": 5}
    assert summary["subsets"]["test"]["segments"]["jump"] == sum(
        action["label"] == "jump"
        for video in ("v.15", "v.16", "v.17")
        for action in inputs.database[video]["annotations"]
    )
    refused = run("inspect", folder, succeeds=False)
    assert (refused.stdout, len(refused.stderr.splitlines())) == ("", 1)
