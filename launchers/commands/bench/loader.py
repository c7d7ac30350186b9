"""Importing files in The Well's layout, and reading training steps from the result beside The Well's own loader."""

import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from data_tools.format.dataset import Dataset
from data_tools.format.manifest import Manifest
from data_tools.importers.importing import ImportRequest, import_files
from data_tools.loading.sampler import Sampler
from data_tools.loading.source import BatchSettings, ShardSource
from data_tools.stores.folder import Folder
from data_tools.stores.store import ByteRun, ShardRecord
from launchers.commands.bench.measuring import Bench, Step, heading, milliseconds, ratios, row, with_spread

# Grid, frames and trajectories. Each has a scalar and a vector field, and is larger than the cache in memory.
CASES = [((128, 128), 101, 24), ((64, 64), 201, 48), ((384, 128), 56, 16), ((48, 48, 48), 30, 8)]
STORAGES = {"float32": {}, "float16": {"precision": "float16"}, "compressed": {"compress": True}}
GIVEN = 4  # frames in a window, before the one to predict
BATCH = BatchSettings(environments=1, samples=8)
_STEPS = 10  # in each round


class _CountingFolder(Folder):
    """A folder that counts the bytes that are read from its shards."""

    bytes_read = 0

    def read(self, shard: ShardRecord, offset: int, runs: Sequence[ByteRun]) -> bytes:
        self.bytes_read += sum(run.size for run in runs)
        return super().read(shard, offset, runs)


def write_like_the_well(path: Path, shape: Sequence[int], frames: int, trajectories: int) -> None:
    """Write a file of smooth waves with a little noise: a scalar and a vector field, on a periodic grid."""
    import h5py

    random = np.random.default_rng(0)
    axes = "xyz"[: len(shape)]
    varying = {"sample_varying": True, "time_varying": True, "dim_varying": [True] * len(shape)}
    constant = {"sample_varying": False, "time_varying": False}
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(dataset_name="waves", grid_type="cartesian", simulation_parameters=[])
        file.attrs.update(n_spatial_dims=len(shape), n_trajectories=trajectories)
        file.create_group("dimensions").attrs["spatial_dims"] = list(axes)
        file.create_dataset("dimensions/time", data=np.arange(frames, dtype="f4")).attrs.update(constant)
        for axis, size in zip(axes, shape, strict=True):
            file.create_dataset(f"dimensions/{axis}", data=np.arange(size, dtype="f4")).attrs.update(constant)
            boundary = file.create_group(f"boundary_conditions/{axis}_periodic")
            boundary.attrs.update(associated_dims=[axis], associated_fields=[], bc_type="PERIODIC", **constant)
            boundary["mask"] = np.isin(np.arange(size), (0, size - 1))
        field_names = {"scalars": [], "t0_fields": ["density"], "t1_fields": ["velocity"], "t2_fields": []}
        for group, names in field_names.items():
            file.create_group(group).attrs["field_names"] = names
        phase = sum(np.meshgrid(*(2 * np.pi * np.arange(size, dtype="f4") / size for size in shape), indexing="ij"))
        for name, extra in (("t0_fields/density", ()), ("t1_fields/velocity", (len(shape),))):
            array = file.create_dataset(name, (trajectories, frames, *shape, *extra), "f4")
            array.attrs.update(varying)
            travelling = np.add.outer(np.arange(frames, dtype="f4") / 10, phase)
            angles = np.add.outer(travelling, np.ones(extra, "f4").cumsum())
            waves = (np.sin(angles) + 1e-3 * random.standard_normal(angles.shape, np.float32)).reshape(array.shape[1:])
            for trajectory in range(trajectories):
                array[trajectory] = waves + np.float32(random.random())


def loader(bench: Bench) -> Iterator[str]:
    """Yield the table of importing and reading. The files are in the system's cache, so it measures CPU time alone."""
    import webdataset  # noqa: F401 (loaded now, so that the first timing leaves it out)

    sizes = ["of the size", "import, MB/s", "bytes read for each used", "MB for a CPU-second"]
    yield heading("grid × frames", "storage", *sizes, "ms a step: The Well / opmix", "×")
    for number, (shape, frames, trajectories) in enumerate([((48, 32), 20, 3)] if bench.is_quick else CASES):
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "train", "waves.hdf5")
            write_like_the_well(source, shape, frames, trajectories)
            for storage in list(STORAGES) if number == 0 else ["float32"]:
                cells = _measure(bench, source, Path(scratch, storage), STORAGES[storage])
                yield row(f"{'×'.join(map(str, shape))} × {frames}", storage, *cells)


def _measure(bench: Bench, source: Path, folder: Path, storage: Any) -> list[str]:
    """Import `source` into `folder`, read steps from the result, and return the cells of their row."""
    importing = bench.seconds(lambda: import_files(ImportRequest.of([source], folder, {"split": "train=1", **storage})))
    store = _CountingFolder(folder)
    manifest = Manifest.read(store)
    dataset = Dataset(store, manifest, "train")
    for shard in manifest.shards:
        store.check(shard, content=True)  # which brings it into the system's cache
    description = dataset.description
    sampler = Sampler([ShardSource(dataset)], {description.family: GIVEN}, BATCH, seed=0, augment=False)
    steps = itertools.count()

    def ours() -> None:
        for step in itertools.islice(steps, _STEPS):
            sampler.groups(step, 1)[0].read(range(BATCH.group_size))

    times = bench.in_turns({"peer": _steps_of_the_well(source), "opmix": ours})
    store.bytes_read = 0
    start = time.process_time()
    ours()
    cpu_seconds = time.process_time() - start
    used = 4 * _STEPS * BATCH.group_size * (GIVEN + 1) * len(description.fields) * math.prod(description.domain.shape)
    size = source.stat().st_size
    return [
        f"{sum(shard.size for shard in manifest.shards) / size:.2f}",
        f"{size / importing / 1e6:,.0f}",
        f"{store.bytes_read / used:.2f}",
        f"{used / cpu_seconds / 1e6:,.0f}",
        " / ".join(milliseconds([statistics.median(some) / _STEPS]) for some in times.values()),
        with_spread(ratios(times["peer"], times["opmix"])),
    ]


def _steps_of_the_well(source: Path) -> Step:
    from the_well.data import WellDataset

    windows = WellDataset(str(source.parent), n_steps_input=GIVEN, n_steps_output=1)
    random = np.random.default_rng(0)

    def read() -> None:
        for indices in random.integers(len(windows), size=(_STEPS, BATCH.group_size)).tolist():
            default_collate([windows[index] for index in indices])

    return read
