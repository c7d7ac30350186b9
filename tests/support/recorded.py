"""The first losses and scores of a recipe of each kind, as tests/fixtures/recorded keeps them.

After a change that is meant to alter them, record them again with `python -m tests.support.recorded`.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import yaml

from data_tools.format.manifest import Manifest
from framework.saving.log_records import read_records
from tests.support.data import ROOT, write_toy
from tests.support.launching import MAIN_JOB, finish, start
from tests.support.layouts import write_download

RECORD = ROOT / "tests/fixtures/recorded/losses.json"
SIZES = ("smoke", "laptop", "paper", "large")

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
    "evaluate": "recipe=evaluate dataset=quick_torus checkpoint=opmix-small family=burgers evaluate.params=typical",
}
_NARROW = "model.width=8 model.modes=6"


def write_inputs(folder):
    """The datasets and files that the commands name."""
    for family in ("torus", "globe"):
        write_toy(folder / family, family)
    manifest = Manifest.read(quick := write_toy(folder / "quick_torus", "torus"))
    replace(manifest, description=replace(manifest.description, dt=0.05)).write(quick)  # the step of `burgers`
    write_download("pdebench", folder / "pdebench")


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


def _record(folder):
    write_inputs(folder)
    losses = {f"{kind}, {size}": some for size in SIZES for kind, some in first_losses(size, folder).items()}
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in losses.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _record(Path(scratch))
