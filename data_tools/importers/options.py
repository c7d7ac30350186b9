"""What a user may tell an importer. None leaves a choice to the importer, which notes what it chose."""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from data_tools.errors import OpmixError, require_choice
from data_tools.geometry.sides import boundary_text

SAMPLE, TIME, FIELD, POINT = "sample", "time", "field", "point"  # what an axis may mean, besides x, latitude and so on
UNUSED = "-"  # an axis of length one
NOT_SPACE = (SAMPLE, TIME, FIELD, UNUSED)
_ALIASES = {
    SAMPLE: "n b sample samples batch trajectory trajectories traj run simulation member ensemble realization number",
    TIME: "t time times frame frames step steps timestep",
    FIELD: "c f field fields channel channels component components variable variables var",
    POINT: "p point points node nodes",
    "latitude": "lat latitude",
    "longitude": "lon longitude",
}
MEANINGS = {alias: meaning for meaning, aliases in _ALIASES.items() for alias in aliases.split()}
_REPEATABLE = ("param", "ood", "symmetry")
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


@dataclass(frozen=True)
class OodRule:
    """A condition on a parameter, such as nu>0.05, under which a trajectory is out of distribution."""

    text: str
    parameter: str
    holds: Callable[[float], bool] = field(repr=False)


@dataclass(frozen=True)
class ImportOptions:
    """The options of `opmix import`, parsed. Each attribute has the name of its option."""

    axes: tuple[str, ...] | None = None
    fields: Mapping[str, str] | None = None  # from each new name to the name in the file
    inputs: Mapping[str, str] | None = None
    solid: str | None = None  # the name of a mask, or "nan" or "none"
    fluid: str | None = None
    quantities: Mapping[str, str] | None = None
    param: Mapping[str, tuple[float, ...] | str | None] = field(default_factory=dict)  # values, an old name, or none
    join: str | None = None
    dt: float | None = None
    frames: slice = field(default_factory=lambda: slice(None))
    drop_repeats: bool = False
    uneven: bool = False
    allow_missing: bool = False
    fill_value: float | None = None
    geometry: str | None = None
    periodic: tuple[str, ...] | None = None
    boundary: str | None = None  # such as "wall", or "x=inflow:outflow,y=wall"
    length: tuple[float, ...] | None = None
    stride: int = 1
    region: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    staggered: str | None = None
    decimal: str | None = None
    split: Mapping[str, float] | None = None
    ood: tuple[OodRule, ...] = ()
    given_frames: int | None = None
    symmetry: Sequence[str] = ()

    def __post_init__(self) -> None:
        for split in self.split or ():
            require_choice("--split", split, ("train", "val", "id"))
        if self.staggered is not None:
            require_choice("--staggered", self.staggered, ("centre", "keep"))
        if self.solid and self.fluid:
            raise OpmixError("--solid and --fluid both name the mask. Give one of them.")
        for axis in self.periodic or ():
            if (named := self.boundary_of(axis, is_named=True)) not in (None, "periodic"):
                raise OpmixError(f"--periodic names {axis}, which --boundary says is {named}. Leave one out.")
        shares = (self.split or {}).values()
        if shares and not (min(shares) > 0 and math.isclose(sum(shares), 1, abs_tol=0.011)):
            raise OpmixError(f"--split gives the shares {dict(self.split or {})}, which must be positive and sum to 1.")
        numbers = {"dt": self.dt, "stride": self.stride, "given-frames": self.given_frames}
        for name, value in [*numbers.items(), *(("length", length) for length in self.length or ())]:
            if value is not None and not 0 < value < math.inf:
                raise OpmixError(f"--{name} {value} must be positive.")
        if self.axes and (twice := [a for a in self.axes if a not in (FIELD, SAMPLE) and self.axes.count(a) > 1]):
            raise OpmixError(f"--axes names {twice[0]} twice. Give each axis its own name.")

    @classmethod
    def parsed(cls, given: Mapping[str, Any]) -> "ImportOptions":
        """Parse the options from the text of the command line. One that may be repeated is a list, or one text."""
        values = {}
        for option in dataclasses.fields(cls):
            if (text := given.get(option.name)) is not None:
                parse, form = _PARSERS.get(option.name, (lambda value: value, ""))
                text = [text] if option.name in _REPEATABLE and isinstance(text, str) else text
                try:
                    values[option.name] = parse(text)
                except OpmixError:
                    raise
                except (ValueError, TypeError, AttributeError):
                    shown = " ".join(text) if isinstance(text, list) else text
                    raise OpmixError(f"--{option.name} {shown} is not of the form {form}.") from None
        return cls(**values)

    def names(self, array: str) -> bool:
        """Whether --fields, --inputs, --solid or --fluid asks for this array, or for one of its channels."""
        return is_among(array, self.fields) or is_among(array, self.inputs) or array in (self.solid, self.fluid)

    @property
    def boundaries(self) -> dict[str, str]:
        """What --boundary says of each axis by its name, and under "" of any other that is not periodic."""
        items = (item.rpartition("=") for item in self.boundary.split(",")) if self.boundary else ()
        return {name: boundary for name, _, boundary in items}

    def boundary_of(self, axis: str, is_named: bool = False) -> str | None:
        """What --boundary says of an axis. If it `is_named`, only what is said under its name counts."""
        own = (kind for name, kind in self.boundaries.items() if MEANINGS.get(name, name) == MEANINGS.get(axis, axis))
        return next(own, None if is_named else self.boundaries.get(""))


def is_among(array: str, names: Mapping[str, str] | None) -> bool:
    """Whether the file's names in a --fields or --inputs mapping include this array, or one of its channels."""
    return any(array in (name, name.rpartition("_")[0]) for name in (names or {}).values())


def _comma_separated(text: str) -> list[str]:
    items = [] if text == "none" else [item.strip() for item in text.split(",")]
    if not all(items):
        raise ValueError(text)
    return items


def _axes(text: str) -> tuple[str, ...]:
    is_letters = re.fullmatch(r"[nbtcfxyzhwdp]{2,}", text, re.IGNORECASE)
    names = text.lower() if is_letters else _comma_separated(text.lower().replace(" ", ",").replace(",,", ","))
    return tuple(MEANINGS.get(name, name) for name in names)


def _renamings(text: str) -> dict[str, str]:
    renamings = {item.partition("=")[0].strip(): item.rpartition("=")[2].strip() for item in _comma_separated(text)}
    if len(renamings) < len(_comma_separated(text)) or not all(renamings):
        raise ValueError(text)
    return renamings


def _parameters(texts: list[str]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for name, value in (pair.split("=") for text in texts for pair in re.split(r",\s*(?=[^,=]+=)", text)):
        try:
            parameters[name.strip()] = tuple(map(float, _comma_separated(value))) or None
        except ValueError:
            parameters[name.strip()] = value.strip()
    return parameters


def _rule(text: str) -> OodRule:
    name, comparison, value = (part.strip() for part in re.split(r"(<=|>=|<|>|=)", text))
    if comparison != "=":
        bound = float(value)
        return OodRule(text, name, lambda found: _COMPARISONS[comparison](found, bound))
    low, high = _interval(value if ":" in value else f"{value}:{value}")
    return OodRule(text, name, lambda found: low <= found <= high)


def _interval(text: str) -> tuple[float, float]:
    low, high = text.split(":")
    return float(low or "-inf"), float(high or "inf")


def _frames(text: str) -> slice:
    span = slice(*(int(part) if part.strip() else None for part in text.split(":")))
    if ":" not in text or (span.step is not None and span.step < 1):
        raise ValueError(text)
    return span


def _region(text: str) -> dict[str, tuple[float, float]]:
    return {name.strip(): _interval(span) for name, span in (item.split("=") for item in _comma_separated(text))}


def _boundaries(given: str | Mapping[str, Any]) -> str:
    items = [item.rpartition("=")[::2] for item in given.split(",")] if isinstance(given, str) else given.items()
    kinds = {name.strip(): boundary_text(kind, f"--boundary {name}".strip()) for name, kind in items}
    if len(kinds) < len(items):
        raise ValueError(given)
    return ",".join(f"{name}={kind}".removeprefix("=") for name, kind in kinds.items())


def _shares(text: str) -> dict[str, float]:
    pairs = (item.split("=") if "=" in item else (item, "1") for item in text.split(","))
    return {name.strip(): share for name, text in pairs if (share := float(text))}


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "axes": (_axes, "sample,time,field,x,y"),
    "fields": (_renamings, "A,B or NEW=OLD, with each name once"),
    "inputs": (_renamings, "A,B or NEW=OLD, with each name once"),
    "quantities": (_renamings, "A,B or NEW=OLD, with each name once"),
    "param": (_parameters, "NAME=VALUE"),
    "fill_value": (float, "-9999"),
    "frames": (_frames, "START:STOP:STEP"),
    "periodic": (lambda text: tuple(_comma_separated(text)), "x,y or none"),
    "boundary": (_boundaries, "wall or x=inflow:outflow,y=wall, with each axis once"),
    "solid": (str.strip, "NAME, nan or none"),
    "fluid": (str.strip, "NAME"),
    "length": (lambda text: tuple(map(float, text.split(","))), "2 or 2,1"),
    "region": (_region, "lat=10:25,lon=150:165"),
    "split": (_shares, "train=0.8,val=0.1,id=0.1"),
    "ood": (lambda texts: tuple(map(_rule, texts)), "nu>0.05 or nu=0.05:0.1"),
}
