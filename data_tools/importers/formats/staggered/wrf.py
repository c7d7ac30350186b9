"""WRF's times, which it writes as text."""

import re
from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored

_TIMES = "Times"
_DATE = re.compile(r"(?!0000)\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d")  # the static files of WPS have only zeros


def with_wrf_times(archive: Archive) -> Archive:
    """The archive with an XTIME that is made from `Times`. The file's own is in float32, and may not say its start."""
    texts = archive.labels.get(_TIMES, [])
    if archive.label_axes.get(_TIMES) != "Time" or not all(map(_DATE.fullmatch, texts)):
        return archive
    start = str(archive.root.get("SIMULATION_START_DATE", ""))
    start = start if _DATE.fullmatch(start) else texts[0]
    dates = np.array([text.replace("_", "T") for text in (start, *texts)], "datetime64[s]")
    minutes = (dates[1:] - dates[0]) / np.timedelta64(1, "m")
    attrs = {"units": f"minutes since {start.replace('_', ' ')}", "calendar": "proleptic_gregorian"}
    clock = replace(Stored.of(minutes), attrs=attrs, dimensions=("Time",))
    labels = {name: some for name, some in archive.labels.items() if name != _TIMES}
    others = [name for name in archive.not_numbers if name != _TIMES]
    return replace(archive, arrays=archive.arrays | {"XTIME": clock}, labels=labels, not_numbers=others)
