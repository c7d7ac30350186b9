"""TIFF stacks, through tifffile: plain, ImageJ's, OME's and GeoTIFF."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from data_tools.errors import OpmixError
from data_tools.importers.containers.archive import Key, Stored, unpack
from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.plain_arrays import given_axes
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD, NOT_SPACE, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Field, Recording, fields_of
from data_tools.units import Conversion

NAME = "TIFF"
_MEANINGS = {"T": TIME, "C": FIELD, "S": FIELD, "X": "x", "Y": "y", "Z": "z"}
_BANDS, _NO_DATA = 42112, 42113  # GDAL's tags
_GEOGRAPHIC = 2  # GeoTIFF's type of model for latitudes and longitudes
_PIXEL_IS_POINT = 2
_ASSOCIATED, _UNASSOCIATED = 1, 2  # the kinds of alpha


def recognises(file: File) -> bool:
    """Whether the file starts as TIFF or BigTIFF does."""
    return file.head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each series of images. A stack that does not say what it runs along is taken to run in time."""
    require_extra(file.path, "tifffile", "tiff")
    import tifffile

    with tifffile.TiffFile(file.path) as tiff:
        _require_whole(file.path, tiff)
        images = {number: series for number, series in enumerate(tiff.series) if not series.keyframe.is_mask}
        largest = max((series.keyframe.shape for series in images.values()), key=math.prod)
        taken = [number for number, series in images.items() if series.keyframe.shape == largest]
        # A writer that adds frames one by one makes a series of each.
        is_frames = len(taken) > 1 and {images[number].shape for number in taken} == {largest}
        recordings = [_recording(file.path, tiff, number, options) for number in taken]
        smaller = [level.shape for number, one in images.items() for level in one.levels[number in taken :]]
    if smaller:
        recordings[0].notes.append(f"Smaller images, such as previews, are left out: {len(smaller)} like {smaller[0]}.")
    for recording in recordings:
        recording.is_frame = recording.frames == 1
        recording.run = str(file.path) if is_frames else None
    return recordings


def _require_whole(path: Path, tiff: Any) -> None:
    """Refuse a file that lacks pages, which tifffile passes over or fills with zeros, or that it cannot unpack."""
    import tifffile

    count = len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    goes_on = tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
    promised = (
        (tiff.imagej_metadata or {}).get("images", 0) * tiff.pages.first.imagewidth * tiff.pages.first.imagelength
    )
    lacks_pages = tiff.is_ome and any(page is None for series in tiff.series for page in series)
    if goes_on or lacks_pages or tiff.series[0].size < promised:
        raise OpmixError(f"{path} is cut short, or lacks a file beside it: it promises more than its {count} page(s).")
    for page in (series.keyframe for series in tiff.series):
        if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise OpmixError(
                f"{path} is compressed in a way that needs a further package. Run: pip install imagecodecs"
            )


def _recording(path: Path, tiff: Any, number: int, options: ImportOptions) -> Recording:
    series = tiff.series[number]
    stored = _masked(path, tiff, number)
    recording = Recording(path, [])
    axes = [_MEANINGS.get(letter, "") for letter in series.axes]
    if options.axes:
        axes = given_axes(path, "the stack", stored, options)
    elif TIME not in axes and (stack := [at for at, axis in enumerate(axes) if axis in ("", "z")]):
        # Of two axes with no meaning, the first counts trajectories.
        axes[stack[1] if axes.count("") > 1 else stack[0]] = TIME
        recording.notes.append("The stack is taken to run in time (--axes).")
    axes = [axis or SAMPLE for axis in axes]
    geotiff = tiff.geotiff_metadata or {}
    if geotiff.get("GTModelTypeGeoKey") == _GEOGRAPHIC and not options.axes:
        axes = [{"x": "longitude", "y": "latitude"}.get(axis, axis) for axis in axes]
    fields = fields_of(Labelled(path, "the stack", stored, axes), name="u")
    recording.fields = [_calibrated(field, band, tiff) for band, field in enumerate(fields)]
    if _has_alpha(tiff):
        recording.fields[-1] = replace(recording.fields[-1], role="spare")
    if geotiff:
        _place_on_map(recording, geotiff, axes[series.axes.index("X")], axes[series.axes.index("Y")])
    spacings = _spacings(tiff, number)
    if TIME in spacings:
        recording.dt, recording.time_units = spacings[TIME]
    for axis in (axis for axis in axes if axis in spacings and axis not in NOT_SPACE and not options.axes):
        spacing, recording.axis_units[axis] = spacings[axis]
        recording.coordinates[axis] = (np.arange(recording.space[axis]) + 0.5) * spacing
    return recording


def _spacings(tiff: Any, number: int) -> dict[str, tuple[float, str]]:
    """The step and its unit along time, x, y and z, as far as ImageJ or OME gives them."""
    spacings = {}
    imagej = tiff.imagej_metadata or {}
    if imagej.get("finterval"):
        spacings[TIME] = float(imagej["finterval"]), str(imagej.get("tunit", "seconds"))
    if "unit" in imagej:
        steps = [*(1 / np.array(tiff.series[number].keyframe.resolution)), imagej.get("spacing", 1)]
        spacings |= {axis: (step, str(imagej["unit"])) for axis, step in zip("xyz", steps, strict=True)}
    if tiff.is_ome:
        for pixels in ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")[number : number + 1]:
            keys = {TIME: "TimeIncrement"} | {axis: f"PhysicalSize{axis.upper()}" for axis in "xyz"}
            for axis, key in keys.items():
                if step := float(pixels.get(key, 0)):
                    spacings[axis] = step, pixels.get(f"{key}Unit", "s" if axis == TIME else "µm")
    return spacings


def _calibrated(field: Field, band: int, tiff: Any) -> Field:
    """A field with the scale, the offset and the units that GDAL gives its band, or that ImageJ gives all."""
    imagej = tiff.imagej_metadata or {}
    items = ElementTree.fromstring(tiff.pages.first.tags.valueof(_BANDS, "<none/>")).findall(f"Item[@sample='{band}']")
    facts = {item.get("role"): item.text for item in items if item.text}
    if imagej.get("cf") == 0:  # a straight line
        facts = {"offset": imagej.get("c0", 0), "scale": imagej.get("c1", 1)}
    convert = Conversion(float(facts.get("scale", 1)), float(facts.get("offset", 0)))
    return replace(field, parts=(field.parts[0]._replace(convert=convert),), units=facts.get("unittype", ""))


def _place_on_map(recording: Recording, geotiff: dict[str, Any], across: str, down: str) -> None:
    """Give the axes along an image's rows and columns the coordinates of its pixels' centres."""
    if "ModelPixelScale" in geotiff and np.size(geotiff.get("ModelTiepoint", ())) == 6:
        column, row, _, x, y, _ = geotiff["ModelTiepoint"]
        width, height = geotiff["ModelPixelScale"][:2]
        lines = {across: (x - column * width, width), down: (y + row * height, -height)}
    elif (matrix := geotiff.get("ModelTransformation")) and not (matrix[0][1] or matrix[1][0]):
        lines = {across: (matrix[0][3], matrix[0][0]), down: (matrix[1][3], matrix[1][1])}
    else:
        recording.notes.append(
            "The image's rows and columns do not run along the map's axes, so its place is left out."
        )
        return
    centre = 0 if geotiff.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT else 0.5
    for axis in lines.keys() & recording.space.keys():
        start, step = lines[axis]
        recording.coordinates[axis] = start + (np.arange(recording.space[axis]) + centre) * step


def _has_alpha(tiff: Any) -> bool:
    """Whether the last band says which pixels of a map are there. tifffile calls any array's fourth band alpha."""
    return tiff.is_geotiff and tiff.pages.first.extrasamples[-1:] in [(_ASSOCIATED,), (_UNASSOCIATED,)]


def _masked(path: Path, tiff: Any, number: int) -> Stored:
    """A series, with NaN for GDAL's value of no data, and where a mask or a map's alpha hides a pixel."""
    series = tiff.series[number]
    array = _stored(path, number, series)
    if no_data := series.keyframe.tags.valueof(_NO_DATA):
        array = unpack(replace(array, attrs={"_FillValue": float(no_data.replace(",", "."))}))
    plane = (series.keyframe.imagelength, series.keyframe.imagewidth)
    masks = [other for other in tiff.series if other.keyframe.is_mask and other.shape == plane]
    if not (masks or _has_alpha(tiff)):
        return array
    dtype = np.result_type(array.dtype, np.float32)
    sizes = [size if letter in "YX" else 1 for letter, size in zip(series.axes, series.shape, strict=True)]
    mask = np.broadcast_to(masks[0].asarray().reshape(sizes), series.shape) if masks else None

    def read(key: Key) -> np.ndarray:
        of_alpha = tuple(
            slice(-1, None) if letter == "S" else span for letter, span in zip(series.axes, key, strict=True)
        )
        is_shown = (array.read(of_alpha) if mask is None else mask[key]) != 0
        return np.where(is_shown, array.read(key), dtype.type(np.nan))

    return Stored(array.shape, dtype, read, marks_missing=True)


def _stored(path: Path, number: int, series: Any) -> Stored:
    """A series as an array, of which only the pages that are asked for are read."""
    import tifffile

    shape = tuple(series.shape)
    if series.dataoffset is not None:  # ImageJ lists only the first page of a large stack
        return Stored.mapped(lambda: tifffile.memmap(path, series=number, mode="r"))
    inner = next(at for at in range(len(shape) + 1) if math.prod(shape[:at]) >= len(series))
    pages = np.arange(len(series)).reshape(shape[:inner])

    def read(key: Key) -> np.ndarray:
        chosen = pages[key[:inner]]
        values = tifffile.imread(path, key=np.ravel(chosen).tolist(), series=number)
        return values.reshape(*chosen.shape, *shape[inner:])[(..., *key[inner:])]

    return Stored(shape, series.dtype, read)
