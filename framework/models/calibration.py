"""What `val` showed of a model's errors, which is saved with its weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class ValErrors:
    """The median errors of one family's rollouts on `val`, by lead and then by field; None if it was never measured.

    Each is a root mean square over space, in standardised units.
    """

    errors: list[list[float | None]]
    persistence_errors: list[list[float | None]]
    paces: list[float]  # the slowest that is familiar, the median and the fastest: a sample's change in one step


@dataclass(frozen=True)
class Calibration:
    """One family's errors, and how its members are disturbed.

    Lists are by lead and then by field; the last lead serves later ones. A member's difference from the undisturbed
    *control* is multiplied by `gains`. Smooth noise is then added, of `noises` times the control's typical change in a
    frame: `locality` of that at each point, and the rest overall.
    """

    gains: list[list[float]]
    noises: list[list[float]]
    eigenvalues: list[float]  # by field: at which the noise's spectrum falls off
    locality: list[float]  # by field
    val_errors: ValErrors | None = None  # which a model from an earlier release lacks

    @classmethod
    def guessed(cls, fields: int) -> "Calibration":
        """A calibration for data on which the model has not been tested."""
        return cls([[1.0] * fields], [[0.05] * fields], [64.0] * fields, [0.5] * fields)


def calibration_entries(calibrations: Mapping[str, Calibration]) -> dict[str, Any]:
    """The entries of model.json that hold calibrations. The errors have their own, which earlier releases pass over."""
    ensembles = {family: asdict(calibration) for family, calibration in calibrations.items()}
    val_errors = {family: errors for family, stored in ensembles.items() if (errors := stored.pop("val_errors"))}
    return {name: entry for name, entry in (("ensembles", ensembles), ("val_errors", val_errors)) if entry}


def calibrations_in(content: Mapping[str, Any]) -> dict[str, Calibration]:
    """The calibrations in the content of a model.json, by family."""
    errors = {family: ValErrors(**stored) for family, stored in content.get("val_errors", {}).items()}
    ensembles = content.get("ensembles", {})
    return {family: Calibration(**stored, val_errors=errors.get(family)) for family, stored in ensembles.items()}
