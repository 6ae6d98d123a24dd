import json
import subprocess
import sys

import numpy as np
import pytest

import actspan
from actspan import ActspanError
from actspan.datasets.annotations import Annotations, Video
from actspan.datasets.readers import read_annotations
from actspan.evaluation.class_scores import read_class_scores
from actspan.evaluation.detection_files import read_detections, write_detections
from actspan.evaluation.detections import ANY_ACTION, Detections
from actspan.evaluation.protocols import parse_tious
from actspan.evaluation.scores import score
from actspan.temporal.segments import Segments, tiou
from tests.making import run
from tests.shared import shared


def thumos(*options):
    folder = shared("data", "thumos14")
    return run("evaluate", folder / "smil_test.json", "--truth", folder / "thumos14.json", *options).stdout


def test_the_released_s_mil_detections_under_the_standard_protocol():
    scores = json.loads(thumos("--tiou", "0.1:0.7", "--json"))
    assert (scores["protocol"], scores["videos"]) == ("standard", 212)
    assert (round(scores["average"], 2), round(scores["mAP"]["0.5"], 2)) == (42.43, 33.48)
    assert thumos("--tiou", "0.1:0.7").endswith("Test: mAP 42.43 (standard, tIoU 0.1:0.7, 212 videos)\n")


def test_the_released_s_mil_detections_give_table_5():
    scores = json.loads(thumos("--protocol", "thumos14-weak", "--subset", "test", "--json"))
    assert [round(scores["mAP"][tiou], 1) for tiou in ("0.1", "0.3", "0.7")] == [68.1, 54.1, 12.4]
    assert round(scores["mAP"]["0.5"], 3) == 37.149  # as the authors' evaluator; the paper prints 37.2
    assert round(scores["average"], 1) == 43.6


def plain_ap_and_recall(detections, truth, label, threshold):
    free = {
        video.id: video.segments.bounds[video.segments.labels == label].tolist() for video in truth.videos
    }
    total, hits = sum(map(len, free.values())), []
    for video, start, end, name, _ in sorted(detections.rows(), key=lambda row: -row[4]):
        if name == truth.classes[label]:
            overlaps = [
                (tiou(np.array([start, end]), np.array(true)), i) for i, true in enumerate(free[video])
            ]
            overlap, best = max(overlaps, default=(0, None))
            hits.append(overlap >= threshold)
            if hits[-1]:
                del free[video][best]
    precision = [sum(hits[: rank + 1]) / (rank + 1) for rank in range(len(hits))]
    return 100 * sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / total, 100 * sum(
        hits
    ) / total


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_a_plain_loop_on_crowded_videos(seed):
    random = np.random.default_rng(seed)

    def crowd(count):
        bounds = np.sort(random.integers(0, 25, (count, 2)))
        return Segments.of(bounds, random.integers(0, 2, count), random.random(count))

    truth = Annotations(
        ["a", "b"],
        [Video(video, segments=crowd(count)) for video, count in zip("uvw", (14, 0, 6), strict=True)],
    )
    detections = Detections(["b", "a"], {video: crowd(30) for video in "wvu"})
    scores = score(detections, truth, tiou="0.1:0.9:0.2")
    expected = [[plain_ap_and_recall(detections, truth, label, t) for t in scores.tious] for label in (0, 1)]
    np.testing.assert_allclose(np.stack([scores.ap, scores.recall], -1), expected)


TRUTH = Annotations(
    ["found", "missed", "absent"],
    [Video("v", segments=Segments.of([[0, 6.4], [3.2, 9.6], [20, 30]], [0, 0, 1]), ambiguous=[[12.8, 16]])],
)


def test_classes_without_detections_score_zero_and_without_truth_are_left_out():
    found = Segments.of([[0, 6.4], [3.2, 9.6], [20, 30], [40, 50]], [0, 0, 1, 0], [0.9, 0.8, 0.7, 0.1])
    scores = score(Detections(["found", "absent"], {"v": found}), TRUTH)
    assert (scores.classes, scores.ap.mean(1).tolist(), scores.average) == (["found", "missed"], [100, 0], 50)
    assert scores.best_f1_threshold == 0.8
    assert "no truth: 'absent'" in scores.notes[0]
    assert "no detections: 'missed'" in scores.notes[1]
    assert score(Detections([], {}), TRUTH).average == 0


def test_only_the_weak_protocol_drops_detections_on_ambiguous_spans():
    def ap(first, protocol):
        found = Segments.of([first, [0, 6.4], [3.2, 9.6]], [0, 0, 0], [0.9, 0.8, 0.7])
        return score(Detections(["found"], {"v": found}), TRUTH, protocol).ap[0].mean()

    assert ap([15, 18], "thumos14-weak") == 100
    kept = ap([15, 18], "standard"), ap([16, 18], "thumos14-weak"), ap([11, 13.4], "thumos14-weak")
    assert kept == pytest.approx([200 / 3] * 3)


def test_detections_without_classes_are_scored_on_bounds_and_say_so():
    scores = score(Detections([ANY_ACTION], {"v": Segments.of([[20, 30]], [0])}), TRUTH)
    assert (scores.classes, scores.average) == ([ANY_ACTION], pytest.approx(100 / 3))
    assert "no classes" in scores.notes[0]


@pytest.mark.parametrize("name", ["d.json", "d.parquet"])
def test_detection_files_round_trip(tmp_path, name):
    videos = {
        'a "b"': Segments.of([[0.1, 1 / 3], [2, 3]], [1, 0], [0.7, 0.2]),
        "=1+1": Segments.of([[5, 6]], [1], [1e-9]),
    }
    detections = Detections(["é", "007"], videos | {"nothing": Segments.of([], [])})
    write_detections(detections, tmp_path / name)
    assert list(read_detections(tmp_path / name).rows()) == list(detections.rows())


@pytest.mark.parametrize(
    "content",
    [
        {"class": ["x", "y", "z"], "results": {"v": [0.1, 4, 1]}},
        {"results": {"v": {"x": 0.1, "y": 4, "z": 1}}},
    ],
)
def test_class_scores_name_the_segments(tmp_path, content):
    (tmp_path / "scores.json").write_text(json.dumps(content))
    found = Detections([ANY_ACTION], {"v": Segments.of([[0, 1], [2, 3]], [0, 0], [0.25, 0.01])})
    fused = read_class_scores(tmp_path / "scores.json", ["v"], [ANY_ACTION]).fuse(found)
    assert [row[1:] for row in fused.rows()] == [
        (0, 1, "y", 1),
        (0, 1, "z", 0.5),
        (2, 3, "y", 0.2),
        (2, 3, "z", 0.1),
    ]
    assert fused.external_data["used"]
    with pytest.raises(ActspanError, match="no class scores for video 'w'"):
        read_class_scores(tmp_path / "scores.json", ["w"], [ANY_ACTION])


def test_tiou_ranges():
    assert parse_tious("0.5") == [0.5]
    assert parse_tious("0.3:0.7") == [0.3, 0.4, 0.5, 0.6, 0.7]
    assert parse_tious("0.5:0.95:0.05")[-2:] == [0.9, 0.95]
    for text in ("0.5:0.95", "0.5:0.05:0.95", "30:70", "0", "nan", "0.1:0.7:1e-9", "a", "0.1:0.2:0.1:0.1"):
        with pytest.raises(ActspanError, match="FIRST"):
            parse_tious(text)


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ({"other": []}, {}, "'other'.* are not among"),
        ({"v.17": []}, {"subset": "train"}, "are not among"),
        ({"v.17": []}, {"subset": "testing"}, "no subset 'testing'. It has 'test', 'train', 'val'"),
        ({"v.17": []}, {"protocol": "weak"}, "no protocol 'weak'"),
        ({"v.17": [{"label": 0, "score": 1, "segment": [0, 1]}]}, {}, "Labels must be the classes' names"),
        ({"v.17": [{"label": "run", "score": float("nan"), "segment": [0, 1]}]}, {}, "v.17.0.score.*finite"),
        ({"v.17": [{"label": "run", "score": 1, "segment": [2, 1]}]}, {}, "ends before it starts"),
    ],
)
def test_detections_that_cannot_be_scored_are_refused(packed, tmp_path, results, options, message):
    (tmp_path / "d.json").write_text(json.dumps({"results": results}))
    with pytest.raises(ActspanError, match=message):
        actspan.evaluate(tmp_path / "d.json", packed, **options)


def test_videos_left_out_of_the_detections_still_count(packed):
    truth = read_annotations(packed)
    scores = actspan.evaluate(Detections(truth.classes, {"v.17": truth.videos[17].segments}), packed)
    assert (scores.subsets, scores.videos) == (["test"], 3)
    assert 0 < scores.average < 60
    assert "Counted as missed" in scores.notes[0]


def test_scoring_imports_no_heavy_library():
    code = (
        "import sys, actspan.cli; actspan.evaluate; print({'torch', 'mlflow', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
