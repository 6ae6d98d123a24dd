"""Exports of BORIS, Label Studio and ELAN, in the forms that those tools' sources write."""

import json

import pytest

from actspan.datasets.readers import read_annotations
from actspan.errors import ActspanError

EXPECTED = {"clip one": [("groom", 1.0, 2.5), ("rear", 2.0, 4.0)]}


def segments(path, text, **options):
    path.write_text(text)
    known = read_annotations(path, **options)
    return {
        video.id: sorted(
            (known.classes[label], *bounds)
            for label, bounds in zip(
                video.segments.labels, video.segments.bounds.round(6).tolist(), strict=True
            )
        )
        for video in known.videos
        if video.segments is not None
    }


def aggregated(source):
    head = (
        "Observation id,Observation date,Source,Time offset (s),Media duration (s),FPS "
        "(frame/s),Subject,Behavior,"
        "Behavioral category,Behavior type,Start (s),Stop (s),Duration (s),Media file name"
    )
    events = [
        "groom,,STATE,11.000,12.500,1.5",
        "rear,,STATE,12.000,14.000,2",
        "sniff,,POINT,13.000,13.000,NA",
    ]
    return "\n".join([head, *(f"o1,2026-01-01,{source},10.000,60,25,rat,{event},x.mp4" for event in events)])


def test_boris_aggregated(tmp_path, capfd):
    source = r"player #1:C:\videos\clip one.mp4|player #2:C:\videos\side.mp4"
    assert segments(tmp_path / "a.csv", aggregated(source)) == EXPECTED
    assert "Left out 1 POINT events" in capfd.readouterr().err
    with pytest.raises(ActspanError, match=r"line 2: .* several files in a row"):
        segments(tmp_path / "a.csv", aggregated("player #1:a.mp4;b.mp4"))
    with pytest.raises(ActspanError, match=r"line 3: time offset .* differs from an earlier row"):
        segments(tmp_path / "a.csv", aggregated(source).replace("10.000", "", 1))


def test_boris_tabular(tmp_path):
    events = ["groom\tSTART\t1.000", "rear\tSTART\t2.000", "groom\tSTOP\t2.500", "rear\tSTOP\t4.000"]
    lines = ["Observation id\tSource\tFPS\tSubject\tBehavior\tBehavior type\tTime"]
    lines += [f"o1\tplayer #1:/data/clip one.avi\t25\tNo focal subject\t{event}" for event in events]
    assert segments(tmp_path / "a.tsv", "\n".join(lines)) == EXPECTED
    with pytest.raises(ActspanError, match="line 3: 'START' of 'rear' is unpaired"):
        segments(tmp_path / "a.tsv", "\n".join(lines[:-1]))


def timeline(label, start, end):
    return {
        "type": "timelinelabels",
        "value": {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]},
    }


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/1a2b3c4d-clip%20one.mp4",
        "/data/local-files/?d=falls/clip%20one.mp4",
        "https://bucket.example/clip%20one.mp4?Signature=abc",
    ],
)
def test_label_studio(tmp_path, url):
    chosen = {"result": [timeline("groom", 11, 25), timeline("rear", 21, 40)], "updated_at": "2026-02-01"}
    others = [
        {"result": [timeline("groom", 1, 2)], "updated_at": "2026-01-01"},
        {"result": [], "updated_at": "2026-03-01", "was_cancelled": True},
    ]
    tasks = [
        {"data": {"video": url}, "annotations": [chosen, *others]},
        {"data": {"video": "new.mp4"}, "annotations": []},
    ]
    assert segments(tmp_path / "a.json", json.dumps(tasks), label_fps=10) == EXPECTED
    with pytest.raises(ActspanError, match="Give --label-fps"):
        read_annotations(tmp_path / "a.json")


def test_label_studios_choices_are_video_level_labels(tmp_path):
    result = [{"type": "choices", "value": {"choices": ["fight"]}}]
    (tmp_path / "a.json").write_text(
        json.dumps([{"data": {"video": "v.mp4"}, "annotations": [{"result": result}]}])
    )
    (video,) = read_annotations(tmp_path / "a.json").videos
    assert (video.id, video.labels, video.segments) == ("v", [0], None)


def eaf(*tiers):
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{ms}" TIME_VALUE="{ms}"/>' for ms in (500, 1500, 2000, 3500))
    return (
        '<?xml version="1.0" encoding="UTF-8"?><ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/sound.wav"/>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/clip%20one.mp4" TIME_ORIGIN="500"/></HEADER>'
        f'<TIME_ORDER>{slots}<TIME_SLOT TIME_SLOT_ID="loose"/></TIME_ORDER>'
        f"{''.join(tiers)}</ANNOTATION_DOCUMENT>"
    )


def tier(name, *annotations):
    """Each annotation is an id, a value, and two slots or a parent."""
    parts = []
    for own, value, *place in annotations:
        tag = "ALIGNABLE_ANNOTATION" if len(place) == 2 else "REF_ANNOTATION"
        keys = ["TIME_SLOT_REF1", "TIME_SLOT_REF2"] if len(place) == 2 else ["ANNOTATION_REF"]
        attributes = " ".join(f'{key}="{where}"' for key, where in zip(keys, place, strict=True))
        parts.append(
            f'<ANNOTATION><{tag} ANNOTATION_ID="{own}" {attributes}>'
            f"<ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></{tag}></ANNOTATION>"
        )
    return f'<TIER TIER_ID="{name}">{"".join(parts)}</TIER>'


def test_elan_takes_classes_from_values_or_tiers_or_a_child_tier(tmp_path):
    file, first, second = tmp_path / "a.eaf", ("t500", "t2000"), ("t1500", "t3500")
    assert (
        segments(file, eaf(tier("acts", ("a", "groom", *first), ("b", "rear", *second)), tier("x")))
        == EXPECTED
    )
    assert segments(file, eaf(tier("groom", ("a", "", *first)), tier("rear", ("b", "", *second)))) == EXPECTED
    assert read_annotations(tmp_path).classes == ["groom", "rear"]
    nested = eaf(
        tier("when", ("a", "", *first), ("b", "", *second)),
        tier("what", ("c", "groom", "a"), ("d", "rear", "b")),
    )
    assert segments(file, nested, tiers=["what"]) == EXPECTED
    with pytest.raises(ActspanError, match=r"'when', 'what'. Name each"):
        segments(file, nested)
    with pytest.raises(ActspanError, match="annotation a is not aligned"):
        segments(file, eaf(tier("acts", ("a", "groom", "t500", "loose"))))
