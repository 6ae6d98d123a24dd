import json
from collections import Counter

import pytest

from actspan.datasets.readers import read_annotations
from actspan.errors import ActspanError
from tests.shared import shared


def read(tmp_path, content, encoding="utf-8"):
    text = content if isinstance(content, str) else json.dumps({"database": content})
    (tmp_path / "a.json").write_text(text, encoding)
    return read_annotations(tmp_path / "a.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_no_action_differs_from_not_annotated(tmp_path, encoding):
    database = {
        "timed": {
            "annotations": [
                {"label": "b", "segment": ["1", "2.5"]},
                {"label": "Ambiguous", "segment": [3, 4]},
            ]
        },
        "no action": {"annotations": []},
        "weak": {"Labels": ["a"]},
        "weak, with an empty list": {"labels": ["a"], "annotations": []},
        "unknown": {},
    }
    known = read(tmp_path, database, encoding)
    assert known.classes == ["a", "b"]
    assert [video.labels for video in known.videos] == [[1], [], [0], [0], None]
    assert [video.segments and video.segments.bounds.tolist() for video in known.videos[:1]] == [[[1, 2.5]]]
    assert [video.segments is None for video in known.videos] == [False, False, True, True, True]
    assert known.videos[0].ambiguous == [[3, 4]]


def test_label_ids_order_the_classes(tmp_path):
    actions = [
        {"label": label, "label_id": index, "segment": [0, 1]} for label, index in (("a", 1), ("z", 0))
    ]
    assert read(tmp_path, {"v": {"annotations": actions}}).classes == ["z", "a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            {"v": {"annotations": [{"label": "a", "segment": [2, 1]}]}},
            r"v.annotations.0.segment: .* ends before it starts",
        ),
        (
            {"v": {"annotations": [{"label": "a", "segment": [0, float("nan")]}]}},
            "v.annotations.0.segment.1.*finite",
        ),
        ({"v": {"annotations": [{"segment": [0, 1]}]}}, "v.annotations.0.label: Field required"),
        ({"v": {"duration": 9, "annotations": [{"label": "a", "segment": [30, 90]}]}}, "must be in seconds"),
        ({"v": {"labels": ["run"]}, "w": {"labels": ["Run"]}}, "'Run', 'run' differ only in case"),
        ({"v": {"fps": 0}}, "v.fps"),
        ({}, "lists no videos"),
        ('{"database": {"v": {}, "v": {}}}', "lists 'v' twice"),
        ('{"database": ', "not valid JSON.*line 1"),
        pytest.param("[" * 100_000, "not valid JSON", id="nested"),
    ],
)
def test_faults_name_their_place(tmp_path, content, message):
    with pytest.raises(ActspanError, match=message):
        read(tmp_path, content)


def described(known):
    return {
        video.id: (
            video.subset.lower(),
            sorted(
                (known.classes[label], *bounds)
                for label, bounds in zip(video.segments.labels, video.segments.bounds.tolist(), strict=True)
            ),
        )
        for video in known.videos
    }


def test_the_three_forms_of_thumos14_agree():
    forms = "thumos14.json", "original", "Thumos14reduced-Annotations"
    as_json, original, wtalc = (read_annotations(shared("data", "thumos14", name)) for name in forms)
    assert (len(as_json.videos), len(as_json.classes)) == (412, 20)
    assert as_json.classes == original.classes == wtalc.classes
    assert sum(len(video.segments) for video in as_json.videos if video.subset == "Test") == 3358
    assert described(wtalc) == described(as_json)
    # Only the challenge's own files list the video that has nothing but ambiguous spans.
    assert described(original) == described(as_json) | {"video_test_0001292": ("test", [])}
    # ActionFormer's file has no ambiguous spans. W-TALC's has the test set's, but for that video's.
    spans = [
        {video.id: video.ambiguous for video in known.videos if video.ambiguous and "test" in video.id}
        for known in (as_json, original, wtalc)
    ]
    assert spans[0] == {}
    assert spans[1].pop("video_test_0001292")
    assert spans[1] == spans[2] != {}
    assert as_json.oddities() == ["Kept as given: 30 segments start after their video ends."]


@pytest.mark.parametrize(
    ("file", "classes", "subsets"),
    [
        ("activity_net.v1-2.min-missing-removed.json", 100, (4441, 2198, 2268)),
        ("anet_anno_action.json", 200, (9649, 4728, 4851)),
    ],
)
def test_activitynet_loads_and_its_withheld_labels_are_not_taken_for_no_action(file, classes, subsets):
    known = read_annotations(shared("data", "activitynet", file))
    assert len(known.classes) == classes
    assert Counter((video.subset, video.segments is None) for video in known.videos) == dict(
        zip([("training", False), ("validation", False), ("testing", True)], subsets, strict=True)
    )


def test_opentad_counts_frames_and_basnet_quotes_its_numbers(tmp_path):
    actions = [{"label": "a", "segment": ["0.5", "2"]}]
    (video,) = read(tmp_path, {"v": {"duration": 4, "frame": 100, "annotations": actions}}).videos
    assert (video.fps, video.segments.bounds.tolist()) == (25, [[0.5, 2]])


def test_oddities_are_counted_and_kept(tmp_path):
    spans = [[1, 2], [1, 2], [3, 3], [-1, 1], [8, 11], [12, 13], [4, 5]]
    known = read(
        tmp_path, {"v": {"duration": 10, "annotations": [{"label": "a", "segment": s} for s in spans]}}
    )
    assert known.videos[0].segments.bounds.tolist() == spans
    assert known.oddities()[0].count("1 segments") == 5


def test_a_faulty_line_of_thumos14s_text_is_named(tmp_path):
    (tmp_path / "Run_test.txt").write_text("a  1.0 2.0\r\n\r\na  5.0 4.0\r\n")
    with pytest.raises(ActspanError, match=r"Run_test.txt, line 3: .* ends before it starts"):
        read_annotations(tmp_path)
