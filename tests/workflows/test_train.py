import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import yaml
from mlflow import MlflowClient

import actspan
from actspan import ActspanError, storage
from actspan.distributed.hardware import compute_dtype
from actspan.workflows.run_folder import RunMetrics
from tests.making import TINY, as_arguments, history, run
from tests.servers import SECRET, free_ports
from tests.shared import shared

KEYS = TINY | {"train.max_steps": 80, "train.checkpoint_every": 20}


@pytest.fixture(scope="module")
def trained(packed, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    return out, actspan.train("petal", packed, out, overrides=KEYS)


def test_the_run_folder(trained):
    out, result = trained
    records = history(out)
    assert [record["step"] for record in records] == list(range(1, 81))
    assert all(record["seconds"] > 0 and 4 <= record["snippets"] <= 280 for record in records)
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == [
        f"step-{step:08d}" for step in (40, 60, 80)
    ]
    assert yaml.safe_load((out / "recipe.yaml").read_text())["data"]["validation"] == "val"
    assert RunMetrics.model_validate_json((out / "metrics.json").read_text()) == result.metrics
    assert records[result.metrics.chosen_step - 1]["validation_mAP"] == result.metrics.validation["average"]
    assert result.metrics.test["average"] > 70


def test_mlflow_has_the_recipe_fingerprint_metrics_and_model(trained, packed):
    out, result = trained
    client, run_id = MlflowClient(), result.tracking.run_id
    tracked = client.get_run(run_id)
    assert tracked.info.status == "FINISHED"
    assert tracked.data.params["model.width"] == "16"
    assert tracked.data.params["data.fingerprint"] == actspan.inspect(packed).fingerprint
    assert tracked.data.metrics["test_mAP"] == result.metrics.test["average"]
    assert sorted((m.step, m.value) for m in client.get_metric_history(run_id, "loss")) == [
        (record["step"], record["loss"]) for record in history(out)
    ]
    from_mlflow, from_folder = (
        actspan.predict(model, packed) for model in (f"runs:/{run_id}/model", result.model)
    )
    assert list(from_mlflow.rows()) == list(from_folder.rows())


def test_predict_and_evaluate_give_the_runs_test_score(trained, packed, tmp_path):
    _, result = trained
    run("predict", result.model, packed, "--subset", "test", "--out", tmp_path / "d.json")
    for truth in (packed, packed.parent / "inputs/annotations.json"):
        scores = json.loads(run("evaluate", tmp_path / "d.json", "--truth", truth, "--json").stdout)
        assert scores["average"] == pytest.approx(result.metrics.test["average"])


def test_feature_files_give_their_shards_detections(trained, packed):
    files = packed.parent / "inputs"
    from_shards = actspan.predict(trained[1].model, packed)
    from_files = actspan.predict(trained[1].model, files, boxes=files / "boxes.csv")
    for video, expected in from_shards.videos.items():
        np.testing.assert_allclose(from_files.videos[video][:5].bounds, expected[:5].bounds, atol=1e-4)
        np.testing.assert_allclose(from_files.videos[video][:5].scores, expected[:5].scores, atol=1e-5)
    confident = sum(
        int((own.scores >= from_files.score_threshold).sum()) for own in from_files.videos.values()
    )
    assert 10 < confident == len(str(from_files).splitlines()) - 1


def test_features_that_do_not_fit_the_model_are_refused(trained, inputs, tmp_path):
    model = trained[1].model
    with pytest.raises(ActspanError, match="PETAL needs the subjects"):
        actspan.predict(model, inputs.folder)
    inputs.pack(tmp_path / "narrow", features=inputs.folder / "maps")
    with pytest.raises(ActspanError, match="expects streams of widths"):
        actspan.predict(model, tmp_path / "narrow")
    inputs.pack(tmp_path / "coarse", stride=10, window=20, fps=20)
    assert len(actspan.predict(model, tmp_path / "coarse").videos) == 18  # the same in seconds
    for entry in inputs.database.values():
        del entry["duration"]
    inputs.pack(tmp_path / "slow", stride=15)
    with pytest.raises(ActspanError, match=r"every 0.5 s.*every 1.5 s"):
        actspan.predict(model, tmp_path / "slow", out=tmp_path / "d.json")
    assert not (tmp_path / "d.json").exists()


def test_a_damaged_model_is_refused(trained, packed, tmp_path):
    with pytest.raises(ActspanError, match=r"Did you mean .*run/model"):
        actspan.predict(trained[0], packed)
    weights = shutil.copytree(trained[1].model, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(ActspanError, match="damaged"):
        actspan.predict(tmp_path / "model", packed)


def test_a_rerun_is_free_and_another_run_is_refused(trained, packed, inputs, tmp_path):
    out, result = trained
    assert (
        actspan.train("petal", packed, out, nproc=2, overrides=KEYS | {"train.zero_stage": 3, "seed": 0})
        == result
    )
    assert actspan.train(out / "recipe.yaml", packed, out) == result
    with pytest.raises(ActspanError, match=r"train.lr was 0.003, and is now 0.5"):
        actspan.train("petal", packed, out, overrides=KEYS | {"train.lr": 0.5})
    with pytest.raises(ActspanError, match=r"train.lr was 0.003, and is now unset"):
        actspan.train("petal", packed, out, overrides={key: KEYS[key] for key in KEYS if key != "train.lr"})
    del inputs.database["v.03"]
    inputs.pack(tmp_path / "other")
    with pytest.raises(ActspanError, match="its data had fingerprint"):
        actspan.train("petal", tmp_path / "other", out, overrides=KEYS)
    with pytest.raises(ActspanError, match="already holds"):
        actspan.train("petal", packed, inputs.folder)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train.lr2": 1}, "Did you mean 'train.lr'"),
        ({"data.test": "testing"}, "no subset 'testing'"),
        ({"train.batch_size": 13}, "only 12 videos train"),
        ({"evaluate.class_scores": "absent.json"}, "does not exist"),
        ({"method": "petal"}, "PETAL needs subjects"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(inputs, tmp_path, keys, message):
    inputs.pack(tmp_path / "data", boxes=None, frame_size=None)
    with pytest.raises(ActspanError, match=message):
        actspan.train("actionformer", tmp_path / "data", tmp_path / "run", overrides=keys)
    assert not (tmp_path / "run").exists()


def test_odd_names_stay_text_and_videos_without_labels_or_actions_have_their_place(inputs, tmp_path):
    names = {"v.02": "<script>", "v.03": "=1+1", "v.04": "a.b c"}
    for video, name in names.items():
        for file in inputs.folder.glob(f"*/{video}.*"):
            file.rename(file.with_name(name + file.suffix))
        inputs.database[name] = inputs.database.pop(video)
    for action in (action for entry in inputs.database.values() for action in entry["annotations"]):
        action["label"] = {"jump": "../x", "run": "<b>@=1+1"}[action["label"]]
    del inputs.database["v.05"]["annotations"]
    inputs.pack(tmp_path / "data", boxes=None, frame_size=None)
    printed = run(
        "train", "actionformer", "--data", tmp_path / "data", "--out", tmp_path / "run", *as_arguments(TINY)
    )
    assert "11 to train on" in printed.stderr  # with `v.01`, which has no action, and without `v.05`
    tracked = MlflowClient().get_run(printed.stdout.split("MLflow: run ")[1].split()[0])
    assert all(re.fullmatch(r"[\w./]+", key) for key in tracked.data.metrics | tracked.data.params)
    found = actspan.predict(tmp_path / "run/model", tmp_path / "data")
    assert found.classes == ["../x", "<b>@=1+1"]
    assert {*names.values(), "v.05"} <= found.videos.keys()
    assert all(
        re.fullmatch(r"[\w.-]+", path.name) for out in ("data", "run") for path in (tmp_path / out).rglob("*")
    )

    (inputs.folder / "x.npy").write_bytes((inputs.folder / "maps/v.06.npy").read_bytes())
    inputs.database["../x"] = inputs.database["v.06"]
    with pytest.raises(ActspanError, match=r"no feature file for '../x'"):
        inputs.pack(tmp_path / "other", features=inputs.folder / "maps")


def test_the_activitynet_recipe_is_class_agnostic_until_given_class_scores(packed, tmp_path):
    scores = {f"v.{number:02d}": [0.9, 0.1] for number in range(18)}
    (tmp_path / "scores.json").write_text(json.dumps({"class": ["jump", "run"], "results": scores}))
    keys = TINY | {
        "data.train": "train",
        "data.test": "test",
        "evaluate.class_scores": tmp_path / "scores.json",
    }
    printed = run(
        "train", "petal-activitynet13", "--data", packed, "--out", tmp_path / "run", *as_arguments(keys)
    )
    assert "(standard, tIoU 0.5:0.95:0.05, 3 videos)" in printed.stdout
    assert list(json.loads((tmp_path / "run/metrics.json").read_text())["test"]["classes"]) == ["jump", "run"]
    assert "finds when, not what" in run("predict", tmp_path / "run/model", packed).stderr
    assert actspan.predict(tmp_path / "run/model", packed, class_scores=tmp_path / "scores.json").classes == [
        "jump",
        "run",
    ]


def test_a_run_that_mlflow_missed_is_delivered_by_running_it_again(packed, tmp_path, capfd):
    down = f"http://user:hunter2@127.0.0.1:{free_ports(1)[0]}"
    missed = actspan.train("actionformer", packed, tmp_path, overrides=TINY, tracking_uri=down)
    notes = capfd.readouterr().err
    assert "Nothing is lost" in notes
    assert "hunter2" not in notes
    assert missed.metrics.test
    assert not missed.tracking.complete
    delivered = actspan.train("actionformer", packed, tmp_path, overrides=TINY)
    assert "Training for" not in capfd.readouterr().err
    assert len(MlflowClient().get_metric_history(delivered.tracking.run_id, "loss")) == 12


def test_runs_that_start_together_share_a_new_database(packed, tmp_path):
    uri = f"sqlite:///{tmp_path}/new/mlflow.db"
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda name: actspan.train(
                "actionformer", packed, tmp_path / name, overrides=TINY, tracking_uri=uri
            ),
            "ab",
        )
        assert [MlflowClient(uri).get_run(one.tracking.run_id).info.status for one in runs] == [
            "FINISHED"
        ] * 2


def test_hapt_streams_from_s3_into_two_ranks_with_default_settings(s3, cpu_only):
    hapt = shared("data", "hapt")
    streams = "--features", f"acc={hapt}/acc", "--features", f"gyro={hapt}/gyro"
    run("pack", hapt / "annotations.json", *streams, "--stride", 25, "--window", 25, "--out", f"{s3}/data")
    printed = run("train", "actionformer", "--data", f"{s3}/data", "--out", f"{s3}/run", "--nproc", 2)
    precision = {2: "bf16", 4: "fp32"}[compute_dtype("auto", torch.device("cpu")).itemsize]
    assert f"rank(s), ZeRO-2, {precision}" in printed.stderr
    assert SECRET not in printed.stdout + printed.stderr
    metrics = json.loads(storage.read(f"{s3}/run/metrics.json"))
    assert metrics["test"]["videos"] == 19
    assert metrics["test"]["average"] >= 94
    assert len(history(f"{s3}/run")) == metrics["steps"]
    scores = actspan.evaluate(actspan.predict(f"{s3}/run/model", f"{s3}/data", subset="test"), f"{s3}/data")
    assert scores.average == pytest.approx(metrics["test"]["average"], abs=0.01)


def test_petal_beats_actionformer_in_the_demo(tmp_path):
    printed = run("demo", cwd=tmp_path).stdout
    actionformer, petal = (
        json.loads((tmp_path / "actspan-demo" / name / "metrics.json").read_text())["test"]["average"]
        for name in ("actionformer", "petal")
    )
    assert petal > max(90, actionformer + 15)
    assert printed.splitlines()[-1].strip() == str(tmp_path / "actspan-demo/petal/report.html")
    assert all(text in printed for text in (f"{actionformer:.2f}", f"{petal:.2f}", "synthetic"))
    client = MlflowClient(printed.split("mlflow ui --backend-store-uri ")[1].splitlines()[0])
    assert len(client.search_runs([client.get_experiment_by_name("actspan").experiment_id])) == 2
