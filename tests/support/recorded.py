"""What recipes resolve to and how they start to train, in the form that tests/fixtures/recorded keeps.

After a change that is meant to alter them, record them again with `python -m tests.support.recorded`.
"""

import contextlib
import functools
import hashlib
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import yaml

from data_tools.format.manifest import Manifest
from framework.saving.log_records import read_records
from launchers.config.catalogue import choices
from launchers.config.composition import compose
from launchers.studies.definition import read_study
from launchers.studies.planning import compose_study
from tests.support.data import ROOT, write_toy
from tests.support.launching import MAIN_JOB, finish, start
from tests.support.layouts import write_download

FOLDER = ROOT / "tests/fixtures/recorded"
SIZES = ("smoke", "laptop", "paper", "large")
MAIN = "recipe=imooe_multi_pde size=laptop"
_INPUTS = {
    "import": "files=pdebench dataset=imported",
    "fit": "dataset=torus",
    "continuous": "dataset=torus",
    "finetune": "dataset=torus checkpoint=opmix-small",
    "evaluate": "dataset=torus checkpoint=opmix-small",
}
_WITH_CHOICES = [
    "recipe=fit dataset=globe",
    "recipe=fit dataset=torus backbone=fno",
    "recipe=fit dataset=torus backbone=unet model=single",
    "recipe=fit dataset=globe model.modes=5 model.backbone.layers=7 train.steps=9 train.batch.samples=3",
    "recipe=finetune dataset=globe checkpoint=opmix-small finetune.weights=adapters model.window=2",
    "recipe=imooe_multi_pde dataset=torus checkpoint=opmix-small",
    "recipe=imooe_multi_pde backbone=vcnef model=mooe data=darcy",
    "recipe=compact model.backbone._target_=framework.operators.oformer.OFormer +model.backbone.heads=1",
    "recipe=sst dataset=torus",
]
COMMANDS = [f"recipe={name} {_INPUTS.get(name, '')}".strip() for name in choices("recipe")] + _WITH_CHOICES

# One recipe of each kind. The larger sizes keep their depth, window, losses and optimiser, on a small grid and width.
_FEW = " ".join(
    f"data.generation.{split}.environments={2 if split == 'train' else 1} data.generation.{split}.trajectories=1"
    for split in ("train", "val", "id", "ood")
)
_SHORT = f"train.steps=4 train.rollout=2 evaluate.splits=[id] evaluate.max_steps=2 evaluate.checkpoints=[last] {_FEW}"
_ONE_RANK = "placement.data=1 placement.expert=1 placement.space=1 train.batch.environments=2 train.batch.samples=1"
_EXACT = "train.precision=float32"  # processors do not round bf16 alike
_SMALL = "data.resolution=12 data.latitudes=8"
_KINDS = {
    "main job": f"recipe=imooe_multi_pde {_SMALL} train.steps=6",
    "baseline": f"recipe=fno {_SMALL} data.only=[burgers]",
    "mixed experts": f"recipe=mixed_experts {_SMALL} data.only=[burgers]",
    "compact": f"recipe=compact {_SMALL} data.only=[burgers]",
    "steady": "recipe=darcy data.resolution=12",
    "mesh": "recipe=airfoil_plume data.resolution=12",
    "ode": "recipe=pendulum",
    "download": "recipe=pdebench files=pdebench",
    "fit": "recipe=fit dataset=torus",
    "finetune": "recipe=finetune dataset=torus checkpoint=opmix-small",
    "evaluate": "recipe=evaluate dataset=quick_torus checkpoint=opmix-small family=burgers",
}
_NARROW = "model.width=8 model.modes=6"


def write_inputs(folder):
    """The datasets and files that the commands name."""
    for family in ("torus", "globe"):
        write_toy(folder / family, family)
    manifest = Manifest.read(quick := write_toy(folder / "quick_torus", "torus"))
    replace(manifest, description=replace(manifest.description, dt=0.05)).write(quick)  # the step of `burgers`
    write_download("pdebench", folder / "pdebench")


def _flat(content, prefix=""):
    for key, value in content.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _settings_of(recipe):
    """As config.yaml has them, without this machine's paths. A default run folder's name is a hash of them."""
    text = json.dumps(recipe.to_json()).replace(str(Path.cwd()), ".").replace(str(ROOT), "ROOT")
    settings = dict(_flat(json.loads(text)))
    return settings | ({"run_dir": "named after its inputs' paths"} if recipe.dataset else {})


@functools.cache
def _main_settings(folder):
    with contextlib.chdir(folder):
        return _settings_of(compose([*MAIN.split(), "cluster=local"]))


def resolved(command):
    """The main job's settings in full, and any other command's where they differ from those."""
    settings = _settings_of(compose([*command.split(), "cluster=local"]))
    main = _main_settings(Path.cwd())
    if command == MAIN:
        return settings
    changed = {key: value for key, value in settings.items() if key not in main or main[key] != value}
    removed = {".".join(key.split(".")[:3]) for key in main.keys() - settings.keys()}
    return changed | {"without": sorted(removed)}


def study_digest(study, size):
    """Of the folders and settings of all its runs and tests."""
    runs = compose_study(read_study(study), [f"size={size}", "cluster=local", "seeds=0"])
    settings = [_settings_of(recipe) for recipe in runs.recipes]
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


def first_losses(size, folder):
    """Train a recipe of each kind for a few steps, as one study. Gives its losses, and then its VRMSE by family."""
    narrow = _NARROW if size in ("paper", "large") else ""
    variants = {kind: f"{words} {'' if 'checkpoint' in words else narrow}" for kind, words in _KINDS.items()}
    study = {"settings": f"size={size} {_SHORT} {_ONE_RANK} {_EXACT}", "vary": {"kind": variants}, "seeds": "0"}
    (folder / "kinds.yaml").write_text(yaml.safe_dump(study))
    finish(
        start([*MAIN_JOB[:2], "study=kinds.yaml", "cluster=local", "cluster.array_size=1", f"run_dir={size}"], folder)
    )
    found = {}
    for kind in _KINDS:
        run = folder / size / "runs" / kind.replace(" ", "_") / "seed=0"
        scores = json.loads((run / "metrics.json").read_text())["families"].values()
        losses = [record["loss"] for record in read_records(run / "train.jsonl")]
        found[kind] = [*losses, *(splits["id"]["vrmse"] for splits in scores)]
    return found


def read_record(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def _write_record(name, content):
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _record(names, folder):
    write_inputs(folder)
    if "settings" in names:
        commands = [f"{command} size={size}" for command in COMMANDS for size in SIZES]
        _write_record("settings", {command: resolved(command) for command in commands})
    if "studies" in names:
        studies = choices("study")
        _write_record("studies", {study: {size: study_digest(study, size) for size in SIZES} for study in studies})
    if "losses" in names:
        losses = {f"{kind}, {size}": some for size in SIZES for kind, some in first_losses(size, folder).items()}
        _write_record("losses", losses)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _record(sys.argv[1:] or ["settings", "studies", "losses"], Path.cwd())
