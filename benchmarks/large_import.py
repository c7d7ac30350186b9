"""The time and the peak memory of importing a large file of noise. It needs three times the file's size on disk."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.commands import PROGRAM

FRAMES = 50
SIDE = 256


def write(path: Path, samples: int, samples_last: bool) -> None:
    """Write an HDF5 file of noise, with the samples on its first or its last axis."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        shape = (FRAMES, SIDE, SIDE, samples) if samples_last else (samples, FRAMES, SIDE, SIDE)
        array = file.create_dataset("u", shape, "f4")
        noise = random.random(array.shape[2:], np.float32)
        for index in np.ndindex(array.shape[:2]):
            array[index] = noise + np.float32(random.random())


def main() -> None:
    """Import a file in each of the two layouts, and print the cost."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    samples = round(parser.parse_args().gigabytes * 1e9 / (4 * FRAMES * SIDE**2))
    for axes in ("sample,time,x,y", "time,y,x,sample"):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "noise.h5")
            write(path, samples, axes.endswith("sample"))
            command = [*PROGRAM, "import", str(path), "--axes", axes, "--out", f"{scratch}/d"]
            start = time.perf_counter()
            quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
            process = os.posix_spawn(command[0], command, os.environ, file_actions=quiet)
            _, status, usage = os.wait4(process, 0)
            if status:
                raise SystemExit("The import failed.")
            seconds = time.perf_counter() - start
            size = path.stat().st_size / 1e9
            cost = f"{seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU)"
            print(f"{size:.1f} GB as ({axes}): {cost}, peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
