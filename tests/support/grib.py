"""Write GRIB with ecCodes. Each value is a known function of where its point lies."""

import functools

import eccodes
import numpy as np

LATITUDES, LONGITUDES = np.arange(40.0, 43), np.arange(-2.0, 2)
LAMBERT = {"gridType": "lambert", "LaDInDegrees": 50, "LoVInDegrees": 0, "Latin1InDegrees": 50, "Latin2InDegrees": 50}
SCANNING = ("iScansNegatively", "jScansPositively", "jPointsAreConsecutive", "alternativeRowScanning")


def pattern(latitudes=LATITUDES, longitudes=LONGITUDES):
    """Rows from south to north, each from west to east."""
    return (latitudes[:, None] - 40) / 4 + (longitudes % 360) / 1024


def scanned(values, scanning):
    """The values in the order in which a message with these flags lists them, by code table 3.4."""
    westwards, northwards, by_columns, alternates = scanning
    rows = list(range(values.shape[0]))[:: 1 if northwards else -1]
    columns = list(range(values.shape[1]))[:: -1 if westwards else 1]
    lines = [[values[j, i] for j in rows] for i in columns] if by_columns else [list(values[j, columns]) for j in rows]
    return np.concatenate([line[::-1] if alternates and at % 2 else line for at, line in enumerate(lines)])


def rectangle(scanning=(0, 0, 0, 0), latitudes=LATITUDES, longitudes=LONGITUDES):
    """The keys of a regular grid."""
    rows, columns = latitudes[:: 1 if scanning[1] else -1], longitudes[:: -1 if scanning[0] else 1] % 360
    keys = {"Ni": len(columns), "Nj": len(rows)} | {key: 1 for key, on in zip(SCANNING, scanning, strict=True) if on}
    keys |= {"iDirectionIncrementInDegrees": longitudes[1] - longitudes[0]}
    keys |= {"jDirectionIncrementInDegrees": latitudes[1] - latitudes[0]}
    for end, at in (("First", 0), ("Last", -1)):
        keys |= {f"latitudeOf{end}GridPointInDegrees": rows[at], f"longitudeOf{end}GridPointInDegrees": columns[at]}
    return keys


@functools.cache
def _blank(sample, keys):
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in keys:
        eccodes.codes_set(handle, key, value)
    return handle


def encoded(sample, grid, values, **keys):
    """The bytes of a message. NaN is left out with a bitmap."""
    handle = eccodes.codes_clone(_blank(sample, (*grid.items(), ("dataDate", 20200101), ("dataTime", 0))))
    for key, value in (keys | {"bitsPerValue": keys.get("bitsPerValue", 24)}).items():
        eccodes.codes_set(handle, key, value)
    if np.isnan(values).any():
        eccodes.codes_set(handle, "bitmapPresent", 1)
    eccodes.codes_set(handle, "missingValue", 1e30)
    eccodes.codes_set_values(handle, np.nan_to_num(values, nan=1e30))
    content = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return content


def message(mean, edition=2, scanning=(0, 0, 0, 0), axes=(LATITUDES, LONGITUDES), **keys):
    """A message of the pattern plus `mean`: of 2t, unless the keys say otherwise."""
    keys = keys if {"shortName", "paramId", "parameterNumber"} & keys.keys() else {"shortName": "2t"} | keys
    values = scanned(mean + pattern(*axes), scanning)
    return encoded(f"regular_ll_sfc_grib{edition}", rectangle(scanning, *axes), values, **keys)


def keys_of(content, *names):
    """What ecCodes reads in a message, as arrays."""
    handle = eccodes.codes_new_from_message(content)
    found = [eccodes.codes_get_array(handle, name) for name in names]
    eccodes.codes_release(handle)
    return found


def written(path, messages):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(messages))
    return path
