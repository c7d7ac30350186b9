"""Fill in the settings that follow from `checkpoint=` and `dataset=`, except those that the user gave."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from data_tools.addresses import is_address
from data_tools.errors import OpmixError, require_choice
from data_tools.format.dataset import Dataset
from data_tools.sources.downloads import DownloadSettings
from data_tools.stores.locations import store_at, within
from data_tools.stores.store import NoDatasetError
from framework.models.settings import FamilySpec, ModelSettings
from framework.saving.run_folder import RunFolder
from framework.training.settings import STEPS_UNDER_A_BUDGET
from launchers.config.assumptions import assumed_name
from launchers.config.left_out import with_left_out_families
from launchers.config.recipe import Inputs, Recipe, with_defaults
from launchers.config.stored_runs import read_config

_EXAMPLES = {
    "dataset": "DIR, a folder that `opmix import` made",
    "checkpoint": "RUN, a run, an export or its address, opmix-base or opmix-small",
    "files": "PATH, a file, a folder or a pattern",
}
_FREE_IN_FINETUNING = (
    "model.window",
    "model.modes",
    "model.integrator",
    "model.substeps",
    "model.conserve",
    "model.positive",
    "model.forecaster.refiner",  # these two add parts that change nothing until they have learned
    "model.forecaster.reweights",
)


def adapt(recipe: Recipe, given: Collection[str], inputs: Inputs) -> Recipe:
    """Complete a recipe from its checkpoint and its dataset. `given` holds the keys of the user's overrides."""
    _require_inputs(recipe, given)
    if recipe.rules.only_imports or recipe.rules.candidates:  # each of which is completed on its own
        return recipe
    if "train.minutes" in given and recipe.train.minutes:
        recipe = with_defaults(recipe, given, "train", steps=STEPS_UNDER_A_BUDGET)
    if recipe.dry_run:
        _require_sizes(recipe)
    recipe = with_left_out_families(recipe, given, inputs)
    if recipe.dataset and recipe.is_assumed(recipe.dataset):
        recipe = _with_assumed_dataset(recipe)
    if recipe.dataset and not recipe.files:  # the user has imported the data already
        recipe = replace(recipe, data=replace(recipe.data, download=DownloadSettings()))
    if recipe.checkpoint:
        saved = inputs.model(RunFolder(Path(recipe.checkpoint)).newest_model())
        saved.require_trust(recipe.trust, "trust=true")
        recipe = _with_saved_model(recipe, saved.settings, given)
        if not (recipe.rules.trains or recipe.dataset or recipe.data.extra or recipe.data.download.family):
            return _with_data_of_run(recipe, saved.families, given, inputs)
    if recipe.rules.autoconfigure and recipe.dataset:
        from launchers.config.autoconfig import autoconfigure  # imports torch

        dataset = inputs.dataset(recipe.dataset, cache=recipe.data.cache)
        FamilySpec.of(dataset.manifest)  # refuses data that cannot be trained on
        return autoconfigure(recipe, Dataset(dataset.store, dataset.manifest, "train"), given)
    return recipe


def _require_sizes(recipe: Recipe) -> None:
    """Refuse a dry run that has no size for a folder that is not there, or that has a size for no dataset."""
    named = map(assumed_name, [*recipe.given_datasets, *recipe.data.left_out, recipe.data.download.family])
    names = [name for name in named if name and name not in recipe.data.chosen]
    for name in recipe.assume.datasets:
        require_choice("assume.datasets", name, names)
    for location in recipe.given_datasets:
        if not (is_address(location) or Path(location).exists() or recipe.is_assumed(location)):
            example = "assume.shape=[128,128] assume.fields=2 assume.frames=100 assume.trajectories=1000"
            own = f"For this one alone, write +assume.datasets.{assumed_name(location)}.shape=[128,128] and so on."
            raise OpmixError(
                f"{location} is not a dataset. A dry run can do without it, given its size: {example}. {own}"
            )


def _with_assumed_dataset(recipe: Recipe) -> Recipe:
    """For a dry run, replace a dataset that is not there yet by a download of the size that `assume` gives."""
    download = DownloadSettings(assumed_name(recipe.dataset))
    return replace(recipe, dataset="", data=replace(recipe.data, download=download))


def _require_inputs(recipe: Recipe, given: Collection[str]) -> None:
    for key in recipe.rules.needs:
        if not getattr(recipe, key):
            raise OpmixError(f"recipe={recipe.recipe} needs {key}={_EXAMPLES[key]}.")
    if recipe.files and not (recipe.data.download.family or recipe.rules.only_imports):
        raise OpmixError(f"recipe={recipe.recipe} imports no files=. Use `opmix import`, and then dataset=DIR.")
    if recipe.rules.from_scratch and recipe.checkpoint:
        raise OpmixError(f"recipe={recipe.recipe} trains from scratch. To start from checkpoint=, use recipe=finetune.")
    if not recipe.checkpoint and (stray := [key for key in given if key == "family" or key.startswith("finetune.")]):
        raise OpmixError(f"{stray[0]}= is about the model in checkpoint=, which is not given.")


def _with_saved_model(recipe: Recipe, saved: ModelSettings, given: Collection[str]) -> Recipe:
    """The recipe with the checkpoint's architecture, and the few changes to it that fine-tuning allows."""
    free = _FREE_IN_FINETUNING if recipe.rules.trains else ()
    for key in given:
        if key.partition(".")[0] in ("model", "backbone") and key not in free:
            hint = f" Only {', '.join(free)} can change." if free else ""
            raise OpmixError(f"{key} is fixed by the checkpoint, so leave it out.{hint}")
    changed = [key.removeprefix("model.") for key in free if key in given]
    changes = {name: getattr(recipe.model, name) for name in changed if "." not in name}
    if parts := [name.removeprefix("forecaster.") for name in changed if "." in name]:
        changes["forecaster"] = {**(saved.forecaster or {}), **{name: recipe.model.forecaster[name] for name in parts}}
    return replace(recipe, model=replace(saved, **changes))


def _with_data_of_run(
    recipe: Recipe, families: Collection[FamilySpec], given: Collection[str], inputs: Inputs
) -> Recipe:
    """The recipe with the datasets that the checkpoint's run trained on or left out to score, and that run's effort."""
    folder = Path(recipe.checkpoint)
    runs = [run for run in map(RunFolder, (folder, *folder.parents[:2])) if run.config.is_file()]
    if not runs:
        raise OpmixError(f"{folder} does not say which data it was trained on. Give dataset=DIR.")
    config = read_config(runs[0])
    recipe = with_defaults(recipe, given, "evaluate", effort=config["evaluate"]["effort"])  # a corpus is large
    generated = recipe.data_dir if "data_dir" in given else config["data_dir"]
    known = {spec.description.family for spec in families}
    names = (
        *(name for name, entry in config["data"]["families"].items() if entry["solver"]),
        config["data"]["download"]["family"],
    )
    folders = [within(generated, name) for name in names if name in known]
    if lost := [path for path in folders if not store_at(path).has_manifest]:
        remedy = "If it has moved, give the folder that now holds it as data_dir=DIR. Or give dataset=DIR."
        raise OpmixError(f"The run's dataset {lost[0]} is no longer there. {remedy}")
    left_out = (within(generated, name) for name in config["data"]["left_out"] if name in names)
    folders += [path for path in left_out if store_at(path).has_manifest]
    extra = [location for location in (config["dataset"], *config["data"]["extra"]) if location]
    recipe = replace(recipe, data=replace(recipe.data, extra=[*map(str, folders), *extra])).with_absolute_paths()
    for location in recipe.data.extra[len(folders) :]:
        try:
            store_at(location).manifest()
        except NoDatasetError as error:
            found = f"The run's dataset {error.location} is no longer there"
            if is_address(location):
                found += f", or needs a signature or a password, which a run does not keep ({error})"
            raise OpmixError(f"{found}. Give its place as dataset=DIR, or several as data.extra=[DIR,DIR].") from None
    present = {recipe.family_at(location, inputs) for location in recipe.data.extra}
    unseen = [name for name in config["data"]["left_out"] if name in present - known]
    return replace(recipe, data=replace(recipe.data, left_out=[*recipe.data.left_out, *unseen]))
