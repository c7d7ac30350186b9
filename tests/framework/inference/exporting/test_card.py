"""The model card of an export."""

import json
import shutil
from dataclasses import replace

import markdown
import pytest
import yaml

import opmix
from framework.inference.exporting.card import model_card
from framework.inference.exporting.provenance import Provenance, public_command
from framework.models.model import meta_model
from framework.saving.starts import add_starts
from launchers.cli import main
from launchers.config.composition import compose
from tests.support.models import family_specs, model_settings, randomised, save

SCORES = {"vrmse": 0.123, "persistence_vrmse": 0.456, "trajectories": 5, "diverged": 0}


def finished_run(toys, folder, *overrides, scored_step=0):
    settings = ["size=smoke", "cluster=local", f"dataset={toys / 'line'}", f"run_dir={folder}"]
    compose([*overrides, *settings]).write()
    save(randomised(toys, families=["line"], experts=1, layers=1), folder / "model")
    families = {"line": {"id": SCORES, "ood": SCORES | {"vrmse": None, "diverged": 2}}}
    (folder / "metrics.json").write_text(json.dumps({"step": scored_step, "families": families}))
    return folder


def exported(source, out, *options):
    assert main(["export", str(source), "--out", str(out), *options]) == 0
    _, front, text = (out / "README.md").read_text().split("---\n", 2)
    return yaml.safe_load(front), text


def test_a_card_has_the_data_the_command_the_scores_and_the_limits(toys, tmp_path):
    run = finished_run(toys, tmp_path / "run", "recipe=fit", "+train.callbacks.log.name=SECRET")
    add_starts(run / "model", opmix.open_dataset(toys / "line", "train"))
    front, text = exported(run, tmp_path / "out")
    assert front["library_name"] == "opmix" and "license" not in front and "None is stated" in text
    assert "    opmix launch recipe=fit size=smoke dataset=line\n" in text
    assert "9 trajectories, 63 frames" in text and "`rate` 0.1 to 0.5" in text
    assert "| id | 0.123 | 0.456 | 0 of 5 |" in text and "no better than persistence on `line` (ood)." in text
    assert "Frames of the training data are included" in text
    assert "No frame of the training data" in exported(run, tmp_path / "bare", "--no-starts")[1]
    for path in (tmp_path / "out").iterdir():
        assert not any(text.encode() in path.read_bytes() for text in ("SECRET", str(tmp_path), str(toys)))


def test_a_card_outlives_its_run_and_tells_what_a_model_started_from(toys, tmp_path):
    run = finished_run(toys, tmp_path / "run", "recipe=fit")
    card = exported(run, tmp_path / "out", "--licence", "CC-BY-4.0")
    shutil.rmtree(run)
    assert card[0]["license"] == "cc-by-4.0" and exported(tmp_path / "out", tmp_path / "copy") == card
    tuned = finished_run(toys, tmp_path / "tuned", "recipe=finetune", f"checkpoint={tmp_path / 'out'}", scored_step=7)
    front, text = exported(tuned, tmp_path / "last")
    assert text.index("recipe=fit") < text.index("recipe=finetune checkpoint=out")
    assert "license" not in front and "whose licence is CC-BY-4.0" in text
    assert "0.123" not in text and "No scores of these weights" in text


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (
            "'dataset=/home/me/my data' seed=1 train.learning_rate=4e-3",
            "'dataset=my data' seed=1 train.learning_rate=4e-3",
        ),
        (
            "'data.extra=[/home/me/a,s3://inner/b,hf://datasets/lab/c]'",
            "'data.extra=[a, b, '\"'\"'hf://datasets/lab/c'\"'\"']'",
        ),
        (
            "+evaluate.metrics.m.api_key=hush +evaluate.metrics.m.file=~/x/y",
            "+evaluate.metrics.m.api_key=HIDDEN +evaluate.metrics.m.file=y",
        ),
        ("'+evaluate.metrics.m={token:hush,file:/home/me/y}'", "'+evaluate.metrics.m={file: y, token: HIDDEN}'"),
        ("cluster=/home/me/site.yaml data.cache=/scratch/me 'model.conserve=[a/u]'", "'model.conserve=[a/u]'"),
    ],
)
def test_a_command_is_shown_without_what_is_private(given, shown):
    assert public_command(f"opmix launch {given}") == f"opmix launch {shown}"


def test_a_users_text_stays_text(toys):
    name = "<img src=x>|[a](http://b)`\n# c"
    (spec,) = family_specs(toys, ["line"])
    spec = replace(spec, description=replace(spec.description, fields=(name, "b"), units={"b": name}))
    provenance = Provenance([f"opmix launch {name}"], [name], {"line": name}, licence=name)
    _, front, text = model_card(meta_model(model_settings(), [spec]), provenance, []).split("---\n", 2)
    page = markdown.markdown(text, extensions=["tables", "fenced_code"])
    assert yaml.safe_load(front)["license"] == "other"
    assert "<img" not in page and "<a " not in page and page.count("<h1") == 1 and page.count("<td") == 6


def test_a_shipped_model_keeps_its_own_licence_and_command(tmp_path):
    front, text = exported("opmix-small", tmp_path / "out")
    assert front["license"] == "mit" and "    opmix launch recipe=small size=paper\n" in text
