"""TIFF stacks, through tifffile: plain, ImageJ's and OME's."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from data_tools.importers.containers.archive import Key, Stored, unpack
from data_tools.importers.file import File, require_extra
from data_tools.importers.formats.plain_arrays import given_axes
from data_tools.importers.options import FIELD, NOT_SPACE, SAMPLE, TIME, ImportOptions
from data_tools.importers.recording import Labelled, Recording, fields_of

NAME = "TIFF"
_MEANINGS = {"T": TIME, "C": FIELD, "S": FIELD, "X": "x", "Y": "y", "Z": "z"}
_NO_DATA = 42113  # GDAL's tag


def recognises(file: File) -> bool:
    """Whether the file starts as TIFF or BigTIFF does."""
    return file.head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def read(file: File, options: ImportOptions) -> list[Recording]:
    """A recording for each series of images. A stack that does not say what it runs along is taken to run in time."""
    require_extra(file.path, "tifffile", "tiff")
    import tifffile

    with tifffile.TiffFile(file.path) as tiff:
        # A writer that adds frames one by one makes a series of each.
        is_frames = len(tiff.series) > 1 and {series.shape for series in tiff.series} == {tiff.pages.first.shape}
        recordings = [_recording(file.path, tiff, number, options) for number in range(len(tiff.series))]
    for recording in recordings:
        recording.is_frame = recording.frames == 1
        recording.run = str(file.path) if is_frames else None
    return recordings


def _recording(path: Path, tiff: Any, number: int, options: ImportOptions) -> Recording:
    series = tiff.series[number]
    stored = _stored(path, number, series)
    recording = Recording(path, [])
    axes = [_MEANINGS.get(letter, "") for letter in series.axes]
    if options.axes:
        axes = given_axes(path, "the stack", stored, options)
    elif TIME not in axes and (stack := [at for at, axis in enumerate(axes) if axis in ("", "z")]):
        # Of two axes with no meaning, the first counts trajectories.
        axes[stack[1] if axes.count("") > 1 else stack[0]] = TIME
        recording.notes.append("The stack is taken to run in time (--axes).")
    axes = [axis or SAMPLE for axis in axes]
    recording.fields = fields_of(Labelled(path, "the stack", stored, axes), name="u")
    imagej = tiff.imagej_metadata or {}
    if imagej.get("finterval"):
        recording.dt = float(imagej["finterval"])
        recording.time_units = str(imagej.get("tunit", "seconds"))
    if "unit" in imagej and not options.axes:
        spacings = dict(zip("xy", 1 / np.array(series.keyframe.resolution), strict=True), z=imagej.get("spacing", 1))
        for axis in (axis for axis in axes if axis not in NOT_SPACE):
            recording.coordinates[axis] = (np.arange(recording.space[axis]) + 0.5) * spacings[axis]
            recording.axis_units[axis] = str(imagej["unit"])
    return recording


def _stored(path: Path, number: int, series: Any) -> Stored:
    """A series as an array, of which only the pages that are asked for are read."""
    import tifffile

    shape = tuple(series.shape)
    if series.dataoffset is not None:  # ImageJ lists only the first page of a large stack
        array = Stored.mapped(lambda: tifffile.memmap(path, series=number, mode="r"))
    else:
        inner = next(at for at in range(len(shape) + 1) if math.prod(shape[:at]) >= len(series))
        pages = np.arange(len(series)).reshape(shape[:inner])

        def read(key: Key) -> np.ndarray:
            chosen = pages[key[:inner]]
            values = tifffile.imread(path, key=np.ravel(chosen).tolist(), series=number)
            return values.reshape(*chosen.shape, *shape[inner:])[(..., *key[inner:])]

        array = Stored(shape, series.dtype, read)
    if _NO_DATA not in series.keyframe.tags:
        return array
    return unpack(Stored(shape, array.dtype, array.read, {"_FillValue": series.keyframe.nodata}))
