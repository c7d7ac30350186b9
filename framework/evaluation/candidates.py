"""What each candidate of a run such as `recipe=auto` has done, and which of them is the best on val."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from data_tools.files import read_versioned, write_json
from framework.saving.run_folder import RunFolder

FORMAT_VERSION = 1
_ROUNDING = 1e-5  # a VRMSE that float32 leaves: of the models that reach it, the quickest is the best
Errors = Sequence[float | None]  # the VRMSE of the first so many of one list of rollouts on val; None if not finite


@dataclass
class Round:
    """One stretch of a candidate's training, and its score."""

    allowed: float  # seconds
    seconds: float = 0.0  # that it has taken, with all that comes before and after the steps
    overhead: float = 0.0  # of those, for saving and scoring
    is_over: bool = False
    is_last: bool = False  # it has all the time that is left, or has ended early, so that more is of no use
    errors: list[float | None] = field(default_factory=list)
    persistence: float | None = None  # its mean VRMSE, if all the rollouts were scored
    seconds_for_a_frame: float = 0.0
    weights: int = 0

    @property
    def error(self) -> float:
        """The mean VRMSE of the rollouts that were scored."""
        return _mean(self.errors)


@dataclass
class CandidateRecord:
    """The rounds of one candidate. Only the job that works on it writes its file."""

    rounds: list[Round] = field(default_factory=list)
    refusal: str = ""  # why it does not apply, or cannot go on

    @classmethod
    def read(cls, run: RunFolder, name: str) -> "CandidateRecord":
        """What is recorded of a candidate; nothing if it has not begun."""
        if not (path := run.candidate_record(name)).exists():
            return cls()
        content = read_versioned(path, FORMAT_VERSION)
        return cls([Round(**one) for one in content["rounds"]], content["refusal"])

    def write(self, run: RunFolder, name: str) -> None:
        """Replace the candidate's file."""
        write_json(run.candidate_record(name), {"format_version": FORMAT_VERSION, **asdict(self)})

    @property
    def scored(self) -> list[Round]:
        """The rounds that have ended in a model with a score."""
        return [one for one in self.rounds if one.is_over and one.errors]

    @property
    def seconds(self) -> float:
        """The time of all its rounds."""
        return sum(one.seconds for one in self.rounds)

    @property
    def can_improve(self) -> bool:
        """Whether a further round may gain anything."""
        return not self.rounds[-1].is_last

    @property
    def best(self) -> int:
        """The number of the round with the lowest error; the later of two that scored different rollouts."""
        most = max(len(one.errors) for one in self.scored)
        numbers = [at for at, one in enumerate(self.rounds) if one.is_over and len(one.errors) == most]
        return min(reversed(numbers), key=lambda at: self.rounds[at].error)


def _mean(errors: Errors) -> float:
    return statistics.fmean(math.inf if error is None else error for error in errors)


def errors_among(errors: Mapping[str, Errors]) -> dict[str, float]:
    """Mean errors that compare, although a slow model has forecast only the first few rollouts.

    Its error is scaled by how those few compare with all of them, for the best model that has forecast all.
    """
    reference = min(errors.values(), key=lambda own: (-len(own), _mean(own)), default=())
    means = {}
    for name, own in errors.items():
        of_few = _mean(reference[: len(own)])
        means[name] = _mean(own) * (_mean(reference) / of_few if 0 < of_few < math.inf > _mean(reference) else 1)
    return means


def ranked(records: Mapping[str, CandidateRecord]) -> list[dict[str, Any]]:
    """A row for each candidate, as metrics.json has it. The first is the best on val, if any has a score."""
    best = {name: record.rounds[record.best] for name, record in records.items() if record.scored}
    errors = errors_among({name: one.errors for name, one in best.items()})
    persistence = next((one.persistence for one in best.values() if one.persistence is not None), None)
    rows: list[dict[str, Any]] = []
    merits = {name: (max(error, _ROUNDING), best[name].seconds_for_a_frame) for name, error in errors.items()}
    for name in sorted(records, key=lambda name: (name not in merits, merits.get(name, ()))):
        record = records[name]
        row: dict[str, Any] = {"name": name, "seconds": round(record.seconds, 1), "rounds": len(record.scored)}
        if one := best.get(name):
            row["val_vrmse"] = errors[name] if math.isfinite(errors[name]) else None
            row |= {"val_persistence_vrmse": persistence, "val_rollouts": len(one.errors), "weights": one.weights}
            row["seconds_for_a_frame"] = one.seconds_for_a_frame
        is_chosen = not rows and name in errors
        outcome = "chosen" if is_chosen else record.refusal or ("behind" if one else "not tried, for want of time")
        rows.append(row | {"outcome": outcome})
    return rows
