import json
import shutil

import numpy as np
import pytest
from mlflow import MlflowClient

import actspan
from actspan import ActspanError
from actspan.evaluation.detection_files import read_detections
from actspan.workflows.model_store import load_model
from actspan.workflows.recipe import build_recipe
from actspan.workflows.recipe_files import requested_keys
from actspan.workflows.sizing import decoding_alternatives
from tests.making import as_arguments, history, losses, make_inputs, run, train_together

QUICK = {
    "train.max_steps": 15,
    "train.precision": "fp32",
    "train.batch_size": 4,
    "evaluate.choose_decoding": False,
}


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def trained(packed, tmp_path_factory):
    out = tmp_path_factory.mktemp("pmil") / "run"
    return out, actspan.train("pmil", packed, out, overrides=QUICK)


def test_one_command_trains_both_stages_into_one_model(trained, packed, tmp_path):
    out, result = trained
    assert [len(history(folder)) for folder in (out / "smil", out)] == [15, 15]
    assert {"loss", "loss_irc", "smil/loss_coactivity"} <= MlflowClient().get_run(
        result.tracking.run_id
    ).data.metrics.keys()
    alone = shutil.copytree(result.model, tmp_path / "model")
    scores = actspan.evaluate(actspan.predict(alone, packed, subset="test"), packed, tiou="0.1:0.7")
    assert scores.average == pytest.approx(result.metrics.test["average"])
    first_stage, as_scorer = (
        actspan.predict(out / "smil/model", packed),
        actspan.predict(alone, packed, overrides={"decode.scorer": "smil"}),
    )
    assert list(first_stage.rows()) == list(as_scorer.rows())
    assert list(actspan.predict(alone, packed, overrides={"decode.fuse": False}).rows()) != list(
        actspan.predict(alone, packed).rows()
    )
    with pytest.raises(ActspanError, match=r"unknown key 'model.width'"):
        actspan.predict(alone, packed, overrides={"model.width": 8})


def test_scoring_by_the_truth_is_an_upper_bound_and_says_so(trained, packed, tmp_path):
    printed = run(
        "predict",
        trained[1].model,
        packed,
        "decode.scorer=truth",
        "--subset",
        "test",
        "--out",
        tmp_path / "d.json",
    )
    assert "not a prediction" in printed.stderr
    assert (
        actspan.evaluate(tmp_path / "d.json", packed, tiou="0.1:0.7").average
        > trained[1].metrics.test["average"]
    )


def test_a_finished_stage_is_skipped(trained, packed, tmp_path, capfd):
    out = shutil.copytree(trained[0], tmp_path / "run")
    for name in ("model", "checkpoints", "smil/checkpoints"):
        shutil.rmtree(out / name)
    (out / "metrics.json").unlink()
    actspan.train("pmil", packed, out, overrides=QUICK)
    notes = capfd.readouterr().err
    assert "Stage smil has already finished" in notes
    assert notes.count("Training for") == 1
    assert losses(out) == pytest.approx(losses(trained[0]), rel=1e-5)


def test_no_weak_stage_reads_a_training_segment(tmp_path, capfd, monkeypatch):
    """With no validation subset, some training videos are held out. Theirs must go unread too."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # Only the CPU repeats a run to the byte.
    inputs = make_inputs(tmp_path / "inputs")
    training = [entry for entry in inputs.database.values() if entry["subset"] != "test"]
    for entry in training:
        entry["subset"] = "train"
    inputs.pack(tmp_path / "timed")
    for entry in training:
        entry["labels"] = [action["label"] for action in entry.pop("annotations")]
    inputs.pack(tmp_path / "untimed")
    keys = QUICK | {"labels.refreshes": 1, "model.width": 16}
    train_together(
        1,
        [
            {
                "recipe": "petal-weak",
                "data": tmp_path / name,
                "out": tmp_path / f"{name}-run",
                "overrides": keys,
            }
            for name in ("timed", "untimed")
        ],
    )
    assert capfd.readouterr().err.count("chosen on video-level mAP") == 2
    for stage in ("smil", "pmil", "student-1", "."):
        assert weights(tmp_path / "timed-run" / stage) == weights(tmp_path / "untimed-run" / stage)
    for name in ("metrics.json", "recipe.yaml"):
        assert (tmp_path / "timed-run" / name).read_text() == (tmp_path / "untimed-run" / name).read_text()
    assert (
        json.loads((tmp_path / "timed-run/model/config.json").read_text())["architecture"]["method"]
        == "petal"
    )
    with pytest.raises(ActspanError, match="train `pmil`"):
        actspan.train("petal", tmp_path / "untimed", tmp_path / "supervised")


def test_outside_proposals_replace_the_first_stage(trained, packed, tmp_path):
    files = [tmp_path / f"{subset}.json" for subset in ("train", "val", "test")]
    for file in files:
        actspan.predict(trained[0] / "smil/model", packed, subset=file.stem, out=file)
    with pytest.raises(ActspanError, match=r"cover none of 'v.15'"):
        actspan.train("pmil", packed, tmp_path / "run", proposals=files[:2])
    options = [part for file in files for part in ("--proposals", file)]
    run("train", "pmil", "--data", packed, "--out", tmp_path / "run", *options, *as_arguments(QUICK))
    assert not (tmp_path / "run/smil").exists()
    with pytest.raises(ActspanError, match="no first stage of its own"):
        actspan.predict(tmp_path / "run/model", packed)
    found = actspan.predict(tmp_path / "run/model", packed, subset="test", proposals=files[2:])
    assert {row[:3] for row in found.rows()} == {row[:3] for row in read_detections(files[2]).rows()}
    files[0].write_text(files[0].read_text().replace("0.25", "0.75"))
    with pytest.raises(ActspanError, match="fingerprint"):
        actspan.train("pmil", packed, tmp_path / "run", proposals=files, overrides=QUICK)


def test_a_run_can_start_from_another_runs_stages(trained, packed, tmp_path):
    jobs = [
        {
            "recipe": recipe,
            "data": packed,
            "out": tmp_path / recipe,
            "overrides": QUICK | {"start_from": model},
        }
        for recipe, model in (("pmil", trained[0] / "smil/model"), ("petal-weak", trained[1].model))
    ]
    train_together(1, jobs)
    assert losses(tmp_path / "pmil") == pytest.approx(losses(trained[0]), rel=1e-5)
    assert not any(
        (tmp_path / recipe / stage).exists()
        for recipe in ("pmil", "petal-weak")
        for stage in ("smil", "pmil")
    )
    with pytest.raises(ActspanError, match="can use 'smil'"):
        actspan.train("pmil", packed, tmp_path / "other", overrides={"start_from": trained[1].model})


@pytest.mark.parametrize(("classes", "videos", "scale", "offset"), [(2, 60, 1e-3, 0), (200, 1000, 50, 1000)])
def test_default_settings_learn_from_one_stream_at_any_class_count_and_scale(
    tmp_path, capfd, classes, videos, scale, offset
):
    random, database = np.random.default_rng(0), {}
    looks = random.normal(size=(classes, 64)) + 0.5
    (tmp_path / "features").mkdir()
    for number in range(videos + 100):
        features, label, start = random.normal(size=(24, 64)), number % classes, int(random.integers(16))
        features[start : start + 6] += looks[label]
        np.save(tmp_path / "features" / str(number), (features * scale + offset).astype(np.float32))
        timed = {"subset": "test", "annotations": [{"label": label, "segment": [start, start + 6]}]}
        database[number] = {"duration": 24} | (
            timed if number >= videos else {"subset": "train", "labels": [label]}
        )
    (tmp_path / "a.json").write_text(json.dumps({"database": database}))
    actspan.pack(tmp_path / "a.json", tmp_path / "features", tmp_path / "data", span=True)
    assert actspan.train("pmil", tmp_path / "data", tmp_path / "run").metrics.test["average"] > 70
    assert "one stream, so IRC is off" in capfd.readouterr().err


def test_validation_chooses_the_decoding_but_never_a_key_that_the_user_set(trained):
    card = load_model(trained[1].model)[0]
    requested = requested_keys("pmil", {"decode.class_threshold": 0.3})
    wide = {"smil.decode.class_threshold": 0.02, "smil.decode.video_score_weight": 4}
    alone = wide | {"decode.fuse": False}
    assert decoding_alternatives(build_recipe(requested), requested, card, True)[1:] == [wide, alone]
    assert decoding_alternatives(build_recipe(requested), requested, card, False) == [alone]
    fused = requested | {"decode.fuse": True}
    assert decoding_alternatives(build_recipe(fused), fused, card, False)[-1] == wide
    published = requested_keys("pmil-thumos14")
    assert decoding_alternatives(build_recipe(published), published, card, True) == []
