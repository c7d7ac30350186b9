"""What a dataset's splits hold, by the bytes of their frames."""

import itertools

import numpy as np

from data_tools.importers.from_python import import_dataset
from opmix import open_dataset

BARE = {"axes": "time,x", "periodic": "x"}


def as_set(*runs):
    return {frame.astype(np.float32).tobytes() for run in runs for frame in run}


def frames_by_split(folder):
    """No frame may be in two."""
    found = {
        split: as_set(*(one.fields for one in open_dataset(folder, split)))
        for split in open_dataset(folder).manifest.splits
    }
    assert [pair for pair in itertools.combinations(found, 2) if found[pair[0]] & found[pair[1]]] == []
    return found


def lengths(folder):
    splits = open_dataset(folder).manifest.splits
    return {split: [entry.frames for entry in open_dataset(folder, split).entries] for split in splits}


def save_runs(folder, runs, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, run in enumerate(runs, first):
        np.save(folder / f"run_{number}.npy", run)
    return folder


def import_runs(folder, runs, **options):
    """Import arrays (time, x) into folder/out. Returns that, and the notes."""
    notes = import_dataset(save_runs(folder / "runs", runs), folder / "out", **BARE | options)
    return folder / "out", " ".join(notes)
