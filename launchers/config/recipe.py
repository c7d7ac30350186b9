"""The schema of a whole recipe, and its record in a run's config.yaml."""

import hashlib
import json
import platform
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from data_tools.addresses import Address, is_address, local_path, with_public_addresses, with_whole_addresses
from data_tools.errors import OpmixError, differences, require_at_least, require_choice
from data_tools.sources.downloads import Download
from data_tools.sources.mix import DatasetBuilder, DataSettings, MixedDataset
from data_tools.stores.locations import store_at, within
from framework.evaluation.settings import EvaluationSettings
from framework.models.settings import ModelSettings
from framework.placement.settings import Placement
from framework.saving.run_folder import MODEL_FILE, RunFolder, located_model
from framework.saving.run_outputs import config_text, has_own_config, run_output
from framework.training.finetuning.settings import FinetuneSettings, Pretrained
from framework.training.objectives.settings import ObjectiveSettings
from framework.training.settings import TrainSettings
from launchers.config.assumptions import Assumptions
from launchers.config.inputs import Inputs
from launchers.config.rules import Rules
from launchers.config.site import Site

_LIBRARIES = ("opmix", "torch", "deepspeed", "torch-harmonics", "webdataset", "hydra-core", "submitit", "numpy")
# A run may go on with other values of these. Its data are checked by content, not by where they lie.
_FREE_IN_DATA = ("extra", "cache")
_FREE_IN_TRAIN = ("steps", "micro_batch", "compile", "cuda_graphs", "recompute", "wandb", "readers", "callbacks")
# A run's folder is named after its settings, so these, which format version 1 lacks, must not change that name.
_STORED_ONLY_IF_SET = {
    "data": ("left_out",),
    "objective": ("over_persistence", "terms", "field_weights"),
    "train": ("readers", "schedule", "decay", "callbacks", "patience", "minutes"),
    "finetune": ("rank",),
    "evaluate": ("metrics", "members"),
}
_WITH_USERS_CODE = ("objective", "train", "evaluate")  # whose arguments may be addresses
_NOT_STORED = ("overwrite", "assume", "rules", "command")
_SAVING_AND_VALIDATING = ("checkpoint_every", "keep_checkpoints", "validate_every", "validation_trajectories")


@dataclass(frozen=True)
class Recipe:
    """All the settings of one run."""

    recipe: str = ""
    size: str = ""
    run_dir: str = ""  # by default under runs/, named after the settings
    data_dir: str = ""  # by default data/SIZE
    dataset: str = ""  # a folder or a URL
    files: str = ""  # that the user downloaded, for a recipe that imports them: a file, a folder or a pattern
    checkpoint: str = ""  # a run, or a saved model, to start from or to evaluate
    family: str = ""  # which of the checkpoint's families the dataset is, or is like
    trust: bool = False  # the checkpoint may import a backbone that is not opmix's own
    overwrite: bool = False  # the launch may replace files in its way that it did not write, or that have changed
    seed: int = 0  # of the weights and the order; the data have data.generation.seed
    dry_run: bool = False
    zero: int = 0
    placement: Placement = field(default_factory=Placement)
    cluster: Site = field(default_factory=Site)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    objective: ObjectiveSettings = field(default_factory=ObjectiveSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    evaluate: EvaluationSettings = field(default_factory=EvaluationSettings)
    assume: Assumptions = field(default_factory=Assumptions)
    rules: Rules = field(default_factory=Rules)
    command: str = field(default="", compare=False)  # that gave these settings, for the report

    def __post_init__(self) -> None:
        require_at_least(0, "", self, "seed")
        require_choice("zero", self.zero, range(4))

    @property
    def run(self) -> RunFolder:
        """The paths in the run's folder."""
        return RunFolder(Path(self.run_dir), self.overwrite)

    @property
    def pretrained(self) -> Pretrained | None:
        """The saved model that `checkpoint` names."""
        if not self.checkpoint:
            return None
        return Pretrained(RunFolder(Path(self.checkpoint)).newest_model(), self.family or None, self.finetune)

    @property
    def given_datasets(self) -> list[str]:
        """The folders or URLs of the datasets that exist before the run."""
        return [self.dataset, *self.data.extra] if self.dataset else self.data.extra

    @property
    def assumes_data(self) -> bool:
        """Whether this is a dry run of data that are not there, and that `assume` describes."""
        family = self.data.download.family
        is_absent = family and not self.files and not store_at(within(self.data_dir, family)).has_manifest
        return bool(self.dry_run and is_absent and self.assume.shape is not None)

    @property
    def scored_run(self) -> RunFolder:
        """The run whose weights are scored: this one, or the checkpoint if it only evaluates."""
        return self.run if self.rules.trains else RunFolder(Path(self.checkpoint))

    def scored_model(self, which: str) -> Path:
        """The folder of the "last" or the "best" weights: of this run, or of the checkpoint if it only evaluates."""
        run = self.scored_run
        return (run.best_checkpoint() if which == "best" else None) or run.newest_model()

    def datasets(self, inputs: Inputs | None = None) -> list[MixedDataset]:
        """All the datasets of the run: generated, downloaded and given."""
        return replace(self.data, extra=self.given_datasets).datasets(self.data_dir, (inputs or Inputs()).dataset)

    def dataset_builders(self) -> list[DatasetBuilder]:
        """What makes each of the datasets in `data_dir`."""
        download = self.data.download
        if self.rules.only_imports:
            return [Download(download, self.files, self.dataset, self.overwrite)]
        place = within(self.data_dir, download.family)
        imports = [Download(download, self.files, place, self.overwrite)] if download.family else []
        return [*self.data.generations(self.data_dir), *imports]

    def with_absolute_inputs(self) -> "Recipe":
        """The recipe with absolute paths to all that it reads, and with no secret in an address."""
        checkpoint = self.checkpoint and _absolute(str(located_model(self.checkpoint)))
        dataset = self.dataset and _absolute(self.dataset)
        files = self.files and _absolute(str(local_path(self.files)))
        data = replace(self.data, extra=list(map(_absolute, self.data.extra)))
        sections = {name: getattr(self, name) for name in _WITH_USERS_CODE}
        public = {name: replace(one, **with_public_addresses(vars(one), keep=True)) for name, one in sections.items()}
        return replace(self, dataset=dataset, files=files, checkpoint=checkpoint, data=data, **public)

    def with_folders(self) -> "Recipe":
        """The recipe with an absolute `run_dir` and `data_dir`. The default run is named after the settings."""
        former = self._default_folder(with_whole_addresses)  # format version 1 named a run after its secrets too
        run_dir = _absolute(self.run_dir or (former if Path(former).exists() else self._default_folder(str)))
        return replace(self, run_dir=run_dir, data_dir=_absolute(self.data_dir or f"data/{self.size}"))

    def _default_folder(self, spelt: Callable[[str], str]) -> str:
        """Name the run's folder after a hash of its settings. `spelt` gives the text of a dataset's address."""
        inputs = {"dataset": spelt(self.dataset), "checkpoint": self.checkpoint}
        name = digest([learning_settings(self.to_json()), self.train.steps, list(map(spelt, self.data.extra)), inputs])
        return f"runs/{self.recipe}-{self.size}-{name}"

    def to_json(self) -> dict[str, Any]:
        """The settings, as config.yaml holds them."""
        content = {key: value for key, value in asdict(self).items() if key not in _NOT_STORED}
        content["model"] = self.model.to_json()
        content["cluster"] = asdict(self.cluster.public())
        for section, keys in _STORED_ONLY_IF_SET.items():
            defaults = asdict(type(getattr(self, section))())
            content[section] = {
                k: value for k, value in content[section].items() if k not in keys or value != defaults[k]
            }
        return content

    def write(self) -> None:
        """Write the run's config.yaml: the settings, and the versions of the libraries."""
        versions = {"python": platform.python_version()} | {name: _version(name) for name in _LIBRARIES}
        content = self.to_json() | {"versions": versions}
        run_output(self.run, self.run.config).write_text(config_text(content))

    def has_started(self) -> bool:
        """Whether the run's folder holds training that was done with these settings."""
        return bool(self.run.checkpoints() and has_own_config(self.run)) and not self._changes_since_started()

    def _changes_since_started(self) -> list[str]:
        return differences(learning_settings(read_config(self.run)), learning_settings(self.to_json()))

    def require_same_as_started(self) -> None:
        """Refuse a run folder that holds another run, or the checkpoint."""
        if self.checkpoint and Path(self.checkpoint).is_relative_to(self.run_dir):
            raise OpmixError(f"run_dir={self.run_dir} holds the checkpoint, which must stay as it is. Choose another.")
        if not has_own_config(self.run) or not (self.run.checkpoints() or (self.run.model / MODEL_FILE).exists()):
            return
        if not self.rules.trains:
            raise OpmixError(f"run_dir={self.run_dir} holds a trained model, and its scores. Choose another.")
        if changes := self._changes_since_started():
            raise OpmixError(
                f"{self.run_dir} holds a run with other settings ({'; '.join(changes)}). "
                "Give the same ones to go on with it, or choose another run_dir."
            )


def with_defaults(recipe: Recipe, given: Collection[str], section: str, **values: Any) -> Recipe:
    """The recipe with `values` in a dotted `section`, apart from those that the user gave."""
    chosen = {name: value for name, value in values.items() if f"{section}.{name}" not in given}

    def changed(settings: Any, path: list[str]) -> Any:
        if path:
            return replace(settings, **{path[0]: changed(getattr(settings, path[0]), path[1:])})
        return settings | chosen if isinstance(settings, dict) else replace(settings, **chosen)

    return changed(recipe, section.split("."))


def with_section_defaults(recipe: Recipe, given: Collection[str], sections: Mapping[str, Any]) -> Recipe:
    """Apply `with_defaults` to several sections. `sections` holds the values of each, by its dotted name."""
    for section, values in sections.items():
        recipe = with_defaults(recipe, given, section, **values)
    return recipe


def read_config(run: RunFolder) -> dict[str, Any]:
    """Read a run's config.yaml. A setting that is newer than the run has its default, which must do what runs did."""
    try:
        with run.config.open("rb") as file:
            content = _merged(Recipe().to_json(), yaml.safe_load(file))
        # Format version 1 stored the secrets of addresses.
        public = {key: with_public_addresses(content[key]) for key in ("dataset", "data_dir", *_WITH_USERS_CODE)}
        return content | public | {"data": content["data"] | {"extra": with_public_addresses(content["data"]["extra"])}}
    except (yaml.YAMLError, TypeError, AttributeError) as error:
        raise OpmixError(f"{run.config} is damaged ({error}). Delete it, or mend it and give overwrite=true.") from None


def _merged(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    sections = {key for key, value in defaults.items() if isinstance(value, dict)}
    return defaults | {key: _merged(defaults[key], value) if key in sections else value for key, value in given.items()}


def learning_settings(content: dict[str, Any]) -> dict[str, Any]:
    """Those of a recipe's settings that decide what is learned. A run may go on with other values of the rest."""
    settings = {key: content[key] for key in ("seed", "data", "model", "objective", "train")}
    if content.get("checkpoint"):
        settings |= {key: content[key] for key in ("family", "finetune")}
    for section, free in (("data", _FREE_IN_DATA), ("train", _FREE_IN_TRAIN + _SAVING_AND_VALIDATING)):
        settings[section] = {key: value for key, value in content[section].items() if key not in free}
    return settings


def dotted_items(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each section and each setting of nested settings, by its dotted key."""
    for key, value in content.items():
        yield prefix + key, value
        if isinstance(value, Mapping):
            yield from dotted_items(value, f"{prefix}{key}.")


def digest(content: Any) -> str:
    """Six characters that stand for some settings in the name of a folder."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:6]


def _absolute(path: str) -> str:
    return Address.parse(path).keep() if is_address(path) else str(local_path(path).expanduser().resolve())


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
