import pytest

from actspan import ActspanError
from actspan.tuning.ledger import Ledger, Trial
from actspan.tuning.planning import rung_shares, shared_stage
from actspan.tuning.space import read_space
from actspan.tuning.suggesting import next_point
from actspan.workflows.recipe_files import built_in_names, requested_keys


@pytest.fixture
def space(tmp_path):
    def read(recipe, text):
        (tmp_path / "space.yaml").write_text(text)
        return read_space(tmp_path / "space.yaml", requested_keys(recipe))

    return read


def test_the_built_in_spaces():
    spaces = {
        name: read_space(name, requested_keys(name.split("-table")[0].split("-figure")[0]))
        for name in built_in_names("space")
    }
    assert list(spaces["petal-weak"].axes) == [
        "pmil.loss.lambda_comp",
        "pmil.loss.lambda_irc",
        "model.subjects",
        "model.subject_depth",
    ]
    assert [spaces[name].size for name in ("petal", "petal-table3", "petal-table4", "pmil-figure3")] == [
        64,
        6,
        6,
        25,
    ]


@pytest.mark.parametrize(
    ("recipe", "text", "stage"),
    [
        ("pmil", "loss.lambda_irc: [1, 2]", "smil"),
        ("pmil", "loss.lambda_sparsity: [1, 2]", None),
        ("pmil", "seed: [1, 2]", None),
        ("petal-weak", "model: {subjects: [1, 2]}", "pmil"),
        ("petal-weak", "loss.lambda_comp: [1, 2]", "smil"),
    ],
)
def test_untouched_stages_are_shared(space, recipe, text, stage):
    assert shared_stage(requested_keys(recipe), space(recipe, text)) == stage


def test_no_rung_comes_before_any_trials_warm_up_or_ramp(space):
    assert rung_shares(requested_keys("pmil"), space("pmil", "train.lr: [1, 2]")) == [0.15, 0.3, 0.6]
    assert rung_shares(requested_keys("pmil"), space("pmil", "loss.ramp_share: {low: 0.1, high: 0.5}")) == [
        0.5
    ]
    assert rung_shares(requested_keys("petal"), space("petal", "train.warmup_share: [0.1, 0.9]")) == []


def test_suggestions_stay_in_the_space_and_never_repeat(space):
    searched = space("petal", "model.subjects: {low: 1, high: 8}\nmodel.window: [9, 19, 37]")
    ledger = Ledger(requested={}, space=searched, data_fingerprint="", rung_shares=[0.2])
    for number in range(16):
        keys = next_point(ledger, 16, None)
        assert searched.holds(keys)
        ledger.trials.append(Trial(number=number, keys=keys, status="finished", score=keys["model.subjects"]))
    assert len({str(trial.keys) for trial in ledger.trials}) == 16


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.lrr: [1]", "Did you mean 'train.lr'"),
        ("model.subjects: {low: 1, high: 9}", "less than or equal to 8"),
        ("train.lr: {low: 2, high: 1}", "low must be below high"),
        ("data.validation: [val, test]", "cannot be searched"),
        ("train.lr: []", "has no values"),
        ("just text", "is not a space"),
    ],
)
def test_a_faulty_space_names_its_cause(space, text, message):
    with pytest.raises(ActspanError, match=message):
        space("petal", text)
