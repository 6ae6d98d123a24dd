import math
from pathlib import Path

import numpy as np
import pytest

from actspan import ActspanError
from actspan.datasets.dataset import Dataset
from actspan.datasets.splits import split
from actspan.distributed.config import TrainConfig
from actspan.workflows.recipe import RECIPES, build_recipe, known_keys
from actspan.workflows.recipe_files import built_in_names, requested_keys
from actspan.workflows.run_scoring import benchmarks_of
from actspan.workflows.sizing import AGAINST_MEMORISING, sized_keys


def sized(packed, name, **overrides):
    requested, dataset = requested_keys(name, overrides), Dataset(packed)
    return sized_keys(build_recipe(requested), requested, dataset, dataset.subsets["train"])


@pytest.mark.parametrize("name", [name for name in built_in_names() if name[-1].isdigit()])
def test_published_recipes_leave_nothing_to_size(packed, name):
    assert sized(packed, name) == {}


def test_sizing_follows_the_data_and_what_the_user_set(packed):
    usual = sized(packed, "actionformer")
    assert usual["augment.crop_snippets"] == Dataset(packed).column("snippets")[:12].max()
    assert usual["model.levels"] < sized(packed, "actionformer", **{"model.resize_to": 1000})["model.levels"]
    smaller = sized(packed, "actionformer", **{"train.batch_size": 3})
    assert "train.batch_size" not in smaller
    assert smaller["train.lr"] == pytest.approx(
        usual["train.lr"] * math.sqrt(3 / usual["train.batch_size"]), rel=0.05
    )
    assert (usual["train.batch_size"], usual["train.lr"]) == (12, 1e-3)


def test_little_data_with_wide_features_is_augmented_but_not_in_published_recipes(packed, inputs, tmp_path):
    for file in (inputs.folder / "maps").iterdir():
        np.save(file, np.tile(np.load(file), 32))
    inputs.pack(tmp_path / "wide")
    assert AGAINST_MEMORISING.items() <= sized(tmp_path / "wide", "petal").items()
    assert not AGAINST_MEMORISING.keys() & sized(packed, "petal").keys()
    assert sized(tmp_path / "wide", "petal-thumos14") == sized(tmp_path / "wide", "petal-activitynet13") == {}


def test_the_margin_for_later_weights_is_what_one_validation_segment_is_worth(inputs, tmp_path):
    def margin(counts):
        for video in ("v.12", "v.13", "v.14"):
            inputs.database[video]["annotations"] = []
        inputs.database["v.12"]["annotations"] = [
            {"label": label, "segment": [1, 2 + n / 100]}
            for label, count in counts.items()
            for n in range(count)
        ]
        out = tmp_path / str(counts["jump"])
        inputs.pack(out)
        built, dataset = build_recipe(requested_keys("petal")), Dataset(out)
        return benchmarks_of(built, dataset, split(dataset, built.data))[0].margin_points

    assert margin({"jump": 2, "run": 30}) == 25
    assert margin({"jump": 5}) == 20
    assert margin({"jump": 80, "run": 90}) == 1


def test_files_inherit_and_overrides_win(tmp_path):
    (tmp_path / "a.yaml").write_text("base: petal-thumos14\ntrain: {lr: 3e-4, epochs: 2}\ndata: {train: no}")
    (tmp_path / "b.yaml").write_text("base: a.yaml\ntrain.epochs: 3\nseed: 4\nevaluate: {tiou: 0.1:0.5}")
    recipe = build_recipe(requested_keys(tmp_path / "b.yaml", {"seed": "5", "data.test": "null"}))
    assert (recipe.method, recipe.model.width, recipe.loss.regression) == ("petal", 512, "giou")
    assert (recipe.train.lr, recipe.train.epochs, recipe.seed, recipe.evaluate.tiou) == (
        3e-4,
        3,
        5,
        "0.1:0.5",
    )
    assert (recipe.data.train, recipe.data.test) == ("no", None)
    (tmp_path / "resolved.yaml").write_bytes(recipe.to_yaml())
    assert build_recipe(requested_keys(tmp_path / "resolved.yaml")) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: petal\ntrain: {epoch: 3}", "unknown key 'train.epoch'. Did you mean 'train.epochs'"),
        ("base: petal\nlr: 1", "Did you mean 'train.lr'"),
        ("base: petal\ntrain: {lr: fast}", "train.lr: .*'fast'"),
        ("base: petal\nmodel: {subjects: 9}", "model.subjects: .* 8"),
        ("base: petal\nmodel: {width: 30}", "multiple of heads"),
        ("base: petal\nseed: 1\nseed: 2", "'seed' is set twice"),
        ("base: petal\nseed: !!python/object/apply:os.getpid []", "seed: .*integer"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        ("base: r.yaml", "circle"),
        ("base: pteal", "neither a file nor one of"),
        ("seed: 1", "needs a `base`, or a `method`"),
        ("- petal", "not a recipe"),
    ],
)
def test_faulty_recipes_name_their_cause(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(ActspanError, match=message):
        requested_keys(tmp_path / "r.yaml")


def test_the_published_schedule():
    config = build_recipe(requested_keys("actionformer-thumos14")).train
    assert config.total_steps(200) == 3500
    rates = [config.lr_at(step, 3500) for step in (0, 499, 500, 2000, 3500)]
    assert rates == pytest.approx([0, 1e-4, 1e-4, 5e-5, 1e-8], rel=1e-3)
    assert config.ema_decay_at(0) == 0.999


def test_the_default_average_forgets_the_first_weights():
    assert math.prod(TrainConfig().ema_decay_at(step) for step in range(20)) < 1e-6
    assert TrainConfig().ema_decay_at(100_000) == 0.999


def test_a_key_goes_to_the_last_stage_that_has_it():
    recipe = build_recipe(
        requested_keys("petal-weak", {"loss.lambda_irc": 1, "loss.lambda_guide": 0, "model.width": 32})
    )
    assert (recipe.pmil.loss.lambda_irc, recipe.smil.loss.lambda_guide) == (1, 0)
    assert (recipe.model.width, recipe.pmil.model.width) == (32, None)
    with pytest.raises(ActspanError, match=r"unknown key 'loss.lambda_irc'"):
        requested_keys("petal", {"loss.lambda_irc": 1})


def test_the_manual_has_every_key_and_recipe():
    manual = "".join(
        (Path(__file__).parents[2] / "docs" / page).read_text() for page in ("recipes.md", "weak-labels.md")
    )
    keys = {
        key
        for schema in RECIPES.values()
        for key in known_keys(schema)
        if not key.startswith(("smil.", "pmil."))
    }
    assert [name for name in [*keys, *built_in_names()] if f"`{name}`" not in manual] == []
