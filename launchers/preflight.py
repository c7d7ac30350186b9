"""Everything that can be refused before a job starts."""

from dataclasses import dataclass
from pathlib import Path

from data_tools.dataset import open_dataset
from data_tools.errors import OpmixError
from data_tools.generation import Generation
from data_tools.manifest import SPLITS
from data_tools.statistics import Moments
from data_tools.storage import read_json
from data_tools.trajectory import Description
from framework.evaluation.results import Case
from framework.mixture.settings import FamilySpec
from framework.placement.placing import check_placement, outline
from framework.run_folder import MODEL_FILE
from launchers.recipe import Recipe


@dataclass(frozen=True)
class Work:
    """What a recipe has left to do."""

    generations: list[Generation]
    training: bool
    cases: list[Case]
    families: list[FamilySpec]  # with stand-in statistics for data that do not exist yet


def preflight(recipe: Recipe) -> Work:
    for name in ("run_dir", "data_dir"):
        path = Path(getattr(recipe, name))
        if not (existing := next(parent for parent in (path, *path.parents) if parent.exists())).is_dir():
            raise OpmixError(f"{name}={path} cannot be a folder, because {existing} is a file.")
    recipe.require_same_as_started()
    missing = {g.description.family: g for g in recipe.data.generations(Path(recipe.data_dir)) if not g.is_complete()}
    families, splits = [], {}
    for member in recipe.members():
        if member.family in missing:
            families.append(_stand_in(missing[member.family].description, member.fusion))
            splits[member.family] = SPLITS
        else:
            manifest = open_dataset(member.folder).manifest
            families.append(FamilySpec.of(manifest, member.fusion))
            splits[member.family] = manifest.splits
    check_placement(outline(recipe.model, families), recipe.placement)
    cases = [
        Case(checkpoint, family, split)
        for checkpoint in recipe.evaluate.checkpoints
        for family, present in splits.items()
        for split in recipe.evaluate.splits
        if split in present
    ]
    if not cases:
        raise OpmixError(f"No dataset has any of evaluate.splits={recipe.evaluate.splits}, so nothing would be scored.")
    return Work(list(missing.values()), not _is_trained(recipe, families), cases, families)


def _is_trained(recipe: Recipe, families: list[FamilySpec]) -> bool:
    """If a family's description or training statistics have changed, training runs, and says so."""
    path = recipe.run.model / MODEL_FILE
    saved = read_json(path) if path.exists() else {}
    return saved.get("step") == recipe.train.steps and list(map(FamilySpec.from_json, saved["families"])) == families


def _stand_in(description: Description, fusion: str) -> FamilySpec:
    names = {group: getattr(description, group) for group in ("fields", "parameters", "static", "forcing")}
    names["increments"] = description.fields
    statistics = {group: Moments(1, *[(1.0,) * len(channels)] * 4) for group, channels in names.items() if channels}
    return FamilySpec(description, statistics, fusion)
