"""The nMSE of going on in a straight line from the last two given frames, on fields of even grids.

python -m benchmarks.extrapolation DATASET…
"""

import argparse

import numpy as np

from opmix import open_dataset


def main() -> None:
    """Print a row for each dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    print("| family | id | ood |\n|---|---|---|")
    for path in parser.parse_args().datasets:
        description = open_dataset(path).description
        given = description.given_frames
        errors = ([_nmse(one.fields, given) for one in open_dataset(path, s)] for s in ("id", "ood"))
        print(f"| {description.family} | {' | '.join(f'{np.mean(some):.3g}' for some in errors)} |")


def _nmse(fields: np.ndarray, given: int) -> float:
    before, last = fields[given - 2 : given].astype(float)
    truth = fields[given:].astype(float)
    line = last + np.multiply.outer(np.arange(1, len(truth) + 1), last - before)
    return float(np.square(line - truth).sum() / np.square(truth).sum())


if __name__ == "__main__":
    main()
