"""What `val` showed of a model's errors, which is saved with its weights."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Calibration:
    """How one family's members are disturbed. Lists are by lead and then by field; the last lead serves later ones.

    A member's difference from the undisturbed *control* is multiplied by `gains`. Smooth noise is then added, of
    `noises` times the control's typical change in a frame: `locality` of that at each point, and the rest overall.
    """

    gains: list[list[float]]
    noises: list[list[float]]
    eigenvalues: list[float]  # by field: at which the noise's spectrum falls off
    locality: list[float]  # by field

    @classmethod
    def guessed(cls, fields: int) -> "Calibration":
        """A calibration for data on which the model has not been tested."""
        return cls([[1.0] * fields], [[0.05] * fields], [64.0] * fields, [0.5] * fields)

    def to_json(self) -> dict[str, Any]:
        """The calibration as model.json stores it."""
        return asdict(self)
