"""Runs the manual's commands, and checks those that need a cluster or a download against the command line."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import pytest
import typer.main

import actspan
from actspan.cli import app
from actspan.datasets.layouts import LAYOUTS
from actspan.datasets.readers import read_annotations
from actspan.tuning.space import read_space
from actspan.workflows.recipe_files import built_in_names, requested_keys
from tests.filming import film, save_encoder, steady
from tests.making import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines if re.search(r"(^| )actspan [a-z]", line)]
    return [own[own.index("actspan") + 1 :] for own in words]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for name, *arguments in commands(page):
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if name in ("train", "tune") and not given["recipe"].endswith(".yaml"):
            requested_keys(given["recipe"], dict(pair.split("=") for pair in given["overrides"] or ()))
        assert given.get("layout") in (None, *LAYOUTS)
        assert given.get("space") in (None, *built_in_names("space"))
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]


def test_the_sample_files_read_as_described(tmp_path):
    (tmp_path / "a.csv").write_text(blocks("docs/annotations.md", "csv")[0])
    (tmp_path / "a.json").write_text(blocks("docs/annotations.md", "json")[0])
    for name in ("a.csv", "a.json"):
        videos = read_annotations(tmp_path / name).videos[:3]
        assert [(bool(own.segments), own.segments is None, bool(own.labels)) for own in videos] == [
            (True, False, True),
            (False, False, False),
            (False, True, True),
        ]
    (tmp_path / "space.yaml").write_text(blocks("docs/searching.md", "yaml")[0])
    assert len(read_space(tmp_path / "space.yaml", requested_keys("petal")).axes) == 3
    assert all(f"`{name}`" in (ROOT / "docs/public-data.md").read_text() for name in LAYOUTS)
    assert json.loads(blocks("docs/registry.md", "json")[0]).keys() == {"inputs", "params"}


def test_the_readme_and_the_registrys_page_run_in_order(tmp_path, monkeypatch, capsys):
    """With a small encoder, given boxes and few steps. `tests/video` runs the real models."""
    labels, boxes = ["video,start,end,label,subset"], ["video,frame,x1,y1,x2,y2"]
    for number, subset in enumerate(["train"] * 5 + ["test"]):
        film(
            tmp_path / f"videos/clip{number}.mp4",
            steady(3 + number / 2, 10),
            lambda seconds: 200 * (1 <= seconds < 2),
        )
        labels.append(f"clip{number},1,2,flash,{subset}")
        boxes += [f"{video},{frame},0,0,30,40" for video in (f"clip{number}", "clip") for frame in range(30)]
    (tmp_path / "labels.csv").write_text("\n".join(labels))
    (tmp_path / "boxes.csv").write_text("\n".join(boxes))
    (tmp_path / "clip.mp4").write_bytes((tmp_path / "videos/clip5.mp4").read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    smaller = {
        "extract": ["--encoder", save_encoder(tmp_path / "encoder"), "--boxes", "boxes.csv"],
        "train": ["train.max_steps=40"],
    }
    for words in commands("README.md") + commands("docs/registry.md")[:3]:
        printed = run(
            *words, *smaller.get(words[0], ()), *["--boxes", "boxes.csv"] * ("clip.mp4" in words)
        ).stdout
    assert "flash" in printed
    assert "videos/clip5.mp4" in (tmp_path / "report.html").read_text()
    monkeypatch.setattr(actspan, "predict", partial(actspan.predict, boxes="boxes.csv"), raising=False)
    exec(blocks("README.md", "python")[0], {})
    assert printed in capsys.readouterr().out
