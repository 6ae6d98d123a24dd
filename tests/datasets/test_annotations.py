import json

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


def test_thumos14_reads_as_it_is():
    known = read_annotations(shared("data", "thumos14", "thumos14.json"))
    assert (len(known.videos), len(known.classes)) == (412, 20)
    assert sum(len(video.segments) for video in known.videos if video.subset == "Test") == 3358
    assert known.oddities() == ["30 segments start after their video ends"]
