"""Annotation tables, as people save them."""

import csv
import datetime
import io
import unicodedata

import numpy as np
import openpyxl
import pytest

from actspan.datasets.readers import read_annotations
from actspan.errors import ActspanError

NAMES = ["saut é", "a;b", "c,d", '"quoted"', "=1+1", "<script>", "../x", "a.b c", "走る", "007"]
HEADERS = [
    ["video", "start", "end", "label", "subset"],
    [" Video ID", "Start (s)", "End  Time", "CLASS ", "Split"],
    ["file_name", "start_time", "stop [s]", "Action", "Subset"],
]


def described(known):
    return {
        video.id: (
            video.subset,
            video.labels and [known.classes[label] for label in video.labels],
            (video.segments and (video.segments.bounds.round(6).tolist(), video.segments.labels.tolist()))
            or None,
            video.segments is None,
        )
        for video in known.videos
    }


def read(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return read_annotations(tmp_path / name)


def random_rows(random):
    rows = [["none", None, None, "", "test"], ["weak", None, None, NAMES[0], "train"]]
    for _ in range(12):
        start, video = int(random.integers(800_000)) / 100, int(random.integers(len(NAMES)))
        end = round(start + int(random.integers(1, 999)) / 100, 2)
        rows.append([NAMES[video], start, end, str(random.choice(NAMES)), ["train", "test"][video % 2]])
    return rows


def as_text(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("seed", range(60))
def test_any_way_of_saving_gives_the_clean_files_result(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = random_rows(random)
    clean = read(tmp_path, as_text([HEADERS[0], *rows]), "clean.csv")
    assert sum(len(video.segments or ()) for video in clean.videos) == 12

    def either(*options):
        return options[random.integers(len(options))]

    mark, separator, is_workbook = either(".", ","), either(",", ";", "\t", "|"), seed % 3 == 0
    styles = [
        lambda seconds: f"{seconds:.2f}".replace(".", mark),
        lambda seconds: f"{seconds // 60:.0f}:{seconds % 60:05.2f}".replace(".", mark),
        lambda seconds: f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:06.3f}".replace(
            ".", mark
        ),
    ]
    style = either(*styles, *[float, lambda seconds: datetime.timedelta(seconds=seconds)] * 2 * is_workbook)
    order, ending = random.permutation(6), either("", ".MP4")
    table = [[*either(*HEADERS), "notes"]]
    for video, start, end, label, subset in rows:
        times = ["" if value is None else style(value) for value in (start, end)]
        table.append(
            [
                video + ending,
                *times,
                either("", " ") + unicodedata.normalize(either("NFC", "NFD"), label),
                either(subset, subset.title()),
                "a\nb",
            ]
        )
        table += either([], [], [[""] * 6])
    table = [*either([], [["Falls, week 3"], []]), *([row[i] for i in order] for row in table), []]
    if is_workbook:
        book = openpyxl.Workbook()
        book.active.append(["These notes are not the table."])
        sheet = book.create_sheet()
        for row in table:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(tmp_path / "a.xlsx")
        saved = read_annotations(tmp_path / "a.xlsx")
    else:
        text = either("", "\ufeff") + as_text(table, separator).replace("\n", either("\n", "\r\n"))
        saved = read(tmp_path, text, either("a.csv", "a.TSV"))
    assert (saved.classes, described(saved)) == (clean.classes, described(clean))


def test_rows_without_times_or_labels(tmp_path):
    known = read(tmp_path, "video,start,end,label\nweak,,,a\nnone,,,\ntimed,1,2,b\n")
    assert [(video.labels, video.segments is None) for video in known.videos] == [
        ([0], True),
        ([], False),
        ([1], False),
    ]
    assert read(tmp_path, "Video,Class\nv,a\nv,b\n").videos[0].labels == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,start,end,label\nv,1,2,a\n\nv,5,4,a", "line 4: 'a' ends before it starts"),
        ("video;start;end;label\nv;1,500;2,500;a", "line 2: start '1,500' is ambiguous"),
        ("video,start,end,label\nv,1,,a", "line 2: end '' is empty"),
        ("video,start,end,label\nv,1,2,", "line 2: label '' is empty"),
        ("video,start,end,label\nv,1,2,a\n,3,4,a", "line 3: video '' is empty"),
        (
            "video,start,end,label\nv,0:00:01:12,0:00:02:00,a",
            "line 2: start .* is not seconds, mm:ss or hh:mm:ss",
        ),
        ("video,start,end,label\nv,1:75,2:00,a", "line 2: start '1:75'"),
        ("video,start,end,label\nv,nan,2,a", "line 2: start 'nan' is not a number"),
        ("video,start,end,label\nv,1,5,2,5,a", "line 2 has 6 cells"),
        ("video,start,end,label,subset\nv,1,2,a,train\nv,3,4,a,test", "line 3: subset 'test' differs"),
        ("video,start,end,label,subset\nv,1,2,a,train\nw,3,4,a,", "line 3: subset '' is empty"),
        ("video,start_frame,end_frame,label\nv,30,60,a", "'start frame', 'end frame', but not both"),
        ("video,start (ms),end (ms),label\nv,30,60,a", r"'start \(ms\)'"),
        ("video,von,bis,label\nv,0:03,0:06,a", "'von', 'bis', but not both"),
        ("video,start,end,label,video duration\nv,300,600,a,20", "line 2: 300 to 600 is beyond the 20 s"),
        ("video,start,start,end,label\nv,1,1,2,a", "two 'start' columns"),
        ("name,start,end\nv,1,2", "no header with video, label"),
        ("video,start,end,label\n", "lists no videos"),
    ],
)
def test_an_ambiguous_or_faulty_table_names_the_cause(tmp_path, text, message):
    with pytest.raises(ActspanError, match=message):
        read(tmp_path, text)


def test_a_workbook_may_not_leave_it_open_which_sheet_or_unit_is_meant(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(HEADERS[0][:4])
    book.active.append(["v", datetime.time(1, 23), datetime.time(1, 30), "a"])
    book.active["B2"].number_format = "h:mm"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ActspanError, match=r"line 2: start .*hours or minutes"):
        read_annotations(tmp_path / "a.xlsx")
    book.copy_worksheet(book.active)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ActspanError, match="several such tables"):
        read_annotations(tmp_path / "a.xlsx")
