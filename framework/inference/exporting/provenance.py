"""How a model was made and how well it scored, from its run. An export keeps that in model.json, for its card.

It is meant for strangers, so it holds no secret, and of a path or an address only the last part.
"""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import yaml

from data_tools.addresses import is_address, without_secrets
from data_tools.errors import OpmixError
from data_tools.files import read_json
from data_tools.format.dataset import open_dataset
from framework.saving.run_folder import MODEL_FILE, RunFolder, shipped_model
from framework.saving.run_outputs import has_own_config, read_yaml

ENTRY = "provenance"  # in model.json
_MOST_RUNS = 20  # that started from each other
_OF_THE_SITE = ("run_dir", "data_dir", "cluster", "overwrite", "data.cache", "train.wandb", "train.callbacks")
_WITH_FIELD_NAMES = ("model.conserve", "model.positive")  # as FAMILY/FIELD, which is no path
_ONE_PATH = ("dataset", "files", "checkpoint")
_SECRET = re.compile(r"token(?!s|i[sz])|secret|passw|credential|auth|(?<![a-z])(api)?key(?![a-z])", re.IGNORECASE)
_HIDDEN = "HIDDEN"


class Score(NamedTuple):
    """A row of a run's table of scores. An error that is not finite is None."""

    family: str
    split: str
    vrmse: float | None
    persistence_vrmse: float | None
    trajectories: int
    diverged: int


@dataclass(frozen=True)
class Provenance:
    """What is known of a model beyond its weights. All of it may be missing."""

    commands: list[str] = field(default_factory=list)  # the earliest first
    remarks: list[str] = field(default_factory=list)  # on what it started from, and how it was chosen
    data: dict[str, str] = field(default_factory=dict)  # where each family came from, those of earlier runs too
    scores: list[Score] = field(default_factory=list)
    licence: str | None = None

    @classmethod
    def from_json(cls, content: Any, place: Path) -> "Provenance":
        """Read the entry of a model.json, which may be a stranger's."""
        try:
            scores = [
                Score(str(family), str(split), _number(vrmse), _number(baseline), int(count), int(diverged))
                for family, split, vrmse, baseline, count, diverged in content["scores"]
            ]
            data = {family: str(origin) for family, origin in content["data"].items()}
            commands, remarks = (list(map(str, content[key])) for key in ("commands", "remarks"))
            return cls(commands, remarks, data, scores, str(content["licence"]) if content["licence"] else None)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise OpmixError(f"{place} is damaged: its {ENTRY} is malformed.") from None


def provenance_of(folder: Path, runs_left: int = _MOST_RUNS) -> Provenance:
    """What a model's folder, or the run that it lies in, tells of it."""
    content = read_json(folder / MODEL_FILE)
    if ENTRY in content:
        return Provenance.from_json(content[ENTRY], folder / MODEL_FILE)
    folder = folder.resolve()
    if folder == shipped_model(folder.name).resolve():
        card = (folder / "README.md").read_text(encoding="utf-8")
        remark = (
            f"It comes from {folder.name}, which is part of opmix. opmix's manual has that model's card and scores."
        )
        commands = re.findall(r"^    (opmix launch .*)", card, re.MULTILINE)
        return Provenance(list(map(public_command, commands)), [remark], licence="mit")
    for run in map(RunFolder, folder.parents[:2]):
        if folder in (run.model, *run.checkpoints()) and has_own_config(run):
            return _of_run(run, content["step"], runs_left)
    return Provenance()


def _of_run(run: RunFolder, step: int, runs_left: int) -> Provenance:
    config = read_yaml(run.config)
    metrics = read_json(run.metrics) if run.metrics.is_file() else {}
    start = config.get("checkpoint")
    remarks = []
    if candidates := metrics.get("candidates"):
        name = candidates[0]["name"]
        remarks.append(f"Of the candidates of its recipe, {name} had the least error on val.")
        first = RunFolder(run.candidate_round(name, 0)).config  # one that is not trained has none
        start = read_yaml(first)["checkpoint"] if first.is_file() else start or shipped_model("opmix-base")
    before = _of_start(Path(start), runs_left) if start else Provenance()
    if not (command := config.get("command")):
        command = f"opmix launch recipe={config['recipe']} size={config['size']}"
        remarks.append("Its run did not record its whole command, so other settings may have been given.")
    if config["size"] == "smoke":
        remarks.append("It was trained at size=smoke, which checks an install and learns next to nothing.")
    commands = [*before.commands, public_command(command)]
    return Provenance(commands, [*before.remarks, *remarks], before.data | _origins(config), _scores(metrics, step))


def _of_start(checkpoint: Path, runs_left: int) -> Provenance:
    """What is known of the model that a run started from, which may be gone."""
    with suppress(OpmixError, OSError):
        if runs_left:
            before = provenance_of(RunFolder(checkpoint).newest_model(), runs_left - 1)
            terms = [f"It started from a model whose licence is {before.licence}."] if before.licence else []
            if before != Provenance():
                return replace(before, remarks=[*before.remarks, *terms])
    return Provenance(remarks=["It started from an earlier model, of which there is no record."])


def _origins(config: dict[str, Any]) -> dict[str, str]:
    """Where the data that a run trained on came from. Only folders are read, so that an export needs no network."""
    data = config["data"]
    only = data.get("only")
    solved = [name for name, one in data["families"].items() if one["solver"] and one.get("weight", 1)]
    origins = {name: "solved by opmix" for name in solved if only is None or name in only}
    if family := data.get("download", {}).get("family"):
        origins[family] = "imported by the recipe"
    for location in (config["dataset"], *data["extra"]):
        if location and not is_address(location):
            with suppress(OpmixError, OSError):
                train = open_dataset(location, "train")
                frames = sum(entry.frames for entry in train.entries)
                origins[train.description.family] = f"{len(train):,} trajectories, {frames:,} frames"
    return {family: origin for family, origin in origins.items() if family not in data.get("left_out", ())}


def _scores(metrics: dict[str, Any], step: int) -> list[Score]:
    """A run's scores of the weights after `step` steps. It may have scored others, or none."""
    checkpoints = (metrics, *metrics.get("other_checkpoints", {}).values())
    families: dict[str, Any] = next((one["families"] for one in checkpoints if one.get("step") == step), {})
    return [
        Score(family, split, *(scores[key] for key in Score._fields[2:]))
        for family, splits in families.items()
        for split, scores in splits.items()
    ]


def public_command(command: str) -> str:
    """A launch without the settings of its site, its secrets, and the folders and hosts of its inputs."""
    words = ["opmix", "launch"]
    for word in shlex.split(command)[2:]:
        key, has_value, value = word.partition("=")
        name = key.lstrip("+~")
        if not any(f"{name}.".startswith(f"{own}.") for own in _OF_THE_SITE):
            words.append(f"{key}={_public_value(name, value)}" if has_value else key)
    return shlex.join(words)


def _public_value(name: str, text: str) -> str:
    if name in _WITH_FIELD_NAMES:
        return text
    if name in _ONE_PATH or _SECRET.search(name):
        return str(_public(name, text))
    try:
        value = yaml.safe_load(re.sub(r"([{,]\s*\w+):(?!//)", r"\1: ", text))  # Hydra needs no space after a colon
    except yaml.YAMLError:
        return _HIDDEN
    if (public := _public(name, value)) == value:
        return text
    return public if isinstance(public, str) else yaml.safe_dump(public, default_flow_style=True, width=2**20).strip()


def _public(name: str, value: Any) -> Any:
    if _SECRET.search(name):
        return _HIDDEN
    if isinstance(value, dict):
        return {_public(name, key): _public(str(key), item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(name, item) for item in value]
    if not isinstance(value, str) or "/" not in value:
        return value
    text = without_secrets(value)
    return text if text.startswith("hf://") else PurePath(text).name


def _number(value: Any) -> float | None:
    return None if value is None else float(value)
