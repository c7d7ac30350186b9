"""An export's model card: a README.md with the front matter of the Hugging Face Hub."""

import re
from collections.abc import Iterable, Sequence

import yaml

from data_tools.errors import OpmixError
from framework.inference.exporting.provenance import Provenance, Score
from framework.models.model import Model
from framework.models.settings import FamilySpec
from framework.saving.run_folder import STARTS_FILE

CARD_FILE = "README.md"
_IDENTIFIER = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*")  # of a licence, as the Hub takes it


def require_licence(licence: str | None) -> None:
    """Refuse a licence that is blank, or is a whole text in place of a name."""
    if licence is not None and not (licence.strip() and licence.isprintable() and len(licence) <= 200):
        raise OpmixError("--licence takes a name on one line, such as mit, apache-2.0 or cc-by-4.0.")


def model_card(model: Model, provenance: Provenance, graphs: Sequence[str]) -> str:
    """The text of the card. `graphs` are the names of the files that hold any."""
    front: dict[str, object] = {"library_name": "opmix", "tags": ["neural-operator", "physics", "pde"]}
    if licence := provenance.licence:
        front["license"] = licence.lower() if _IDENTIFIER.fullmatch(licence) else "other"
    count = sum(weight.numel() for weight in model.parameters())
    families = list(model.families)
    subject = " and ".join(map(_code, families)) if len(families) < 3 else f"{len(families)} families of equations"
    blocks = [
        f"---\n{yaml.safe_dump(front)}---",
        f"# A model of {subject}",
        f"It has {count:,} weights, and was made with opmix. Give this folder's path or address in place of MODEL:",
        '```python\nimport opmix\n\nmodel = opmix.load("MODEL")\n```',
        "    opmix predict MODEL INPUT --steps N --out forecast.nc",
        *([f"These graphs run without opmix, as graphs.json describes: {_names(graphs)}."] if graphs else []),
        "## Data",
        *_data(model, provenance),
        "## Command",
        *_commands(provenance),
        "## Scores",
        *_scores(model, provenance.scores),
        "## Limits",
        "\n".join(f"- {limit}" for limit in _limits(model, provenance.scores)),
        "## Licence",
        _code(licence) if licence else "None is stated. Ask its authors before you use it or pass it on.",
    ]
    return "\n\n".join(blocks) + "\n"


def _data(model: Model, provenance: Provenance) -> list[str]:
    rows = []
    for family, spec in model.families.items():
        one = spec.description
        fields, inputs, quantities = (
            ", ".join(_code(f"{name} ({one.units[name]})" if one.units.get(name) else name) for name in names)
            for names in (one.fields, one.static + one.forcing, one.quantities)
        )
        step = "steady" if one.steady else _text(f"{one.dt:g} {(one.time_units or '').partition(' since')[0]}".strip())
        origin = _text(provenance.data.get(family, "not recorded"))
        rows.append([_code(family), origin, _text(str(one.domain)), step, fields, inputs, _ranges(spec), quantities])
    heads = ["family", "training data", "domain", "time step", "fields", "inputs", "parameters", "quantities"]
    blocks = [_table(heads, rows)]
    if earlier := [family for family in provenance.data if family not in model.families]:
        blocks.append(f"The model that it started from was also trained on {_names(earlier)}.")
    if states := sum(len(own.states) for own in model.starts.values()):
        held = f"{STARTS_FILE} holds {states} state(s), with their inputs and parameters, from which new designs start"
        blocks.append(f"**Frames of the training data are included.** {held}.")
    else:
        blocks.append("No frame of the training data is included.")
    kept = "their climatology, " * bool(model.settings.cycles)
    blocks[-1] += f" The model holds the data's statistics, {kept}and their grid or mesh."
    return blocks


def _ranges(spec: FamilySpec) -> str:
    if not spec.description.parameters:
        return ""
    moments = spec.statistics["parameters"]
    ranges = zip(spec.description.parameters, moments.min, moments.max, strict=True)
    return ", ".join(f"{_code(name)} {low:.4g} to {high:.4g}" for name, low, high in ranges)


def _commands(provenance: Provenance) -> list[str]:
    remarks = list(map(_text, dict.fromkeys(provenance.remarks)))
    if not provenance.commands:
        return ["The command that made it is not recorded.", *remarks]
    lines = "\n".join(f"    {_one_line(command)}" for command in provenance.commands)
    return [lines, "Paths and addresses are cut to their last part, and the site's settings are left out.", *remarks]


def _scores(model: Model, scores: Sequence[Score]) -> list[str]:
    if not scores:
        return ["No scores of these weights are recorded. To get some, run `opmix launch recipe=evaluate`."]
    rows = []
    for one in scores:
        is_unseen = model.takes_any_family and one.family not in model.families
        errors = ("∞" if value is None else f"{value:.3g}" for value in (one.vrmse, one.persistence_vrmse))
        family = _code(one.family) + " (not in training)" * is_unseen
        rows.append([family, _text(one.split), *errors, f"{one.diverged} of {one.trajectories}"])
    meaning = (
        "VRMSE is a rollout's error over the spread of the truth. Persistence is the forecast that nothing changes. "
        "`id` holds new data from the training range, and `ood` data from outside it."
    )
    return [_table(["family", "split", "VRMSE", "persistence", "diverged"], rows), meaning]


def _limits(model: Model, scores: Sequence[Score]) -> list[str]:
    if model.takes_any_family:
        limits = ["It takes any fields on any grid, but may fail on data that are unlike those above."]
    else:
        limits = ["It knows only the families above, at their time steps. Trust it only within their ranges."]
    failures = {
        "It is no better than persistence on": [one for one in scores if _loses(one)],
        "Some rollouts diverged on": [one for one in scores if one.diverged],
    }
    for text, cases in failures.items():
        if cases:
            limits.append(f"{text} {', '.join(f'{_code(one.family)} ({_text(one.split)})' for one in cases)}.")
    if scores and not any(one.split == "ood" for one in scores):
        limits.append("It has no score on an `ood` split.")
    if foreign := model.settings.foreign_classes:
        limits.append(f"It needs {_names(foreign)}, which is not included, and loads only with `trust=True`.")
    return [*limits, "Its errors are not bounded. Check it against a solver or a measurement before you rely on it."]


def _loses(score: Score) -> bool:
    return score.persistence_vrmse is not None and (score.vrmse is None or score.vrmse >= score.persistence_vrmse)


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table without its empty columns."""
    columns = [(head, "---", *cells) for head, *cells in zip(heads, *rows, strict=True) if any(cells)]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_code, names))


def _code(name: str) -> str:
    """A user's name for something, which shows as it is written."""
    return f"`{name}`" if re.fullmatch(r"[\w .,/+=()^*%°-]+", name) else _text(name)


def _text(text: str) -> str:
    """Text in which nothing counts as Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&#~$!@]|:(?=/)|^[\s=+-]", lambda found: f"&#{ord(found[0])};", _one_line(text))


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
