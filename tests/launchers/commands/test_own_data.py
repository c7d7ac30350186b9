"""From a file to a fitted model, then fine-tuning it and scoring it elsewhere, as a user launches them."""

import json
import re
import sys

import numpy as np
import pytest
import torch

import opmix
from launchers.cli import main
from launchers.config.composition import compose
from opmix import Axis, Grid, Trajectory, open_dataset, write_dataset
from tests.support.awkward import KINDS
from tests.support.data import ROOT, write_toy
from tests.support.importing import npz
from tests.support.launching import BRIEF_SCORING, OPMIX, finish, refusal, start
from tests.support.web import serving

LAUNCH = [
    sys.executable,
    str(ROOT / "launchers" / "slurm.py"),
    "cluster=local",
    "cluster.cpus_per_rank=1",
    "size=smoke",
]


def diffusion(path, points, count=20):
    random = np.random.default_rng(0)
    x = np.arange(points) / points
    t = np.arange(7)[:, None] / 10
    nu = random.uniform(1, 4, count)
    u = np.sin(2 * np.pi * (x + random.random((count, 1, 1)))) * np.exp(-nu[:, None, None] * t)
    return str(npz(path, u=u, x=x, t=t, nu=nu))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    assert (
        main(["import", diffusion(home / "heat.npz", 16), "--given-frames", "1", "--out", str(home / "my data, é")])
        == 0
    )
    return home, finish(start([*LAUNCH, "recipe=fit", "dataset=my data, é", "run_dir=fit", "train.steps=120"], home))


def scores(run):
    (family,) = json.loads((run / "metrics.json").read_text())["families"].values()
    return family["id"]


def test_fit_says_what_it_chose_and_learns(fitted):
    assert "model.window=1 model.modes=8" in fitted[1]
    assert scores(fitted[0] / "fit")["vrmse"] < 0.25 * scores(fitted[0] / "fit")["persistence_vrmse"]


def test_evaluate_scores_another_resolution_from_a_url(fitted):
    home = fitted[0]
    assert main(["import", diffusion(home / "fine.npz", 40), "--given-frames", "1", "--out", str(home / "fine")]) == 0
    with serving(home) as server:
        overrides = [
            "recipe=evaluate",
            "checkpoint=fit",
            f"dataset={server.url}/fine",
            "data.cache=cache",
            "run_dir=at 40",
        ]
        assert "fine is taken as the model's heat" in finish(start([*LAUNCH, *overrides], home))
    assert scores(home / "at 40")["vrmse"] == pytest.approx(scores(home / "fit")["vrmse"], rel=0.02)
    assert len(list(home.glob("cache/*.tar"))) == 2  # id, and train for the climatology; not val
    assert (home / "at 40" / "report.html").exists()


def test_finetune_on_a_mesh_leaves_the_shared_weights_alone(fitted, toys):
    overrides = [
        "recipe=finetune",
        "checkpoint=fit",
        f"dataset={toys / 'mesh'}",
        "finetune.weights=adapters",
        "run_dir=tuned",
    ]
    output = finish(start([*LAUNCH, *overrides], fitted[0]))
    assert re.search(r"all geometries +[\d,]+ +0  frozen", output) and "The adapter of mesh is new" in output
    before, after = (opmix.load(fitted[0] / name).state_dict() for name in ("fit", "tuned"))
    shared = before.keys() & after.keys()
    assert shared and all(torch.equal(before[name], after[name]) for name in shared)
    assert scores(fitted[0] / "tuned")["vrmse"] < scores(fitted[0] / "tuned")["persistence_vrmse"]


def test_a_finished_run_does_not_pass_for_one_on_other_data(fitted, monkeypatch, capsys):
    monkeypatch.chdir(fitted[0])
    dataset = open_dataset("my data, é")
    splits = {"train": open_dataset("my data, é", "train"), "id": open_dataset("my data, é", "val")}
    write_dataset("other", splits, **vars(dataset.description))
    assert main(["launch", *LAUNCH[2:], "recipe=fit", "dataset=other", "run_dir=fit", "train.steps=120"]) == 1
    assert "The data have changed" in capsys.readouterr().err


def composed(*overrides):
    return compose(["cluster=local", *map(str, overrides)])


def test_evaluate_alone_takes_the_data_of_the_run(fitted):
    for checkpoint in (fitted[0] / "fit", *fitted[0].glob("fit/checkpoints/*")):
        (member,) = composed("recipe=evaluate", f"checkpoint={checkpoint}").datasets()
        assert member.location == str(fitted[0] / "my data, é")


@pytest.mark.parametrize(
    ("wavenumber", "count", "modes", "kernel"), [(3, 90, 16, "both"), (18, 90, 40, "both"), (18, 2, 40, "smooth")]
)
def test_modes_and_kernel_follow_the_data_unless_they_are_given(tmp_path, wavenumber, count, modes, kernel):
    fields = np.sin(2 * np.pi * wavenumber * np.arange(256) / 256 + np.arange(10)[:, None, None])
    splits = {"train": [Trajectory(fields)] * count}
    domain = Grid([Axis("x", 256)])
    write_dataset(tmp_path / "d", splits, family="wave", domain=domain, fields=["u"], given_frames=5)
    model = composed("recipe=fit", f"dataset={tmp_path / 'd'}").model
    assert (model.modes, model.window, model.backbone["kernel"]) == (modes, 3, kernel)
    model = composed("recipe=fit", f"dataset={tmp_path / 'd'}", "model.modes=9", "model.backbone.kernel=both").model
    assert (model.modes, model.backbone["kernel"]) == (9, "both")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_passes_a_dry_run(toys, kind, capsys):
    for recipe in (["recipe=fit"], ["recipe=finetune", f"checkpoint={toys / 'pretrained'}"]):
        assert main(["launch", *recipe, f"dataset={toys / kind}", "cluster=slurm", "dry_run=true"]) == 0
        assert "memory: total" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_is_fitted_and_reported(toys, tmp_path, kind):
    finish(start([*LAUNCH, "recipe=fit", f"dataset={toys / kind}", "run_dir=run", "train.steps=100"], tmp_path))
    assert scores(tmp_path / "run")["vrmse"] < 0.7 * scores(tmp_path / "run")["persistence_vrmse"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("recipe=fit", "needs dataset=DIR"),
        ("recipe=finetune dataset=TOYS/line", "needs checkpoint=RUN"),
        ("recipe=fit dataset=TOYS/line checkpoint=TOYS/pretrained", "use recipe=finetune"),
        ("recipe=fit dataset=TOYS/line finetune.weights=adapters", "which is not given"),
        ("recipe=fit dataset=TOYS/line/manifest.json", "Make one with `opmix import`"),
        ("recipe=finetune dataset=TOYS/line checkpoint=TOYS", "holds no model"),
        ("recipe=finetune dataset=TOYS/line checkpoint=TOYS/pretrained model.width=9", "fixed by the checkpoint"),
        (
            "recipe=finetune dataset=TOYS/line checkpoint=TOYS/pretrained finetune.weights=adaptors",
            "Did you mean adapters?",
        ),
        ("recipe=finetune dataset=TOYS/line checkpoint=TOYS/pretrained run_dir=TOYS", "must stay as it is"),
        ("recipe=evaluate checkpoint=TOYS/pretrained", "Give dataset=DIR"),
        ("recipe=evaluate checkpoint=TOYS/pretrained dataset=TOYS/globe", "None of the model's families"),
        (
            "recipe=evaluate checkpoint=TOYS/pretrained dataset=TOYS/steady family=box",
            "steady is steady, and box is not",
        ),
        (
            "recipe=evaluate checkpoint=TOYS/pretrained dataset=TOYS/box evaluate.splits=[ood]",
            "They have: train, val, id",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(toys, tmp_path, monkeypatch, capsys, overrides, message):
    monkeypatch.chdir(tmp_path)
    assert main(["launch", "cluster=local", *overrides.replace("TOYS", str(toys)).split()]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_checkpoint_imports_other_code_only_if_it_is_trusted(toys, tmp_path, capsys):
    (tmp_path / "weights.safetensors").symlink_to(toys / "pretrained" / "weights.safetensors")
    (tmp_path / "model.json").write_text(
        (toys / "pretrained" / "model.json").read_text().replace('"spectral"', '"this.Spectral"')
    )
    commands = {
        "trust=true": ["launch", "recipe=finetune", f"checkpoint={tmp_path}", f"dataset={toys / 'box'}"],
        "--trust": ["export", str(tmp_path), "--out", str(tmp_path / "out")],
    }
    for how, command in commands.items():
        assert main(command) == 1 and f"pass {how}" in capsys.readouterr().err
    assert "this" not in sys.modules


def test_a_run_whose_data_have_moved_says_how_to_go_on(tmp_path):
    write_toy(tmp_path / "old", "line")
    launch = [*OPMIX, "launch", "size=smoke", "cluster=local", *BRIEF_SCORING]
    finish(start([*launch, "recipe=fit", "dataset=old", "train.steps=2"], tmp_path))
    (run,) = (tmp_path / "runs").iterdir()
    (tmp_path / "old").rename(tmp_path / "new")
    message = refusal(start([*launch, "recipe=fit", "dataset=old", "train.steps=2"], tmp_path))
    assert "If it has moved, give its new place in dataset=" in message and f"run_dir=runs/{run.name}" in message
    assert "no longer there" in refusal(start([*launch, "recipe=evaluate", f"checkpoint={run}"], tmp_path))
    resumed = start([*launch, "recipe=fit", "dataset=new", "train.steps=4", f"run_dir={run}"], tmp_path)
    assert "Resumed after step 2." in finish(resumed)
