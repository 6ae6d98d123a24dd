import json
import os

import numpy as np
import pytest
import torch

import actspan
from actspan import ActspanError
from tests.making import run
from tests.shared import shared


@pytest.fixture
def checkpoint():
    return shared("golden", "actionformer_thumos.pth.tar")


def test_an_imported_model_names_its_classes_and_predicts_from_one_file(checkpoint, tmp_path):
    actions = [{"label": label, "label_id": index, "segment": [0, 1]} for index, label in enumerate("edcba")]
    (tmp_path / "a.json").write_text(json.dumps({"database": {"v": {"annotations": actions}}}))
    recipe = "--recipe", "actionformer-thumos14"
    run("import-model", checkpoint, *recipe, "--classes", tmp_path / "a.json", "--out", tmp_path / "model")
    golden = np.load(shared("golden", "actionformer_thumos.npz"))
    np.save(tmp_path / "clip.npy", golden["v3/features"])
    with pytest.raises(ActspanError, match="--fps"):
        actspan.predict(tmp_path / "model", tmp_path / "clip.npy")
    video, start, _, label, _ = next(
        actspan.predict(tmp_path / "model", tmp_path / "clip.npy", fps=30).rows()
    )
    assert (video, label) == ("clip", "edcba"[golden["v3/detected_labels"][0]])
    assert start == pytest.approx(golden["v3/detected_seconds"][0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"module.backbone.stem.1.ln2.bias": None}, "lacks the weight 'backbone.stem.1.ln2.bias'"),
        ({"module.neck.lateral_convs.0.conv.weight": torch.ones(1)}, "does not build"),
        ({"module.backbone.stem.1.ln2.bias": torch.ones(3)}, "do not fit"),
        ({"module.backbone.stem.1.attn.key.bias": torch.ones(3)}, "do not fit"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(checkpoint, tmp_path, change, message):
    weights = torch.load(checkpoint, weights_only=True)["state_dict_ema"] | change
    torch.save(
        {"state_dict_ema": {key: value for key, value in weights.items() if value is not None}},
        tmp_path / "c",
    )
    with pytest.raises(ActspanError, match=message):
        actspan.import_model(tmp_path / "c", "actionformer-thumos14", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_checkpoint_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict_ema": MakesAFolder()}, tmp_path / "c")
    with pytest.raises(ActspanError, match="could run code"):
        actspan.import_model(tmp_path / "c", "actionformer-thumos14", tmp_path / "model")
    assert not (tmp_path / "ran").exists()
