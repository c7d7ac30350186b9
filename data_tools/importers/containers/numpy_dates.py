"""NumPy's dates and durations, which Zarr and NumPy's own files store as such, as numbers with CF's units."""

from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Stored


def is_datetime(dtype: object) -> bool:
    """Whether this is a datetime64 or a timedelta64."""
    return isinstance(dtype, np.dtype) and dtype.kind in "Mm"


def counted(dates: np.ndarray) -> Stored:
    """The dates or durations as xarray would write them: a count in the longest unit that fits. NaT becomes NaN."""
    import xarray

    coder = xarray.coders.CFDatetimeCoder() if dates.dtype.kind == "M" else xarray.coders.CFTimedeltaCoder()
    is_known = ~np.isnat(dates)
    encoded = coder.encode(xarray.Variable("entry", dates[is_known]))
    counts = np.full(dates.shape, np.nan)
    counts[is_known] = encoded.values
    attrs = {name: value for name, value in encoded.attrs.items() if name in ("units", "calendar")}
    return replace(Stored.of(counts), attrs=attrs, holds_integers=True)
