"""The arrays of an ODIM_H5 file, each with the attributes that it inherits, and the values that its bytes stand for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.file import natural_order

_DATA = re.compile(r"dataset\d+(/data\d+)?(?P<quality>/quality\d+)?/data")
_OF_VALUES = ("quantity", "gain", "offset", "nodata", "undetect")  # which a quality field does not inherit
_UNITS = {
    r"DBZ[HV]?|DBT[HV]|T[HV]": "dBZ",
    r"U?[VW]RAD(D?[HV])?|UWND|VWND|ff|w": "m s-1",
    r"U?ZDR|U?LDR|SNR[HV]?": "dB",
    r"U?PHIDP|dd": "degrees",
    r"U?KDP": "degrees km-1",
    r"U?RATE": "mm h-1",
    r"ACRR": "mm",
    r"VIL": "kg m-2",
}
_AMOUNTS = ("mm h-1", "mm", "kg m-2")  # of which there is none where there is no echo
_WEAKEST_ECHO = -32.0  # dBZ: the usual end of the scale, for files whose own mark lies off it


@dataclass(frozen=True, eq=False)
class Layer:
    """One quantity of a sweep or of a product."""

    path: str
    stored: Stored
    quantity: str
    is_quality: bool
    version: tuple[int, ...]  # of ODIM_H5
    what: Mapping[str, Any]
    where: Mapping[str, Any]
    how: Mapping[str, Any]

    @property
    def is_polar(self) -> bool:
        """Whether it lies on rays and bins."""
        return "rscale" in self.where and "xscale" not in self.where

    @property
    def product(self) -> str:
        """The kind of product, such as SCAN or CAPPI."""
        return str(self.what.get("product", ""))

    @property
    def level(self) -> str:
        """A sweep's fixed angle, or a product's height, if it has one."""
        angles = [self.where[key] for key in ("az_angle", "azangle", "elangle") if key in self.where]
        level = angles[0] if angles and self.is_polar else self.what.get("prodpar", "")
        return level.replace(",", "_") if isinstance(level, str) else "_".join(f"{n:.6g}" for n in np.ravel(level))

    @property
    def end(self) -> str:
        """When it ends, in digits; empty if the file does not say."""
        return f"{self.what.get('enddate', '')}{self.what.get('endtime', '')}"

    @property
    def units(self) -> str:
        """The units of its quantity, if they are known."""
        return next((units for names, units in _UNITS.items() if re.fullmatch(names, self.quantity)), "")

    def _scaled(self, counts: Any) -> Any:
        return counts * float(self.what.get("gain", 1)) + float(self.what.get("offset", 0))

    @property
    def _without_echo(self) -> float:
        """The value where the radar looked and detected nothing. A velocity, for one, is then unknown."""
        if self.units != "dBZ":
            return 0.0 if self.units in _AMOUNTS else np.nan
        weakest = self._scaled(float(self.what["undetect"]))
        return weakest if -100 <= weakest <= 0 else _WEAKEST_ECHO

    def values(self) -> np.ndarray:
        """All its values, with NaN where there are no data."""
        counts = self.stored.whole()
        values = self._scaled(counts.astype(np.float64))
        if "undetect" in self.what:
            values[_are(counts, self.what["undetect"])] = self._without_echo
        if "nodata" in self.what:
            values[_are(counts, self.what["nodata"])] = np.nan
        return values.astype(np.float32)

    def notes(self) -> list[str]:
        """What becomes of its marks."""
        if "undetect" not in self.what:
            return []
        is_masked = np.isnan(self._without_echo) or self.what["undetect"] == self.what.get("nodata")
        fate = "masked too" if is_masked else f"{self._without_echo:g} {self.units}"
        return [f"{self.quantity} is scaled by its gain and offset. Its nodata is masked, and its undetect is {fate}."]


def _are(counts: np.ndarray, mark: float) -> np.ndarray:
    """Where the counts equal a mark, which is given in double precision whatever their type."""
    return np.asarray(counts == (counts.dtype.type(mark) if counts.dtype.kind == "f" else float(mark)))


def time_of(digits: str) -> float:
    """The seconds since 1970 of a date and a time, as in 20230420065041."""
    return datetime.strptime(digits, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()


def layers_in(archive: Archive) -> list[Layer]:
    """The data and the quality fields of all the datasets, by their angle and then in the file's order."""
    stated = archive.root.get("Conventions") or archive.attrs["what"].get("version", "")
    version = tuple(map(int, re.findall(r"\d+", str(stated))[-2:]))
    layers = []
    for path in sorted(archive.arrays, key=natural_order):
        if found := _DATA.fullmatch(path):
            group = path.removesuffix("/data")
            what, where, how = (_inherited(archive, group, kind) for kind in ("what", "where", "how"))
            quantity = str(what.get("quantity", group.rpartition("/")[2]))
            if found["quality"]:
                own, task = _own(archive, f"{group}/what"), _own(archive, f"{group}/how").get("task")
                name = own.get("quantity") or own.get("NAME") or task or found["quality"][1:]
                quantity = f"{quantity}_{name}" if found[1] and "quantity" not in own else str(name)
                what = {key: value for key, value in what.items() if key not in _OF_VALUES} | own
            is_quality = bool(found["quality"]) or quantity == "QIND"
            layers.append(Layer(path, archive.arrays[path], quantity, is_quality, version, what, where, how))
    return sorted(layers, key=lambda layer: float(layer.where.get("elangle", 0)))


def _inherited(archive: Archive, group: str, kind: str) -> dict[str, Any]:
    """The attributes of one kind that hold in a group. The nearest wins."""
    names = group.split("/")
    paths = ["/".join([*names[:depth], kind]) for depth in range(len(names) + 1)]
    return {key: value for path in paths for key, value in _own(archive, path).items()}


def _own(archive: Archive, path: str) -> dict[str, Any]:
    """A group's attributes. Some writers put each value in an array of one."""
    attrs = archive.attrs.get(path, {})
    return {key: np.ravel(value).tolist()[0] if np.size(value) == 1 else value for key, value in attrs.items()}
