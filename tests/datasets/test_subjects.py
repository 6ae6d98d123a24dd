import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from actspan.datasets.boxes import FrameBoxes, in_frame, read_boxes
from actspan.datasets.subjects import pool_maps, rank_subjects
from actspan.errors import ActspanError
from actspan.temporal.timeline import Timing
from tests.shared import shared

CLEAN = "video,frame,x1,y1,x2,y2,score\n007,3,10,20,30.5,40,0.9\nb é,0,0,0,100,50,0.8\n007,1,-5,0,50,25,0.7\n"


def fractions_in(file):
    return {video: in_frame(own, (100, 50)) for video, own in read_boxes(file, ["007", "b é"]).items()}


def test_tokens_match_the_recorded_ones():
    golden = np.load(shared("golden", "subject_tokens.npz"))
    order = np.argsort(golden["snippet"], kind="stable")
    scenes, tokens = pool_maps(golden["maps"], np.bincount(golden["snippet"]), golden["boxes"][order])
    np.testing.assert_allclose(tokens, golden["tokens"][order], atol=1e-5)
    np.testing.assert_allclose(scenes, golden["maps"].mean((1, 2)), atol=1e-5)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 9), (16, 12)])
def test_tokens_are_averaged_roi_align(height, width):
    random = np.random.default_rng(height)
    maps, counts = random.normal(size=(6, height, width, 4)).astype(np.float32), np.array([3, 0, 8, 1, 0, 5])
    corners = np.sort(random.uniform(-0.1, 1.1, (17, 2, 2)).clip(0, 1), axis=1).reshape(-1, 4)
    rois = np.column_stack([np.repeat(np.arange(6), counts), corners * [width, height, width, height]])
    expected = roi_align(
        torch.tensor(maps).permute(0, 3, 1, 2), torch.tensor(rois).float(), 7, 1, 2, aligned=True
    )
    np.testing.assert_allclose(pool_maps(maps, counts, corners)[1], expected.mean((2, 3)), atol=1e-5)


def test_each_snippet_takes_the_eight_largest_boxes_of_its_centre_frame():
    timeline = Timing(stride_frames=8, window_frames=16).timeline(
        "v", 4, None, 29.97
    )  # centres 8, 16, 24, 32
    sides = {
        7: [1.0],
        8: [0.3, 0.9, 0.1, 0.5, 0.2, 0.8, 0.4, 0.7, 0.6],
        9: [1.0],
        23: [0.25],
        26: [1.0],
        37: [1.0],
    }
    frames = np.array([frame for frame, own in sides.items() for _ in own])
    corners = np.array([[0, 0, side, side] for own in sides.values() for side in own])
    counts, chosen = rank_subjects(FrameBoxes(frames, corners), timeline, 29.97)
    assert counts.tolist() == [8, 0, 1, 0]
    assert chosen[:, 2].tolist() == [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.25]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("video,frame,x1", " Video ,FRAME,X1"),
        "Boxes, from YOLOX\n\n" + CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
        "".join(
            f'{i},"{line.replace(",", chr(34) + "," + chr(34))}"\n'
            for i, line in enumerate(CLEAN.splitlines())
        ),
    ],
)
def test_boxes_as_people_save_them(text, tmp_path):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    boxes = fractions_in(tmp_path / "boxes.csv")
    assert {video: own.frames.tolist() for video, own in boxes.items()} == {"007": [1, 3], "b é": [0]}
    np.testing.assert_allclose(boxes["007"].corners, [[0, 0, 0.5, 0.5], [0.1, 0.4, 0.305, 0.8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("y2", "h"), "no header with y2"),
        (CLEAN.replace("score", "X1"), "two 'x1' columns"),
        ("title\n" + CLEAN.replace("\nb é,0,0", "\n\nb é,0,nan"), "line 5: x1 'nan' is not a number"),
        (CLEAN.replace("30.5", "30,5"), "line 2 has 8 cells"),
        (CLEAN.replace("30.5", "5"), "line 2: x2 '5' is less than x1"),
        (CLEAN.replace("007,3", "007,1.000"), "line 2: frame '1.000' is ambiguous"),
        (CLEAN.replace("30.5", '"1,030"'), "line 2: x2 '1,030' is ambiguous"),
        (CLEAN.replace("30.5", '"30,5"').replace(",100,", ",1.000,"), "line 3: x2 '1.000' is ambiguous"),
        (CLEAN.replace("007,3", "007,2.5"), "not a whole number"),
        (CLEAN.replace("007,3", ",3"), "line 2: video '' is empty"),
        (CLEAN.replace(",40,", ",400,").replace(",25,", ",250,"), "outside a 100x50 frame"),
        ("video,frame,x1,y1,x2,y2\n007,0,0.1,0.1,0.5,0.9\n", "fractions of the frame"),
        ("", "no header"),
    ],
)
def test_faulty_boxes_name_their_cause(text, message, tmp_path):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    with pytest.raises(ActspanError, match=message):
        fractions_in(tmp_path / "boxes.csv")
