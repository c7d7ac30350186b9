"""What each GRIB message says of itself. Headers are read once, and values when they are needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import eccodes
import numpy as np

from data_tools.importers.file import reading
from data_tools.importers.formats.grib.grids import Grid, grid_of, order_onto
from data_tools.importers.formats.grib.handles import get, handle_at, handles_in

INSTANT = "instant"
PRESSURE = "isobaricInhPa"
_EPOCH = datetime(1970, 1, 1)
_SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 10800, 11: 21600, 12: 43200, 13: 1, 14: 900, 15: 1800}  # by code table 4.4
_MONTHS = {3: 1, 4: 12, 5: 120, 6: 360, 7: 1200}
_HIDDEN = float(np.finfo(np.float32).max)  # in place of ecCodes' 9999, which may be a true value
_NEGATIVELY_PERTURBED = 2
_NO_SURFACE = 255
_SIGN = 2**31
_DERIVED = {0: "mean", 1: "weighted_mean", 2: "std", 4: "spread", 8: "min", 9: "max"}  # by code table 4.7
_DATA_TYPES = {"em": "mean", "es": "spread"}
_EVENTS = {0: "below_{0:g}", 1: "above_{1:g}", 2: "{0:g}_to_{1:g}", 3: "above_{0:g}", 4: "below_{1:g}"}  # table 4.9
# Further keys that tell fields of one parameter apart, and the word for each in a name.
_DETAILS = {
    "percentileValue": "percentile",
    "quantileValue": "quantile",
    "clusterNumber": "cluster",
    "directionNumber": "direction",
    "frequencyNumber": "frequency",
    "constituentType": "constituent",
    "aerosolType": "aerosol",
    "scaledValueOfFirstSize": "size",
    "scaledValueOfFirstWavelength": "wavelength",
    "scaledValueOfCentralWaveNumber": "wavenumber",
    "partitionNumber": "partition",
    "tileIndex": "tile",
}
_CODE_OF_EDITION_2 = ("discipline", "parameterCategory", "parameterNumber")
_POSITIONS = {"0_191_1": "latitude", "0_191_2": "longitude"}
_ORIGINS = (
    *("dataType", "centre", "subCentre", "generatingProcessIdentifier", "typeOfGeneratingProcess"),
    *("experimentVersionNumber", "marsStream", "systemNumber", "referenceDate", "dataDate", "dataTime", "stepRange"),
)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A quantity, as ecCodes' tables know it."""

    name: str
    number: int  # ecCodes' paramId; 0 if it does not know the parameter
    code: str  # that number, or else the parameter's place in the message's own tables
    attrs: Mapping[str, Any]
    position: str = ""  # "latitude" or "longitude", if it says where the points of an unstructured grid lie


class Message(NamedTuple):
    """One field of a GRIB file. Times are in seconds."""

    path: Path
    offset: int
    part: int  # among the fields of the message at that offset
    edition: int
    parameter: Parameter
    level_type: str
    level: tuple[float, float]  # the top and the bottom of a layer
    step_type: str
    details: tuple[str, ...]  # such as "spread" or "percentile90"
    member: int | None
    start: int  # of the forecast, since 1970
    lead: int  # from the start to the end of the period
    period: int
    grid: Grid

    @property
    def time(self) -> int:
        """When it is valid: at the end of its period."""
        return self.start + self.lead

    @property
    def place(self) -> str:
        """Where it lies, in words for a message."""
        return f"byte {self.offset} of {self.path}"

    def values(self, grid: Grid) -> np.ndarray:
        """The values in float32, with NaN for the missing ones, on a grid that has the same points as its own."""
        with reading(self.path), handle_at(self.path, self.offset, self.part) as handle:
            eccodes.codes_set(handle, "missingValue", _HIDDEN)
            values = eccodes.codes_get_values(handle).astype(np.float32)
        values[values == _HIDDEN] = np.nan
        return self.grid.arranged(values)[order_onto(self.grid, grid)]

    def equals(self, other: "Message") -> bool:
        """Whether another message has the same values at the same points, to within the error of their packing."""
        if order_onto(other.grid, self.grid) is None:
            return False
        ours, theirs = (one.values(self.grid) for one in (self, other))
        if np.array_equal(ours, theirs, equal_nan=True):
            return True
        errors = [one.keys(["packingError"], 0.0)["packingError"] for one in (self, other)]
        return errors[0] != errors[1] and np.allclose(ours, theirs, 0, sum(errors), equal_nan=True)

    def keys(self, names: Sequence[str] = _ORIGINS, default: Any = "") -> dict[str, Any]:
        """The values of some keys; by default of those that say where the message comes from."""
        with reading(self.path), handle_at(self.path, self.offset, self.part) as handle:
            return {name: get(handle, name, default) for name in names}


def date_of(time: int) -> str:
    """A time, in words for a message."""
    return (_EPOCH + timedelta(seconds=time)).isoformat(" ").removesuffix(":00")


def duration_of(seconds: int) -> str:
    """A duration, such as 6h or 15min."""
    return next(f"{seconds // size}{unit}" for unit, size in (("h", 3600), ("min", 60), ("s", 1)) if not seconds % size)


class Headers:
    """Reads the headers of messages. What many of them share is looked up once, since ecCodes is slow at that."""

    def __init__(self) -> None:
        self._grids: dict[str, Grid] = {}
        self._parameters: dict[str, Parameter] = {}
        self._details: dict[tuple[int, ...], list[str]] = {}

    def messages_in(self, path: Path, notes: list[str]) -> list[Message]:
        """All the fields of a file."""
        messages: list[Message] = []
        with reading(path):
            for handle in handles_in(path):
                offset = eccodes.codes_get_message_offset(handle)
                part = messages[-1].part + 1 if messages and messages[-1].offset == offset else 0
                messages.append(self._message(handle, path, offset, part))
            notes += _damage_in(path)
        return messages

    def _message(self, handle: Any, path: Path, offset: int, part: int) -> Message:
        edition = get(handle, "edition", 0)
        details = tuple(self._details_of(handle, edition))
        start = _start(handle)
        begin, end = _period(handle, edition, start)
        level_type = get(handle, "typeOfLevel", "unknown")
        if level_type == "unknown":
            level_type = f"level{get(handle, 'levelType', 0)}"
        return Message(
            path,
            offset,
            part,
            edition,
            self._parameter(handle, edition),
            level_type,
            _level(handle, edition, level_type),
            get(handle, "stepType", INSTANT),
            details,
            None if set(details) & set(_DERIVED.values()) else _member(handle),
            int((start - _EPOCH).total_seconds()),
            int((end - start).total_seconds()),
            int((end - begin).total_seconds()),
            self._grid(handle),
        )

    def _grid(self, handle: Any) -> Grid:
        digest = get(handle, "md5GridSection", "")
        if digest not in self._grids:
            self._grids[digest] = grid_of(handle)
        return self._grids[digest]

    def _parameter(self, handle: Any, edition: int) -> Parameter:
        number = get(handle, "paramId", 0)
        keys = ("table2Version", "indicatorOfParameter") if edition == 1 else _CODE_OF_EDITION_2
        own_code = "_".join(str(get(handle, key, 0)) for key in keys)
        code = str(number or own_code)
        if code not in self._parameters:
            told = {key: get(handle, key, "unknown") for key in ("cfVarName", "shortName", "name", "units", "cfName")}
            name = told["shortName" if told["cfVarName"] == "unknown" else "cfVarName"]
            attrs = {f"GRIB_{key}": value for key, value in {"paramId": number, **told}.items()}
            attrs |= {"long_name": told["name"], "units": told["units"], "standard_name": told["cfName"]}
            self._parameters[code] = Parameter(name, number, code, attrs, _POSITIONS.get(own_code, ""))
        return self._parameters[code]

    def _details_of(self, handle: Any, edition: int) -> Iterator[str]:
        """The words for what a message is of its parameter, such as the spread of an ensemble."""
        layout = (
            edition,
            *(get(handle, key, 0) for key in ("productDefinitionTemplateNumber", "localDefinitionNumber")),
        )
        if layout not in self._details:
            keys = ("derivedForecast", "probabilityType", *_DETAILS)
            self._details[layout] = [key for key in keys if eccodes.codes_is_defined(handle, key)]
        if "derivedForecast" not in self._details[layout] and (word := _DATA_TYPES.get(get(handle, "dataType", ""))):
            yield word
        for key in self._details[layout]:
            value = eccodes.codes_get_long_array(handle, key)[0]
            if key == "derivedForecast":
                yield _DERIVED.get(value, f"derived{value}")
            elif key == "probabilityType":
                limits = [_scaled(handle, f"{end}Limit") for end in ("Lower", "Upper")]
                yield "probability_" + _EVENTS.get(value, f"{value}_{_EVENTS[2]}").format(*limits)
            else:
                yield f"{_DETAILS[key]}{value}"


def _damage_in(path: Path) -> Iterator[str]:
    """A note on each end of a message that has lost its beginning, which ecCodes passes over as it does any junk."""
    spans = [*eccodes.codes_extract_offsets_sizes(str(path), eccodes.CODES_PRODUCT_GRIB), (path.stat().st_size, 0)]
    with path.open("rb") as file:
        for offset, size in spans:
            begin = file.tell()
            junk = file.read(offset - begin)
            if junk.rstrip(b"\0\r\n\x03").endswith(b"7777"):
                yield f"{path.name}: bytes {begin} to {offset} are the rest of a damaged message, and are left out."
            file.seek(offset + size)


def _start(handle: Any) -> datetime:
    date, time = get(handle, "dataDate", 0), get(handle, "dataTime", 0)
    return datetime(date // 10000, date // 100 % 100, date % 100, time // 100, time % 100, get(handle, "second", 0))


def _scaled(handle: Any, name: str) -> float:
    """A number that GRIB 2 stores as an integer and a power of ten; 0 if it is marked as missing."""
    value, factor = (get(handle, f"{key}Of{name}", 0) for key in ("scaledValue", "scaleFactor"))
    return 0.0 if eccodes.CODES_MISSING_LONG in (value, factor) else float(f"{value}e{-factor}")


def _level(handle: Any, edition: int, level_type: str) -> tuple[float, float]:
    """The two surfaces of a layer, or a plain level twice."""
    top = get(handle, "level", 0.0)
    if edition == 1:
        return top, get(handle, "bottomLevel", top)
    if level_type == PRESSURE:  # which ecCodes cuts to whole hectopascals
        top = _scaled(handle, "FirstFixedSurface") / 100
    elif level_type == "potentialVorticity" and top > _SIGN:  # whose sign ecCodes takes for a digit
        top = _SIGN - top
    is_layer = get(handle, "typeOfSecondFixedSurface", _NO_SURFACE) != _NO_SURFACE
    return top, _scaled(handle, "SecondFixedSurface") if is_layer else top


def _member(handle: Any) -> int | None:
    if (number := get(handle, "number", -1)) < 0:
        return None
    return -number if get(handle, "typeOfEnsembleForecast", 0) == _NEGATIVELY_PERTURBED else number


def _period(handle: Any, edition: int, start: datetime) -> tuple[datetime, datetime]:
    """When a message's period begins and ends. ecCodes would take each month for 30 days."""
    lead_unit = get(handle, "indicatorOfUnitOfTimeRange", 1)
    period_unit = lead_unit if edition == 1 else get(handle, "indicatorOfUnitForTimeRange", lead_unit)
    if not {lead_unit, period_unit} & _MONTHS.keys():
        unit = get(handle, "stepUnits", 1)
        return _after(start, get(handle, "startStep", 0), unit), _after(start, get(handle, "endStep", 0), unit)
    if edition == 1:
        first, last = get(handle, "P1", 0), get(handle, "P2", 0)
        return _after(start, first, lead_unit), _after(start, max(first, last), lead_unit)
    begin = _after(start, get(handle, "forecastTime", 0), lead_unit)
    return begin, _after(begin, get(handle, "lengthOfTimeRange", 0), period_unit)


def _after(time: datetime, count: int, unit: int) -> datetime:
    if unit not in _MONTHS:
        return time + timedelta(seconds=count * _SECONDS[unit])
    years, month = divmod(time.month - 1 + count * _MONTHS[unit], 12)
    return time.replace(time.year + years, month + 1, 1) + timedelta(days=time.day - 1)
