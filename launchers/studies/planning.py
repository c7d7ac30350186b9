"""From a study and the command's overrides to the recipes of its runs."""

import dataclasses
import fnmatch
import glob
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from data_tools.addresses import local_path
from data_tools.errors import OpmixError, require_choice
from data_tools.sources.mix import DataSettings
from data_tools.stores.locations import store_at, within
from framework.saving.run_folder import RunFolder
from launchers.config.composition import compose, key_of, size_of
from launchers.config.recipe import Inputs, Recipe, Rules, with_defaults
from launchers.config.stored_runs import ANY_DIGEST, as_started, digest, identity, read_config, stored_configs
from launchers.studies.definition import Overrides, SizedOverrides, Study, seeds_in

FAMILY = "family"  # an axis of this name is dropped if the command line chooses the data
_CHOOSE_DATA = ("recipe", "data", "data.only")
_LITTLE_TRAINING_DATA = [
    f"data.generation.{split}.{count}=1" for split in ("train", "val") for count in ("environments", "trajectories")
]


@dataclass(frozen=True)
class StudyRun:
    """One variant with one seed."""

    labels: Mapping[str, str]
    recipe: Recipe
    tests: Mapping[str, Recipe]  # one with no overrides is the run's own recipe


@dataclass(frozen=True)
class StudyRuns:
    """All the runs of a study."""

    recipe: Recipe  # its first run's, with the study's own folder
    chains: list[list[StudyRun]]  # the runs of a chain take turns, since later ones start from its first

    @property
    def all(self) -> list[StudyRun]:
        """The runs, chain by chain."""
        return [run for chain in self.chains for run in chain]

    @property
    def recipes(self) -> list[Recipe]:
        """The recipe of each run, and of each of its tests."""
        return [recipe for run in self.all for recipe in (run.recipe, *run.tests.values())]

    def with_distinct_data(self) -> list[Recipe]:
        """One recipe for each set of datasets."""
        return list({(recipe.data_dir, *recipe.data.chosen): recipe for recipe in self.recipes}.values())


def compose_study(study: Study, overrides: Overrides, inputs: Inputs | None = None) -> StudyRuns:
    """Compose the recipe of every variant and seed, each with a folder within the study's."""
    given = _by_key(overrides)
    seeds = [given.pop(key).partition("=")[2] for key in ("seed", "seeds") if key in given]
    root = given.pop("run_dir", "").partition("=")[2]
    axes = {name: some for name, some in study.vary.items() if name != FAMILY or not given.keys() & _CHOOSE_DATA}
    inputs = inputs or Inputs()
    combinations = itertools.product(*axes.values())
    variants = {labels: _Variant(study, dict(zip(axes, labels, strict=True)), given, inputs) for labels in combinations}
    first = next(iter(variants.values())).recipe
    _require_alike(variants.values())
    folder = local_path(root or _default_folder(study, list(variants.values()))).expanduser().resolve()
    _keep_started_precision(folder, list(variants.values()))
    chains: dict[tuple[tuple[str, ...], int], list[StudyRun]] = {}
    for seed in seeds_in(seeds[-1]) if seeds else study.seeds:
        for labels, variant in variants.items():
            parent = variant.parent and variants[variant.parent]
            if parent and (parent.parent or (variant.parent, seed) not in chains):
                raise OpmixError(f"{variant}: after= must name an earlier variant that starts from scratch.")
            start = chains[variant.parent, seed][0].recipe.run_dir if variant.parent else ""
            chains.setdefault((variant.parent or labels, seed), []).append(variant.run(folder, seed, start))
    runs = StudyRuns(replace(first, run_dir=str(folder)), list(chains.values()))
    if len({recipe.run_dir for recipe in runs.recipes}) < len(set(map(id, runs.recipes))):
        raise OpmixError("Two labels of the study would share a folder. Let them differ in a letter or a digit.")
    return runs


def _default_folder(study: Study, variants: Sequence["_Variant"]) -> Path:
    """The folder under runs/ in which the study was started with these variants, or else a new one."""
    prefix = f"{study.name}-{variants[0].recipe.size}-"
    new = Path("runs", prefix + digest([identity(variant.recipe.to_json()) for variant in variants]))
    by_name = {variant.folder_name: variant for variant in variants}
    for folder in () if new.exists() else stored_configs(new.parent, glob.escape(prefix) + ANY_DIGEST):
        runs = stored_configs(folder, "runs/*/seed=*")
        if runs and all(run.parent.name in by_name and by_name[run.parent.name].has_run(run) for run in runs):
            return folder
    return new


def _keep_started_precision(folder: Path, variants: Sequence["_Variant"]) -> None:
    """If a run of the study goes on in float32, so do all, which must stay comparable."""
    runs = ((variant, run) for variant in variants for run in (folder / "runs" / variant.folder_name).glob("seed=*"))
    if any(variant.as_started_in(run).train != variant.recipe.train for variant, run in runs):
        for variant in variants:
            variant.recipe = with_defaults(variant.recipe, variant.given, "train", precision="float32")


class _Variant:
    """One label of each axis. Its overrides win over the command's, which win over the study's settings."""

    def __init__(self, study: Study, labels: dict[str, str], given: dict[str, str], inputs: Inputs) -> None:
        self.labels = labels
        self.folder_name = _slug(",".join(labels.values()))
        self.parent: tuple[str, ...] = ()  # the labels of the variant that it is fine-tuned from
        self._inputs = inputs
        by_axis = {axis: study.vary[axis][label] for axis, label in labels.items()}
        unsized = [*study.settings.get("all", []), *given.values()]
        size = size_of(unsized + [override for some in by_axis.values() for override in some.get("all", [])])
        chosen = _at_size(study.settings, size) | given
        for axis, overrides in by_axis.items():
            chosen |= _at_size(overrides, size)
            if earlier := chosen.pop("after", "").partition("=")[2]:
                require_choice(f"{self}: after", earlier, study.vary[axis])
                self.parent = tuple((labels | {axis: earlier}).values())
        if fixed := chosen.keys() & {"seed", "run_dir"}:
            raise OpmixError(f"{self}: the study sets each run's {fixed.pop()}. Leave it out of the file.")
        # `compose` takes this only beside a checkpoint, and the parent's does not exist yet.
        tuned = chosen.pop("finetune.weights", "").partition("=")[2] if self.parent else ""
        self.given = list(chosen)  # the keys of its overrides
        self.recipe = _with_own_data_dir(self._composed(chosen))
        if tuned:
            self.recipe = replace(self.recipe, finetune=replace(self.recipe.finetune, weights=tuned))
        tests = {label: _at_size(overrides, size) for label, overrides in study.tests.items()}
        self.tests = {label: self._test(chosen | more) if more else None for label, more in tests.items()}

    def __str__(self) -> str:
        return ", ".join(self.labels.values()) or "the study"

    def run(self, folder: Path, seed: int, start: str) -> StudyRun:
        """This variant with one seed, in the study's `folder`, and fine-tuned from the run `start` if there is one."""
        run_dir = folder / "runs" / self.folder_name / f"seed={seed}"
        recipe = replace(self.recipe, run_dir=str(run_dir), seed=seed, checkpoint=start or self.recipe.checkpoint)
        scored = str(run_dir) if recipe.rules.trains else recipe.checkpoint
        tests = {
            label: replace(test, run_dir=str(run_dir / "tests" / _slug(label)), checkpoint=scored) if test else recipe
            for label, test in self.tests.items()
        }
        return StudyRun(self.labels, recipe, tests)

    def as_started_in(self, folder: Path) -> Recipe:
        """The recipe with which this variant would go on in a run's folder."""
        return as_started(replace(self.recipe, run_dir=str(folder)), self.given)

    def has_run(self, folder: Path) -> bool:
        """Whether the stored run in `folder` is of this variant, with any seed."""
        config = read_config(RunFolder(folder))
        start = config["checkpoint"] if self.parent else self.recipe.checkpoint
        recipe = replace(self.as_started_in(folder), seed=config["seed"], checkpoint=start)
        return identity(recipe.to_json()) == identity(config)

    def _test(self, chosen: dict[str, str]) -> Recipe:
        """Compose the recipe of a test. If it has data of its own, the splits for training are kept tiny."""
        test = self._composed(chosen)
        if _how_made(test.data) != _how_made(self.recipe.data) and not {"train", "val"} & set(test.evaluate.splits):
            test = self._composed(chosen | _by_key(_LITTLE_TRAINING_DATA))
        return replace(_with_own_data_dir(test), recipe="evaluate", rules=Rules(trains=False))

    def _composed(self, chosen: dict[str, str]) -> Recipe:
        try:
            recipe = compose(list(chosen.values()), self._inputs)
        except OpmixError as error:
            raise OpmixError(f"{self}: {error}") from None
        return with_defaults(recipe, chosen, "zero_shot", trajectories=0)  # which a study's tables do not show


def _how_made(data: DataSettings) -> list[object]:
    solvers = {name: family.solver for name, family in data.families.items()}
    return [solvers, dataclasses.asdict(data.generation), dataclasses.asdict(data.download)]


def _with_own_data_dir(recipe: Recipe) -> Recipe:
    """The recipe with a folder within `data_dir` for data of its settings: one that has them all, or else a new one."""
    new = digest(_how_made(recipe.data))
    present = sorted(fnmatch.filter(store_at(recipe.data_dir).names(), ANY_DIGEST))
    places = [replace(recipe, data_dir=str(within(recipe.data_dir, name))) for name in dict.fromkeys([new, *present])]
    for there in places if len(places) > 1 else ():
        with suppress(OpmixError):  # of other settings
            if all(builder.is_complete() for builder in there.dataset_builders()):
                return there
    return places[0]


def _require_alike(variants: Iterable[_Variant]) -> None:
    first, *others = variants
    for variant, name in itertools.product(others, ("placement", "cluster", "dry_run")):
        if getattr(variant.recipe, name) != getattr(first.recipe, name):
            raise OpmixError(f"The runs of a study are one job array, so they share {name}, but {variant} has its own.")


def _by_key(overrides: Overrides) -> dict[str, str]:
    return {key_of(override): override for override in overrides}


def _at_size(overrides: SizedOverrides, size: str) -> dict[str, str]:
    return _by_key([*overrides.get("all", []), *overrides.get(size, [])])


def _slug(label: str) -> str:
    return re.sub(r"[^\w.,=+-]|^\.", "_", label) or "_"
