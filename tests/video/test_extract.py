import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import actspan
from actspan import ActspanError, IncompleteError
from actspan.datasets.dataset import Dataset
from actspan.video.encoders import ImageEncoder, load_encoder
from actspan.video.flow import FlowPainter
from tests.filming import SIZE, film, save_encoder, steady
from tests.making import TINY, run
from tests.shared import shared

EVENT = 2.0, 3.2


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def extract(encoder, tmp_path):
    def samples(videos, **options):
        settings = {"encoder": encoder, "precision": "fp32"} | (
            {} if "boxes" in options else {"detector": "none"}
        )
        actspan.extract(videos, tmp_path / "data", **settings | options)
        dataset = Dataset(tmp_path / "data")
        return {sample.video: sample for sample in map(dataset.read, range(len(dataset)))}

    return samples


def flash(seconds, event=EVENT):
    return 220 if event[0] - 1e-6 <= seconds < event[1] - 1e-6 else 30


def changed(rows):
    distances = np.abs(rows.astype(float) - rows[0]).sum(1)
    return np.flatnonzero(distances > distances.max() / 2)


@pytest.mark.parametrize("kind", ["ViT", "VideoMAE"])
def test_an_event_lands_within_one_snippet_whatever_the_videos_clock(extract, tmp_path, kind):
    variable = np.r_[np.arange(0, 1, 1 / 60), 1, 2, 2.3, 2.9, np.arange(3.2, 5.01, 1 / 20)]
    clocks = {"5": steady(5, 5), "29.97": steady(5, 30000 / 1001), "60": steady(5, 60), "variable": variable}
    for name, times in clocks.items():
        film(tmp_path / f"videos/{name}.mp4", times, flash)
    film(tmp_path / "videos/rotated.mov", steady(5, 25), flash, rotation=90)
    film(tmp_path / "videos/odd size.MKV", steady(5, 25), flash, size=(61, 47))
    samples = extract(tmp_path / "videos", encoder=save_encoder(tmp_path / kind, kind))
    assert len(samples) == 6
    for video, sample in samples.items():
        timeline, bright = sample.timeline, changed(sample.streams["rgb"])
        assert timeline.step_seconds == pytest.approx({"ViT": 4 / 30, "VideoMAE": 4 / 15}[kind])
        assert timeline.duration_seconds == pytest.approx(5, abs=0.06), video
        edges = timeline.to_seconds(bright[[0, -1]] + [-0.5, 0.5])
        assert edges == pytest.approx(EVENT, abs=timeline.step_seconds), video


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_rotated_video_and_its_boxes_are_read_upright(extract, tmp_path, rotation):
    upright = np.zeros((48, 64, 3))
    upright[:24, :16] = 255
    stored = np.rot90(upright, -rotation // 90)
    film(tmp_path / "videos/upright.mp4", steady(1, 10), lambda _: upright)
    film(tmp_path / "videos/turned.mp4", steady(1, 10), lambda _: stored, rotation, stored.shape[1::-1])
    lines = [f"{video},{frame},0,0,16,24" for video in ("upright", "turned") for frame in range(10)]
    (tmp_path / "boxes.csv").write_text("\n".join(["video,frame,x1,y1,x2,y2", *lines]))
    samples = extract(tmp_path / "videos", boxes=tmp_path / "boxes.csv")
    ours, expected = samples["turned"].subjects, samples["upright"].subjects
    assert ours.boxes.tolist() == [[0, 0, 0.25, 0.5]] * 7
    np.testing.assert_allclose(ours.tokens, expected.tokens, atol=0.05)
    assert np.abs(ours.tokens - samples["turned"].streams["rgb"]).max() > 0.5


def test_a_video_shorter_than_the_window_gives_one_snippet(extract, tmp_path):
    film(tmp_path / "brief.mp4", steady(1 / 30, 30), flash)
    (sample,) = extract(tmp_path / "brief.mp4", window=16, flow=True).values()
    assert {name: rows.shape for name, rows in sample.streams.items()} == {"rgb": (1, 16), "flow": (1, 16)}


def test_no_frame_is_encoded_twice(extract, tmp_path, monkeypatch):
    counts, encode = [], ImageEncoder._encode
    monkeypatch.setattr(
        ImageEncoder, "_encode", lambda own, pictures: counts.append(len(pictures)) or encode(own, pictures)
    )
    film(tmp_path / "slow.mp4", steady(8, 5), flash)
    (sample,) = extract(tmp_path / "slow.mp4", window=16).values()
    assert (sample.timeline.snippets, sum(counts)) == (57, 40)


@pytest.mark.parametrize("frames", [slice(0, 2), slice(14, 16)])
def test_videomaes_tokens_are_ordered_by_time_then_row_then_column(tmp_path, frames):
    """With no attention layer, a token sees its own tubelet only."""
    folder = save_encoder(tmp_path, "VideoMAE", num_hidden_layers=0)
    clips = np.zeros((2, 16, SIZE, SIZE, 3), np.uint8)
    clips[1, frames, 8:16, 24:32] = 255
    with torch.no_grad():
        maps = load_encoder(str(folder), torch.device("cpu"), torch.float32).map_maker()(
            [], list(map(list, clips))
        )
    assert maps.shape == (2, 4, 4, 16)
    assert ((maps[1] - maps[0]).abs().amax(-1) > 1e-6).nonzero().tolist() == [[1, 3]]


@pytest.mark.parametrize("kind", ["CLIP", "ResNet"])
def test_other_image_encoders_give_maps_in_the_frames_own_layout(tmp_path, kind):
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 0, "num_attention_heads": 2}
    config = {
        "CLIP": transformers.CLIPConfig(
            text_config=small, vision_config=small | {"image_size": 64, "patch_size": 16}
        ),
        "ResNet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
    }[kind]
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.CLIPImageProcessor(crop_size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    pictures = np.zeros((2, 1, 64, 64, 3), np.uint8)
    pictures[1, 0, 2:8, 54:60] = 255
    with torch.no_grad():
        maps = load_encoder(str(tmp_path), torch.device("cpu"), torch.float32).map_maker()(
            [[0], [1]], pictures
        )
    change = (maps[1] - maps[0]).abs().sum(-1)
    row, column = divmod(int(change.argmax()), len(change))
    assert (4 * row // len(change), 4 * column // len(change), maps.shape[-1]) == (0, 3, 16)


def test_flow_shows_direction_and_speed_whatever_the_rate():
    texture = np.kron(np.random.default_rng(0).integers(0, 255, (16, 16)), np.ones((4, 4))).astype(np.uint8)

    def colour(pixels, seconds):
        return np.median(FlowPainter().paint(texture, np.roll(texture, pixels, 1), seconds), (0, 1))

    assert colour(0, 0.1) == pytest.approx([255] * 3, abs=3)
    assert colour(2, 0.1) == pytest.approx(colour(1, 0.05), abs=8)
    assert colour(2, 0.1) == pytest.approx(colour(-2, -0.1), abs=8)
    assert (colour(2, 0.1).argmax(), colour(-2, 0.1).argmin()) == (0, 0)


def test_weights_that_fail_to_load_are_an_error(extract, encoder, tmp_path):
    file = shutil.copytree(encoder, tmp_path / "encoder") / "model.safetensors"
    save_file({name: value for name, value in load_file(file).items() if name != "layernorm.weight"}, file)
    with pytest.raises(ActspanError, match=r"no fitting weights for 'layernorm.weight'"):
        extract(film(tmp_path / "a.mp4", steady(1, 5), flash), encoder=file.parent)


def test_unreadable_videos_are_listed_and_a_rerun_continues(extract, tmp_path, capfd):
    videos = tmp_path / "videos"
    whole = film(videos / "good.mkv", steady(20, 10), lambda seconds: 12 * seconds).read_bytes()
    (videos / "cut.mkv").write_bytes(whole[: len(whole) // 2])
    (videos / "empty.mp4").touch()
    (videos / "playlist.mp4").write_text("ffconcat version 1.0\nfile good.mkv\n")
    with pytest.raises(
        ActspanError, match=r"(?s)3 video.*cut.mkv: it is cut short.*empty.mp4.*playlist.mp4.*other 1"
    ):
        extract(videos)
    (videos / "cut.mkv").write_bytes(whole)
    with pytest.raises(ActspanError, match=r"stride_frames was 4.0, and is now 8.0"):
        extract(videos, stride=8, window=4)
    assert list(extract(videos, skip_missing=True)) == ["cut", "good"]
    assert "1 of 4 videos were extracted earlier" in capfd.readouterr().err
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == [
        "index.parquet",
        "manifest.json",
        "shard-000000.tar",
    ]
    extract(videos, skip_missing=True)
    assert "already been extracted" in capfd.readouterr().err


def test_without_the_extra_the_message_gives_the_command():
    script = "import sys; sys.modules['av'] = None; import actspan.video"
    assert (
        "pip install '.[video]'"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_from_a_spreadsheet_and_videos_to_detections_in_a_new_video(encoder, tmp_path):
    """The table names no subset, as most do not."""
    lines, videos = ["Video;Start;End;Label"], tmp_path / "videos"
    for number in range(8):
        event = 0.4 + 0.2 * number, 1.6 + 0.3 * number
        film(videos / f"{number}.mp4", steady(5, 10), lambda seconds, event=event: flash(seconds, event))
        lines.append(f"{number}.mp4;{event[0]:.1f};{event[1]:.1f};<b>flash</b> =1 ../é")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    actspan.extract(
        videos,
        tmp_path / "data",
        annotations=tmp_path / "labels.csv",
        encoder=encoder,
        detector="none",
        flow=True,
    )
    trained = actspan.train(
        "actionformer", tmp_path / "data", tmp_path / "run", overrides=TINY | {"train.max_steps": 150}
    )
    assert trained.tracking.complete
    assert list(actspan.predict(trained.model, videos / "3.mp4").rows()) == [
        pytest.approx(row, abs=1e-4)
        for row in actspan.predict(trained.model, tmp_path / "data").rows()
        if row[0] == "3"
    ]
    film(tmp_path / "new/clip.webm", steady(5, 24), flash, codec="libvpx-vp9")
    (tmp_path / "new/broken.mp4").touch()
    with pytest.raises(IncompleteError, match=r"broken.mp4") as incomplete:
        actspan.predict(trained.model, tmp_path / "new", out=tmp_path / "d.csv")
    assert next(incomplete.value.result.rows())[1:3] == pytest.approx(EVENT, abs=0.25)
    assert (tmp_path / "d.csv").read_text().startswith("video,start,end,label,score")

    other = save_encoder(tmp_path / "other", seed=1)
    actspan.extract(videos / "3.mp4", tmp_path / "others", encoder=other, detector="none", flow=True)
    for source, options in ((tmp_path / "others", {}), (videos / "3.mp4", {"encoder": other})):
        with pytest.raises(ActspanError, match="expects features from the encoder"):
            actspan.predict(trained.model, source, **options)


def test_the_readmes_commands_on_real_falls_with_the_real_encoder_and_detector(tmp_path):
    urfall = shared("data", "urfall")
    database = json.loads((urfall / "annotations.json").read_text())["database"]
    shortest = sorted(
        (video for video in database if "fall" in video and "cam0" in video),
        key=lambda v: database[v]["duration"],
    )[:5]
    chosen = {
        video: database[video] | {"subset": "train" if place else "test"}
        for place, video in enumerate(shortest)
    }
    (tmp_path / "labels.json").write_text(json.dumps({"database": chosen}))
    run("extract", urfall / "videos", "--annotations", "labels.json", "--out", "data", cwd=tmp_path)
    dataset = Dataset(tmp_path / "data")
    assert np.mean(np.concatenate([dataset.read(row).subjects.counts for row in range(5)]) > 0) > 0.9
    run("train", "petal", "--data", "data", "--out", "run", "train.max_steps=80", cwd=tmp_path)
    printed = run("predict", "run/model", urfall / f"videos/{shortest[0]}.mp4", cwd=tmp_path).stdout
    assert "falling" in printed
    assert printed.strip() == str(actspan.predict(tmp_path / "run/model", tmp_path / "data", subset="test"))
