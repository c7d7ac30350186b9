"""What the report shows of a split beside its scores: facts about the data, a typical rollout, and the worst."""

import math
from typing import Any

import numpy as np

from data_tools.geometry.domain import Sphere
from data_tools.units import step_unit
from data_tools.viewing.pictures import is_flat
from framework.evaluation.evaluation_set import EvaluationSet
from framework.evaluation.reporting.snapshots import Snapshots, picture_of
from framework.evaluation.rollouts import beside_truth, start_of
from framework.models.model import Model

_WORST = 5
_MOST_DOTS = 1000  # in the picture of the error against a parameter
_FRAMES = 8  # of a rollout that is shown


def facts_of(model: Model, split: EvaluationSet) -> dict[str, Any]:
    """Describe the data of a split, as the model takes them."""
    data, seen = split.dataset.description, split.view.description
    domain = split.matching.domain
    trained = model.families.get(seen.family)
    moments = trained and trained.statistics.get("parameters")
    trained_ranges = {}
    if trained and moments:
        ranges = zip(moments.min, moments.max, strict=True)
        trained_ranges = dict(zip(trained.description.parameters, ranges, strict=True))
    return {
        "domain": str(domain),
        "is_flat": is_flat(domain),
        "wavenumber": "degree" if isinstance(domain, Sphere) else "waves across the domain",
        "fields": seen.fields,
        "units": {name: seen.units.get(name) or data.units.get(own, "") for name, own in split.matching.fields.items()},
        "dt": data.dt * split.stride,
        "time_unit": step_unit(data.time_units),
        "given_frames": split.given,
        "first_lead": split.skipped + 1,
        "is_later": _is_later(split),
        "parameters": seen.parameters,
        "trained_ranges": trained_ranges,
        "notes": [notice.text for notice in split.notices if not notice.is_warning],
        "is_left_out": model.takes_any_family and not trained,
    }


def _is_later(split: EvaluationSet) -> bool:
    """Whether the split goes on in time from where the train split ends, and so holds no new trajectories."""
    if not (train := split.dataset.sibling("train")) or split.view.description.steady:
        return False
    frames = train.entries[0].frames
    end = train.read(0, frames - 1, frames).times
    start = split.dataset.read(0, 0, 1).times
    return bool(end is not None and start is not None and start[0] > end[0])


def examples_of(
    model: Model, split: EvaluationSet, rows: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Roll out the report's examples, and return facts about them and their pictures.

    The first rollout that diverged is shown, or else the median one is. The worst gets its last frame.
    """
    ranked = [int(place) for place in np.argsort(rows["vrmse"]) if not np.isnan(rows["vrmse"][place])] or [0]
    shown = int(rows["diverged"].argmax()) if rows["diverged"].any() else ranked[len(ranked) // 2]
    domain = split.domain_of([split.starts[shown]])
    leads = range(split.skipped, split.steps)
    examples = {"": (shown, Snapshots(domain, leads, _FRAMES))}
    if ranked[-1] != shown:
        examples["worst_"] = ranked[-1], Snapshots(split.domain_of([split.starts[ranked[-1]]]), leads, 1)
    pictures: dict[str, np.ndarray] = {}
    for prefix, (place, snapshots) in examples.items():
        beside_truth(model, split, [split.starts[place]], snapshots.add)
        pictures |= {prefix + name: picture for name, picture in snapshots.pictures().items()}
    facts, insides = model.explain(start_of(split, [split.starts[shown]]).problem)
    for name, fields in insides.items():
        pictures[name] = np.stack([picture_of(field[None], domain) for field in fields[..., 0, :].movedim(-1, 1)])
    every = math.ceil(len(split.starts) / _MOST_DOTS)
    pictures |= {"errors": rows["vrmse"][::every], "params": rows["params"][::every]}

    def described(place: int) -> dict[str, Any]:
        start = split.starts[place]
        errors = {name: np.ma.masked_invalid(rows[name][place]).tolist() for name in ("vrmse", "persistence_vrmse")}
        return start._asdict() | errors | {"params": dict(split.dataset.read(start.trajectory, 0, 1).params)}

    facts |= {"shown": shown, "example": described(shown), "leads": examples[""][1].leads}
    return facts | {"worst": [described(place) for place in ranked[::-1][:_WORST]]}, pictures
