"""Compose and check the candidates of a recipe, and make the one plan that tries them all."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

from data_tools.addresses import without_secrets
from data_tools.errors import OpmixError
from data_tools.format.statistics import lacks_values
from data_tools.notices import Notice
from framework.evaluation.candidates import CandidateRecord
from framework.saving.run_folder import RunFolder
from launchers.config.composition import compose, key_of
from launchers.config.recipe import Inputs, Recipe, is_continuous
from launchers.plan.plan import Plan, Stage
from launchers.plan.preflight import cases_of, make_plan, require_folders, require_replaceable_files

_OF_THE_WHOLE = ("recipe", "run_dir", "dataset", "cluster", "size", "dry_run", "rules", "assume")
_OF_A_NEW_MODEL = ("model", "backbone")
_OF_A_PRETRAINED_MODEL = ("checkpoint", "family", "finetune")
_MINUTES_OF_A_SEARCH = 3.0  # for an equation, at an effort of 1
_SLOWER_WITH_GAPS = 4  # which it must estimate
_SHARE_FOR_A_SEARCH = (1.0, 0.25)  # of the first round, and of a later one
_EXPONENT_FROM_SCRATCH = 0.5
_EXPONENT_OF_FINETUNING = 0.25  # which starts ahead, and takes far fewer steps
_VALIDATED = 8  # rollouts, where training decides anything by them
_NEVER = 10**9  # steps


@dataclass(frozen=True)
class Candidate:
    """One recipe among those that compete. Each of its rounds is a run, which starts from the round before."""

    name: str
    recipe: Recipe  # of its first round, but for the time
    has_gaps: bool  # in its data

    @property
    def exponent(self) -> float:
        """The power of the time of training by which its error is expected to fall."""
        if not self.recipe.rules.trains:
            return 0.0
        return _EXPONENT_OF_FINETUNING if self.recipe.checkpoint else _EXPONENT_FROM_SCRATCH

    def in_round(self, run: RunFolder, number: int, seconds: float) -> Recipe:
        """The recipe of a round that may take so many seconds."""
        recipe = self.recipe
        if not recipe.rules.trains:
            return recipe
        train = replace(recipe.train, minutes=seconds / 60)
        model = recipe.model
        searches = is_continuous(recipe)
        # Each round is scored when it has ended, so its own validation would only cost time.
        validated = min(train.validation_trajectories, _VALIDATED) if train.patience or searches else 1
        train = replace(train, validation_trajectories=validated)
        train = train if train.patience else replace(train, validate_every=_NEVER)
        if searches:
            affordable = _SHARE_FOR_A_SEARCH[number > 0] * seconds / 60 / _MINUTES_OF_A_SEARCH
            affordable /= _SLOWER_WITH_GAPS if self.has_gaps else 1
            model = replace(
                model, forecaster=model.forecaster | {"effort": min(model.forecaster["effort"], affordable)}
            )
        recipe = replace(recipe, train=train, model=model, run_dir=str(run.candidate_round(self.name, number)))
        if number:
            before = str(run.candidate_round(self.name, number - 1))
            recipe = replace(recipe, checkpoint=before, family="", seed=recipe.seed + number)  # so other batches come
        return recipe


@dataclass(frozen=True)
class Entrants:
    """The candidates that apply to the data, and why each of the others does not."""

    candidates: Mapping[str, Candidate]
    refusals: Mapping[str, str]

    def records(self, run: RunFolder) -> dict[str, CandidateRecord]:
        """What each has done so far."""
        records = {name: CandidateRecord.read(run, name) for name in self.candidates}
        return records | {name: CandidateRecord(refusal=text) for name, text in self.refusals.items()}


def plan_of_candidates(recipe: Recipe, inputs: Inputs) -> tuple[Plan, Entrants]:
    """Check every candidate, and list the stages: one that trains them, and then those that score the best."""
    require_folders(recipe)
    if not recipe.train.minutes or recipe.data.extra or recipe.data.download.family:
        raise OpmixError(f"recipe={recipe.recipe} needs train.minutes, and one dataset=DIR that is imported already.")
    manifest = inputs.dataset(recipe.dataset, cache=recipe.data.cache).manifest
    if "val" not in manifest.splits:
        found = f"recipe={recipe.recipe} chooses on the val split, and {recipe.dataset} has none."
        raise OpmixError(f"{found} Import it again with --split train=0.8,val=0.1,id=0.1, or give recipe=fit.")
    entrants, plans = _entrants(recipe, inputs)
    cases = cases_of(recipe, recipe.datasets(inputs), {manifest.description.family: list(manifest.splits)})
    require_replaceable_files(recipe, cases, trains=True)
    tasks = 1 if recipe.cluster.executor == "local" else len(plans)  # one machine gives each all its cores in turn
    checkpoint_bytes = max(stage.checkpoint_bytes for plan in plans for stage in plan.stages)
    stages = [
        Stage("train", tasks, recipe.placement.ranks, checkpoint_bytes),
        Stage("evaluate", 1, recipe.placement.model_ranks),
        Stage("report"),
    ]
    notes = [f"Trying {', '.join(entrants.candidates)}, within train.minutes={recipe.train.minutes:g}."]
    notes += [f"{name} {text}" for name, text in entrants.refusals.items()]
    folders = [str(recipe.run.candidate_round(name, number)) for name in entrants.candidates for number in range(3)]
    notices = [Notice.note("candidates", text) for text in notes]
    plan = Plan(recipe, stages, datasets=recipe.datasets(inputs), cases=cases, notes=notices, inner_runs=folders)
    return replace(plan, logs=[RunFolder(recipe.run.root / folder).log for folder in folders]), entrants


def _entrants(recipe: Recipe, inputs: Inputs) -> tuple[Entrants, list[Plan]]:
    candidates = {}
    refusals = {}
    plans = []
    train = inputs.dataset(recipe.dataset, cache=recipe.data.cache).sibling("train")
    has_gaps = bool(train and lacks_values(train.manifest.statistics, sum(entry.frames for entry in train.entries)))
    for name, own in recipe.rules.candidates.items():
        if not own:
            continue
        rounds = CandidateRecord.read(recipe.run, name).rounds
        try:
            candidate = Candidate(name, _composed(recipe, name, own, inputs), has_gaps)
            plans.append(make_plan(candidate.in_round(recipe.run, 0, rounds[0].allowed if rounds else 60), inputs))
            candidates[name] = candidate
        except OpmixError as error:
            if rounds:  # it did apply, so its data or its files have changed
                raise
            refusals[name] = f"does not apply: {without_secrets(str(error))}"
    if not candidates:
        raise OpmixError(" ".join(["No candidate is left.", *(f"{name} {text}" for name, text in refusals.items())]))
    return Entrants(candidates, refusals), plans


def _composed(recipe: Recipe, name: str, own: list[str], inputs: Inputs) -> Recipe:
    """A candidate's recipe, with those of the user's settings that apply to it."""
    is_pretrained = "checkpoint" in map(key_of, own)
    left_out = _OF_THE_WHOLE + (_OF_A_NEW_MODEL if is_pretrained else _OF_A_PRETRAINED_MODEL)
    given = [one for one in shlex.split(recipe.command)[2:] if key_of(one).partition(".")[0] not in left_out]
    whole = [f"size={recipe.size}", "cluster=local", f"dataset={recipe.dataset}"]
    whole += [f"train.minutes={recipe.train.minutes}", f"run_dir={recipe.run.candidate_round(name, 0)}"]
    if is_pretrained and recipe.checkpoint:  # as it was fetched, since the command lacks an address's secrets
        whole.append(f"checkpoint={recipe.checkpoint}")
    composed = compose([*own, *given, *whole], inputs)
    return replace(composed, cluster=recipe.cluster, placement=recipe.placement, overwrite=recipe.overwrite)
