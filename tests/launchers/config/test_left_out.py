"""A lab's own pretraining: datasets that are left out, or are not there yet, and the page that goes through it."""

import json
import re

import pytest

from framework.saving.log_records import read_records
from launchers.cli import main
from launchers.config.composition import compose
from launchers.plan.preflight import make_plan
from opmix import OpmixError, load, open_dataset, write_dataset
from tests.support.centres import dry_run
from tests.support.data import write_toy
from tests.support.docs import PRETRAINING, blocks_of, commands_of
from tests.support.launching import OPMIX, finish, start
from tests.support.web import serving

SHARED = ["recipe=shared", "size=smoke", "cluster=local"]
OWN = [*SHARED, "data.only=[]"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPMIX_SIGNED_ADDRESSES", "{}")
    write_toy(tmp_path / "a", "line")
    write_toy(tmp_path / "b", "torus")


def copy_of(source, folder, family, split):
    dataset = open_dataset(source, "train")
    names = {key: getattr(dataset.description, key) for key in ("domain", "fields", "parameters", "given_frames")}
    write_dataset(folder, {split: dataset}, family=family, **names)


def weights(recipe):
    return {dataset.family: dataset.weight for dataset in recipe.datasets()}


@pytest.mark.parametrize(("extra", "entry"), [("a", "b"), ("a,b", "./b/"), ("a,b", "torus")])
def test_a_dataset_is_left_out_by_its_folder_or_its_family(extra, entry):
    recipe = compose([*OWN, f"data.extra=[{extra}]", f"data.left_out=[{entry}]"])
    assert weights(recipe) == {"line": 1, "torus": 0}


def test_a_left_out_address_keeps_its_secret(tmp_path):
    with serving(tmp_path) as server:
        recipe = compose([*OWN, "data.extra=[a]", f"data.left_out=['{server.url}/b?key=hush']"])
        assert weights(recipe) == {"line": 1, "torus": 0}
    assert "hush" not in json.dumps(recipe.to_json()) + recipe.command


def test_the_recipes_own_equations_stay_left_out_and_take_no_users_dataset_with_them():
    found = weights(compose([*SHARED, "data.left_out=[b]"]))
    assert (found["torus"], found["wave"], found["burgers"]) == (0, 0, 1)
    copy_of("a", "c", "wave", "train")
    assert weights(compose([*OWN, "data.extra=[c]", "data.left_out=[b]"])) == {"wave": 1, "torus": 0}


def test_a_left_out_dataset_is_scored_on_what_it_has_and_the_model_does_not_know_it():
    copy_of("b", "c", "later", "val")
    plan = make_plan(compose([*OWN, "data.extra=[a]", "data.left_out=[c]"]))
    assert [spec.description.family for spec in plan.families] == ["line"]
    assert {(case.family, case.split) for case in plan.cases} == {("line", "id"), ("later", "val")}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*OWN, "data.extra=[a,b]", "data.left_out=[toru]"], "Did you mean torus"),
        ([*OWN, "data.extra=[a]", "data.left_out=[data/nowhere]"], "nowhere"),
        ([*OWN, "data.extra=[a]", "data.left_out=[line]"], "nothing to train on"),
        ([*OWN, "data.extra=[twin]", "data.left_out=[copy]"], "holds the same data"),
        (["recipe=fit", "cluster=local", "dataset=a", "data.left_out=[a]"], "that this run trains on"),
        (["recipe=fit", "cluster=local", "dataset=a", "data.left_out=[b]"], "use recipe=shared"),
        ([*OWN, "data.extra=[a,later]", "dry_run=true"], r"\+assume.datasets.later.shape"),
        ([*OWN, "data.extra=[later]", "dry_run=true", "+assume.datasets.latr.shape=[8]"], "Did you mean later"),
        ([*OWN, "+assume.datasets.later.frames=many"], "assume.datasets.later.frames=many must be a whole"),
        ([*OWN, "data.extra=[later]", "assume.shape=[8]"], "later"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    for name in ("copy", "twin"):
        copy_of("b", name, name, "train")
    with pytest.raises(OpmixError, match=message):
        make_plan(compose(overrides))


@pytest.mark.slow
def test_a_dry_run_takes_a_size_for_each_dataset_and_warns_of_absurd_epochs(capsys, brief_estimates, tmp_path):
    sizes = {"few": 2, "many": 10**7}
    own = [f"+assume.datasets.{name}.trajectories={count}" for name, count in sizes.items()]
    data = ["data.extra=[fair,data/few,many]", "data.left_out=[test]", "assume.shape=[8]", *own]
    job = ["recipe=imooe", "size=smoke", "cluster=local", "data.only=[]", "train.steps=75000"]
    plan = make_plan(compose([*OWN, *data, "+assume.datasets.test.shape=[4,6]", "dry_run=true"]))
    assert {name: size.frame_bytes for name, size in plan.sizes.items()} == {
        "fair": 32,
        "few": 32,
        "many": 32,
        "test": 96,
    }
    output = dry_run(capsys, *job, data[0], *data[2:]).output  # 100,000 windows of each
    found = re.findall(r"(\w+) gets (\S+) epochs, which is far too (\w+)", output)
    assert found == [("few", "50,000", "many"), ("many", "0.01", "few")]
    assert sorted(path.name for path in tmp_path.iterdir() if not path.name.startswith(".")) == ["a", "b"]


@pytest.mark.slow
def test_the_page_leads_from_datasets_to_a_left_out_score(tmp_path):
    text = PRETRAINING.read_text()
    exec(blocks_of(text, "python")[0], {})
    outputs = [
        finish(start([*OPMIX, *words[1:], "size=smoke", "cluster=local"], tmp_path)) for words in commands_of(text)
    ]
    runs = tmp_path / "runs"
    for run, trained in {"lab": {"drift", "spread"}, "lab-more": {"drift", "spread", "ripples"}}.items():
        assert {name for one in read_records(runs / run / "train.jsonl") for name in one["family_loss"]} == trained
        assert set(load(runs / run).families) == trained
        assert set(json.loads((runs / run / "metrics.json").read_text())["families"]) == trained | {"plume"}
        assert "(not in training)" in (runs / run / "report.html").read_text()
    assert f"Starting from step 24 of {runs / 'lab/model'}" in outputs[2]
    ((family, splits),) = json.loads((runs / "plume/metrics.json").read_text())["families"].items()
    assert family == "plume" and splits["id"]["vrmse"] < splits["id"]["persistence_vrmse"]
    again = compose(["recipe=evaluate", "cluster=local", f"checkpoint={runs / 'lab'}"])
    assert weights(again) == {"drift": 1, "spread": 1, "plume": 0}
    assert main(["export", str(runs / "lab-more"), "--out", "shared-model"]) == 0
