"""The time and the peak memory of importing a large file of noise. It needs three times the file's size on disk."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.commands import PROGRAM

FRAMES, SIDE = 50, 256


def write(path: Path, samples: int, samples_last: bool) -> None:
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        array = file.create_dataset(
            "u", (FRAMES, SIDE, SIDE, samples) if samples_last else (samples, FRAMES, SIDE, SIDE), "f4"
        )
        noise = random.random(array.shape[2:], np.float32)
        for index in np.ndindex(array.shape[:2]):
            array[index] = noise + np.float32(random.random())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    samples = round(parser.parse_args().gigabytes * 1e9 / (4 * FRAMES * SIDE**2))
    for axes in ("sample,time,x,y", "time,y,x,sample"):
        with tempfile.TemporaryDirectory() as scratch:
            write(path := Path(scratch, "noise.h5"), samples, axes.endswith("sample"))
            start, command = (
                time.perf_counter(),
                [*PROGRAM, "import", str(path), "--axes", axes, "--out", f"{scratch}/d"],
            )
            quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
            _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0)
            if status:
                raise SystemExit("The import failed.")
            size, seconds = path.stat().st_size / 1e9, time.perf_counter() - start
            print(f"{size:.1f} GB as ({axes}): {seconds:.0f} s, peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
