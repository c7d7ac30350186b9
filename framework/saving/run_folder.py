"""Where everything lies in a run's folder."""

import os
from pathlib import Path

from data_tools.addresses import local_path
from data_tools.errors import OpmixError
from data_tools.files import read_json

MODEL_FILE = "model.json"
CHECKSUMS_FILE = "checksums.json"
TRAINING_FILE = "training.json"
STARTS_FILE = "starts.safetensors"
_PRETRAINED = Path(__file__).parents[1] / "pretrained"


def shipped_model(name: str) -> Path:
    """The folder of a model that comes with opmix, whatever the working directory holds under its name."""
    return _PRETRAINED / name


def located_model(path: str | os.PathLike[str]) -> Path:
    """The folder that `path` names; or, if there is none, the model of that name that comes with opmix."""
    folder = local_path(path).expanduser()
    shipped = {file.parent.name: file.parent for file in _PRETRAINED.glob(f"*/{MODEL_FILE}")}
    return folder if folder.exists() else shipped.get(os.fspath(path), folder)


class RunFolder:
    """The paths of a run's files. With `overwrite`, the user lets a launch replace any file at one of them."""

    def __init__(self, root: Path, overwrite: bool = False) -> None:
        self.root = root
        self.overwrite = overwrite
        self.config = root / "config.yaml"
        self.log = root / "train.jsonl"
        self.quick_path = root / "quick_path.json"  # how its steps run on a GPU, and why
        self.tensorboard = root / "tensorboard"
        self.model = root / "model"
        self.evaluation = root / "evaluation"
        self.divergence = root / "diverged.txt"  # says why training diverged, if it did
        self.metrics = root / "metrics.json"
        self.report = root / "report.html"
        self.records = root / ".opmix"  # of what the launches have written
        self.notices = self.records / "notices"
        self.candidate_records = self.records / "candidates"

    def candidate_record(self, name: str) -> Path:
        """The file that says what a candidate has done."""
        return self.candidate_records / f"{name}.record.json"

    def candidate_round(self, name: str, number: int) -> Path:
        """The folder of the run that is one round of a candidate. The first has the `number` 0."""
        return self.root / "candidates" / name / f"round-{number + 1}"

    def checkpoint(self, step: int) -> Path:
        """The folder of the checkpoint after `step` steps."""
        return self.root / "checkpoints" / f"step-{step:08d}"

    def checkpoints(self) -> list[Path]:
        """The checkpoints that are there, oldest first."""
        named = self.named_like_checkpoints()
        return [folder for folder in named if (folder / MODEL_FILE).exists() or (folder / TRAINING_FILE).exists()]

    def named_like_checkpoints(self) -> list[Path]:
        """The checkpoints, and whatever other programs have left under such names."""
        return sorted(self.root.glob("checkpoints/step-" + "[0-9]" * 8))

    def best_checkpoint(self) -> Path | None:
        """The checkpoint with the lowest error on `val`; the later of two that are equal."""
        scores = {}
        for folder in reversed(self.checkpoints()):
            try:
                scores[folder] = float(read_json(folder / TRAINING_FILE)["val_vrmse"])
            except (OSError, OpmixError, KeyError, TypeError):
                continue  # not validated, diverged or damaged
        return min(scores, key=scores.__getitem__, default=None)

    def newest_model(self) -> Path:
        """The folder itself if it is a saved model; else the run's last weights, or its newest checkpoint."""
        for folder in (self.root, self.model, *reversed(self.checkpoints())):
            if (folder / MODEL_FILE).is_file():
                return folder
        if not self.root.is_dir():
            raise OpmixError(f"{self.root} holds no model: there is no such folder.")
        raise OpmixError(f"{self.root} holds no model: it has no {MODEL_FILE}, no model/ and no checkpoint.")
