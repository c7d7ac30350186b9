"""Make the plan of a recipe, and refuse all that can be refused before a job starts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from data_tools.addresses import is_address
from data_tools.dates import is_dated
from data_tools.errors import OpmixError, require_choice
from data_tools.files import NewerFormatError, read_versioned
from data_tools.format.dataset import Dataset
from data_tools.geometry.probes import checked_points, require_places
from data_tools.notices import Notice
from data_tools.outputs import require_all_replaceable, require_folder
from data_tools.registry import users_callable, users_target
from data_tools.sources.mix import MixedDataset
from framework.evaluation.evaluation_set import EvaluationSet, match_for_scores
from framework.evaluation.results import ZERO_SHOT, Case
from framework.inference.effort import require_use_for
from framework.inference.matching import family_for, view_for
from framework.models.model import Model, meta_model
from framework.models.settings import FamilySpec
from framework.models.view import unscaled_spec
from framework.placement.parallelise import check_placement
from framework.placement.process_group import ProcessGroup
from framework.saving.models import FORMAT_VERSION, SavedModel
from framework.saving.run_folder import MODEL_FILE
from framework.saving.run_outputs import run_output
from framework.training.checkpoints import (
    checkpoint_bytes,
    input_fingerprints,
    newest_whole_checkpoint,
    read_state,
    require_same_inputs,
    require_steps_left,
)
from framework.training.engine.whole_weights import require_working_optimiser
from framework.training.losses import Objective
from framework.training.progress import TrainingProgress
from framework.training.schedule import Schedule
from framework.training.settings import STEPS_UNDER_A_BUDGET
from framework.training.transfer import Transfer
from launchers.config.assumptions import assumed_name
from launchers.config.recipe import Inputs, Recipe
from launchers.config.stored_runs import require_same_as_started
from launchers.plan.data_sizes import AssumedDataset, DataSize, MissingDataset, size_of_missing, size_of_stored
from launchers.plan.left_out import check_left_out, scored_splits, seen_before
from launchers.plan.plan import Plan, Stage, generate_stage


def make_plan(recipe: Recipe, inputs: Inputs | None = None) -> Plan:
    """Check a recipe against its folders, its data and its checkpoint, and list the stages that it has left."""
    inputs = inputs or Inputs()
    require_folders(recipe)
    missing = _missing_datasets(recipe)
    if recipe.rules.only_imports:
        require_replaceable_files(recipe)
        done = [] if missing else [Notice.note("import", f"{recipe.dataset} holds these files already.")]
        return Plan(recipe, generate_stage(list(missing.values())), list(missing.values()), notes=done)
    datasets = recipe.datasets(inputs)
    stored = {d.family: inputs.dataset(str(d.location), cache=d.cache) for d in datasets if d.family not in missing}
    saved = inputs.model(recipe.pretrained.folder) if recipe.pretrained else None
    if saved and not recipe.rules.trains:
        families = saved.families
        notes = _evaluation_notes(recipe, saved, stored, missing.values())
    else:
        used = {d.family: d.fusion for d in datasets if not d.is_left_out}
        specs = {name: FamilySpec.of(dataset.manifest) for name, dataset in stored.items() if name in used}
        specs |= {name: unscaled_spec(builder.description) for name, builder in missing.items()}
        trained = [replace(specs[name], fusion=fusion) for name, fusion in used.items()]
        families, notes = _to_train(recipe, trained, saved)
    model = meta_model(recipe.model, families)
    check_placement(model, recipe.placement)
    require_use_for(recipe.evaluate.effort, model.takes_effort, "evaluate.effort=")
    if recipe.evaluate.probes:
        real = [one for one in (*stored.values(), *missing.values()) if not isinstance(one, AssumedDataset)]
        require_places(
            checked_points(recipe.evaluate.probes, "evaluate.probes"), [one.description.domain for one in real]
        )
    if recipe.rules.trains:
        check_left_out(recipe, model, datasets, stored)
    notes += seen_before(datasets, saved)
    if recipe.train.wandb and not find_spec("wandb"):
        raise OpmixError("train.wandb needs Weights & Biases. Install it with: pip install wandb")
    splits: dict[str, Sequence[str]] = {name: list(dataset.manifest.splits) for name, dataset in stored.items()}
    splits |= {d.family: missing[d.family].splits for d in datasets if d.family not in splits}
    _check_own_code(recipe, families, splits)
    cases = cases_of(recipe, datasets, splits)
    unseen = _zero_shot_cases(recipe, model)
    has_training_left = recipe.rules.trains and not _is_trained(recipe, families)
    require_replaceable_files(recipe, cases + unseen, has_training_left)
    stages = generate_stage(list(missing.values()))
    if recipe.rules.trains:
        fingerprints = {name: stored[name].manifest.fingerprint() if name in stored else "" for name in model.families}
        _require_resumable(recipe, input_fingerprints(fingerprints, saved), has_training_left)
    if has_training_left:
        stages.append(Stage("train", 1, recipe.placement.ranks, checkpoint_bytes(model, recipe.train)))
    stages += [Stage("evaluate", len(cases), recipe.placement.model_ranks), Stage("report")]
    sizes = {name: size_of_stored(dataset) for name, dataset in stored.items()}
    sizes |= {name: size_of_missing(builder, recipe.assume.of(name)) for name, builder in missing.items()}
    if missing and recipe.run.checkpoints():
        found = f"The data of {', '.join(missing)} that this run trained on are no longer in {recipe.data_dir}"
        text = f"{found}, and will be made again. If they have moved, give data_dir=DIR instead."
        notes.append(Notice.warning("data", text))
    if recipe.dry_run:
        notes += [_assumed(builder, sizes[name]) for name, builder in missing.items() if name not in recipe.data.chosen]
    zero_shot_model = "" if model.takes_any_family else "opmix-base"
    return Plan(
        recipe, stages, list(missing.values()), datasets, families, cases + unseen, notes, sizes, zero_shot_model
    )


def _missing_datasets(recipe: Recipe) -> dict[str, MissingDataset]:
    missing: dict[str, MissingDataset] = {one.name: one for one in recipe.dataset_builders() if not one.is_complete()}
    assumed = [assumed_name(location) for location in recipe.data.extra if recipe.is_assumed(location)]
    if recipe.assumes_data:
        assumed.append(recipe.data.download.family)
    return missing | {name: AssumedDataset(name, recipe.assume.of(name)) for name in assumed}


def _assumed(builder: MissingDataset, size: DataSize) -> Notice:
    description = builder.description
    return Notice.note(
        "data",
        f"{builder.name} is not imported yet. This assumes {size.trajectories['train']:,} trajectories to train on, "
        f"each with {size.frames:,} frames of {len(description.fields)} field(s) of shape {description.domain.shape} "
        "(assume.*). Settings that follow from the values may still change.",
    )


def require_folders(recipe: Recipe) -> None:
    """Refuse a run's folder that jobs cannot reach, or that holds another run."""
    if is_address(recipe.run_dir):
        raise OpmixError(f"run_dir={recipe.run_dir} must be a folder that all the jobs can reach, and not an address.")
    for name in ("run_dir", "data_dir"):
        require_folder(Path(getattr(recipe, name)), f"{name}=")
    require_same_as_started(recipe)


def _to_train(
    recipe: Recipe, specs: list[FamilySpec], saved: SavedModel | None
) -> tuple[list[FamilySpec], list[Notice]]:
    """The families of the model to train, and notes on what was chosen for it and what it starts from."""
    notes = [Notice.note("settings", _chosen_settings(recipe))] if recipe.dataset else []
    if not (saved and recipe.pretrained):
        return specs, notes
    transfer = Transfer(saved, recipe.model, specs, recipe.pretrained)
    return transfer.families, [*notes, Notice.note("finetuning", transfer.describe())]


def _chosen_settings(recipe: Recipe) -> str:
    """A note that lists the settings which may have been chosen to suit the dataset."""
    model = recipe.model
    batch = recipe.train.batch
    lengths = []
    if recipe.train.steps != STEPS_UNDER_A_BUDGET:
        lengths.append(f"train.steps={recipe.train.steps}")
    if recipe.train.minutes:
        lengths.append(f"train.minutes={recipe.train.minutes:g}")
    settings = [f"model.window={model.window}", f"model.modes={model.modes}"]
    if "kernel" in model.backbone:
        settings.append(f"model.backbone.kernel={model.backbone['kernel']}")
    if model.cycles:
        settings += [f"model.cycles=[{','.join(model.cycles)}]", f"model.anomalies={str(model.anomalies).lower()}"]
    settings += [f"train.batch.environments={batch.environments}", f"train.batch.samples={batch.samples}"]
    return f"Training for {' or '.join(lengths)}, with {' '.join(settings)}."


def _evaluation_notes(
    recipe: Recipe, saved: SavedModel, datasets: Mapping[str, Dataset], missing: Iterable[MissingDataset]
) -> list[Notice]:
    """How the data differ from those that the saved model knows. Any that it cannot read are refused, made or not."""
    model = meta_model(saved.settings, saved.families)
    notes = []
    for dataset in datasets.values():
        view = view_for(model, dataset, recipe.family or None)
        for split in set(recipe.evaluate.splits) & set(dataset.manifest.splits):
            scored = Dataset(dataset.store, dataset.manifest, split)
            notes += EvaluationSet(scored, view, recipe.evaluate).notices
    for builder in missing:
        if not (model.takes_any_family or isinstance(builder, AssumedDataset)):
            spec = family_for(model.families, builder.description, recipe.family or None, "family=")
            match_for_scores(model.view_of(spec), builder.description, recipe.evaluate)
    return list(dict.fromkeys(notes))


def cases_of(recipe: Recipe, datasets: Sequence[MixedDataset], splits: Mapping[str, Sequence[str]]) -> list[Case]:
    """All that will be scored. `splits` holds those that each family has."""
    wanted = recipe.evaluate.splits
    scored = [(one.family, split) for one in datasets for split in scored_splits(recipe, one, splits[one.family])]
    if not scored:
        present = ", ".join(dict.fromkeys(split for some in splits.values() for split in some))
        raise OpmixError(
            f"No dataset has any of evaluate.splits={wanted}, so nothing would be scored. They have: "
            f"{present}. Name some of those, or import the data again with another --split."
        )
    return [Case(checkpoint, *pair) for checkpoint in recipe.evaluate.checkpoints for pair in scored]


def _zero_shot_cases(recipe: Recipe, model: Model) -> list[Case]:
    """The left-out equations for the report. If the run's own model forecasts them, it must not have trained on one."""
    seen = model.families if model.takes_any_family else ()
    names = dict.fromkeys(recipe.zero_shot.equations if recipe.zero_shot.trajectories else ())
    return [Case(ZERO_SHOT, name, "id") for name in names if name not in seen]


def _is_trained(recipe: Recipe, families: list[FamilySpec]) -> bool:
    """Whether the run has its last weights, as it saved them. If a family's description or statistics differ, not."""
    output = run_output(recipe.run, recipe.run.model)
    path = recipe.run.model / MODEL_FILE
    try:
        saved = read_versioned(path, FORMAT_VERSION)
    except NewerFormatError:
        raise
    except (OSError, OpmixError):  # it is not there, or is another program's
        return False
    return (
        saved.get("planned_steps", saved.get("step")) == recipe.train.steps
        and not any(map(output.is_part, output.foreign_files()))
        and list(map(FamilySpec.from_json, saved["families"])) == families
    )


def require_replaceable_files(recipe: Recipe, cases: Sequence[Case] = (), trains: bool = False) -> None:
    """Refuse a run folder in which the settings, the scores or any training would take the place of a user's files."""
    run = recipe.run
    folders = [run.root / "jobs"]
    paths = [run.config] if recipe.rules.only_imports else [run.config, run.metrics, run.report]
    if trains:
        folders += [run.tensorboard, run.checkpoint(0).parent]
        strangers = sorted(set(run.named_like_checkpoints()) - set(run.checkpoints()))
        paths += [run.model, run.log, run.divergence, *strangers]
    paths += [case.path(run, suffix) for case in cases for suffix in (".json", ".npz")]
    for folder in folders:
        require_folder(folder)
    require_all_replaceable([run_output(run, path) for path in paths] + [case.progress(run) for case in cases])


def _require_resumable(recipe: Recipe, fingerprints: Mapping[str, str], has_training_left: bool) -> None:
    """Refuse inputs other than those that the run has trained on. The fingerprint of data yet to be made is ""."""
    folders = recipe.run.checkpoints()[-1:]
    if has_training_left and (checkpoint := newest_whole_checkpoint(recipe.run, ProcessGroup())[0]):
        require_steps_left(checkpoint, recipe.train)
        folders = [checkpoint.model.folder]
    for folder in folders:
        before = read_state(folder)["datasets"]
        now = {name: known or before.get(name, "new") for name, known in fingerprints.items()}
        require_same_inputs(folder, before, now)


def _check_own_code(recipe: Recipe, families: Sequence[FamilySpec], splits: Mapping[str, Collection[str]]) -> None:
    """Check all that the user has added to a recipe. `splits` holds those that each dataset has."""
    for name, spec in recipe.evaluate.metrics.items():
        users_callable(f"evaluate.metrics.{name}", spec)
    if not recipe.rules.trains:
        return
    train = recipe.train
    Objective(recipe.objective)
    Schedule(train).rate_at(0, TrainingProgress())
    if isinstance(train.optimiser, dict):
        require_working_optimiser(train)
    for name, spec in train.callbacks.items():
        users_target(f"train.callbacks.{name}", spec)  # not made, since that may open files
    descriptions = [spec.description for spec in families]
    if train.patience and not any("val" in splits[one.family] for one in descriptions):
        raise OpmixError("train.patience needs a val split, and no dataset has one. See --split of `opmix import`.")
    fields = [name for one in descriptions for field in one.fields for name in (field, f"{one.family}/{field}")]
    named = {"objective.field_weights": list(recipe.objective.field_weights)}
    if not recipe.checkpoint:  # whose constraints may be on the fields of other families
        named |= {"model.conserve": recipe.model.conserve, "model.positive": recipe.model.positive}
        if recipe.model.cycles and not any(is_dated(one.time_units) for one in descriptions):
            raise OpmixError("model.cycles needs frames with dates, and no dataset has time units with a date.")
        if recipe.model.cycles and any(one.has_own_meshes for one in descriptions):
            raise OpmixError("model.cycles needs a climatology, which trajectories with their own meshes cannot have.")
    for setting, names in named.items():
        for name in names:
            require_choice(setting, name, dict.fromkeys(fields))
    for name, term in recipe.objective.terms.items():
        for family in term.get("families", ()):
            require_choice(f"objective.terms.{name}.families", family, [one.family for one in descriptions])
