"""What a user may tell an importer, and what an importer hands back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from data_tools.domain import Domain
from data_tools.errors import OpmixError, require_choice
from data_tools.trajectory import Trajectory


@dataclass(frozen=True)
class ImportOptions:
    """None leaves a choice to the importer, which notes what it chose."""

    family: str | None = None
    fields: tuple[str, ...] | None = None
    dt: float | None = None
    periodic: tuple[str, ...] | None = None
    shares: Mapping[str, float] = field(default_factory=lambda: {"train": 0.7, "val": 0.15, "id": 0.15})
    given_frames: int | None = None

    def __post_init__(self) -> None:
        for split in self.shares:
            require_choice("--split", split, ("train", "val", "id"))
        if not (all(share > 0 for share in self.shares.values()) and math.isclose(sum(self.shares.values()), 1)):
            raise OpmixError(f"--split gives the shares {dict(self.shares)}, which must be positive and sum to 1.")

    @classmethod
    def parse(
        cls,
        family: str | None,
        fields: str | None,
        dt: float | None,
        periodic: str | None,
        split: str | None,
        given_frames: int | None,
    ) -> "ImportOptions":
        """From the command line's text."""
        shares = cls().shares
        if split is not None:
            try:
                shares = {name.strip(): float(share) for name, share in (pair.split("=") for pair in split.split(","))}
            except ValueError:
                raise OpmixError(f"--split {split} is not of the form train=0.7,val=0.15,id=0.15.") from None
        return cls(family, _names(fields), dt, () if periodic == "none" else _names(periodic), shares, given_frames)


@dataclass(frozen=True)
class Contents:
    domain: Domain
    fields: tuple[str, ...]
    dt: float
    splits: Mapping[str, Iterable[Trajectory]]
    shortest: int  # frames of the shortest trajectory
    notes: list[str]  # each thing that was assumed, changed or left out
    parameters: tuple[str, ...] = ()
    static: tuple[str, ...] = ()


def _names(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(name.strip() for name in text.split(","))
