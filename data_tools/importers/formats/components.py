"""Name the components of an array after the labels of its axes, so that files match by those and not by position."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np

from data_tools.importers.containers.archive import Archive, Stored
from data_tools.importers.formats.cf import coordinate, linked_to, meaning_of
from data_tools.importers.labelled import Labelled
from data_tools.importers.options import FIELD
from data_tools.importers.recording import Field, fields_of

_DIRECTIONS = re.compile("[xyz]")


def texts_along(archive: Archive, dimension: str) -> list[str]:
    """The text that labels each entry of a dimension, all different. Empty if there is none."""
    names = [name for name in archive.labels if archive.label_axes.get(name, name) == dimension]
    rows = [archive.labels[name] for name in sorted(names, key=lambda name: name != dimension)]
    return next((texts for texts in rows if len(set(texts)) == len(texts) and all(texts)), [])


def labelled_fields(archive: Archive, array: Labelled, role: str, level: str) -> list[Field]:
    """The fields of an array, which may lie at one `level`. They are named as t_500, vel_x, vel_x_500 or plain u10."""
    axes = [name for name, axis in zip(array.stored.dimensions or (), array.axes, strict=False) if axis == FIELD]
    labels = {axis: _labels_along(archive, axis) for axis in axes}
    if math.prod(map(len, labels.values())) != array.components:
        return [replace(field, level=level) for field in fields_of(array, role)]
    # Text comes first, whatever the order of the axes.
    worded = [axis for axis in sorted(axes) if labels[axis] == texts_along(archive, axis)]
    order = [axes.index(axis) for axis in (*worded, *sorted(set(axes) - set(worded)))]
    suffixes = ["_".join(entry[at] for at in order) for entry in itertools.product(*labels.values())]
    fields = fields_of(array, role, suffixes if axes else ())
    selected = _selected_text(archive, array.stored)
    if worded and _are_names(archive, array.stored, labels[worded[0]], worded[0]):
        fields = [replace(field, name=suffix) for field, suffix in zip(fields, suffixes, strict=True)]
    elif selected and _are_names(archive, array.stored, archive.labels[selected], selected):
        (text,) = archive.labels[selected]
        fields = [replace(field, name=text + field.name.removeprefix(array.name)) for field in fields]
    elif selected:
        level = "_".join(filter(None, [*archive.labels[selected], level]))
    return [replace(field, level=level) for field in fields]


def _labels_along(archive: Archive, dimension: str) -> list[str]:
    """The labels of a dimension's entries: its coordinate's numbers, unless they only count those that have texts."""
    texts = texts_along(archive, dimension)
    values = coordinate(archive, dimension)
    if values is None or (texts and (np.diff(values.numbers()) == 1).all()):
        return texts
    numbers = [f"{value:g}" for value in values.numbers()]
    return numbers if len(set(numbers)) == len(numbers) else texts


def _selected_text(archive: Archive, array: Stored) -> str:
    """The name of a single text that says which component an array is, as when one was selected. May be empty."""
    own = (name for name, texts in archive.labels.items() if len(texts) == 1 and name in linked_to(array))
    return next((name for name in own if meaning_of(archive, name, 1) == FIELD), "")


def _are_names(archive: Archive, array: Stored, texts: list[str], coordinate: str) -> bool:
    """Whether the texts of a coordinate are whole names of fields, and do not just tell components apart."""
    others = (other for other in archive.arrays.values() if other is not array and other.ndim > 1)
    return not any(coordinate in linked_to(other) for other in others) and not all(map(_DIRECTIONS.fullmatch, texts))
