"""A damaged file is imported or refused with a message. It never gives a traceback."""

import contextlib
import re

import numpy as np
import pytest

from opmix import OpmixError
from tests.support.importing import noise, npy, npz

TOKENS = [
    b"",
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\x00",
    b"nan",
    b"inf",
    b"-",
    b"1e999",
    b"9" * 30,
    b"\xff\xfe",
    b"@",
    b"=",
]
COMSOL = "% Model: a.mph\n% Version: COMSOL 6\n% Dimension: 2\n% Nodes: 6\n% X Y " + " ".join(
    f"u (m) @ t={t}" for t in range(6)
)
TEXTS = {
    "series.csv": "Title\ndate;u;v\n" + "".join(f"2020-01-{day:02d} 06:00;{day},5;{day % 3}\n" for day in range(1, 21)),
    "long.csv": "run,t,x,y,u\n" + "".join(f"{r},{t},{x},{y},{t + x * y}\n" for r, t, x, y in np.ndindex(3, 3, 2, 2)),
    "comsol.txt": COMSOL + "".join(f"\n{x} {y} 1 2 3 {x} {y} 6" for x, y in np.ndindex(3, 2)),
}


def sound_file(folder, name):
    path = folder / name
    if name in TEXTS:
        path.write_text(TEXTS[name])
        return path
    return npy(path, noise(20)) if name.endswith(".npy") else npz(path, u=noise(20, 3), t=np.arange(20), x=np.arange(3))


def damaged(content, random):
    for _ in range(random.integers(1, 4)):
        words = [word.span() for word in re.finditer(rb"[\w.]+|\W", content)] or [(0, 0)]
        start, stop = words[random.integers(len(words))]
        other = slice(*sorted(random.integers(len(content) + 1, size=2)))
        new = [TOKENS[random.integers(len(TOKENS))], content[other], random.bytes(stop - start)][random.integers(3)]
        content = content[:start] + new + (content[stop:] if random.random() < 0.9 else b"")
    return content


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("rounds", [100, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [*TEXTS, "series.npy", "grid.npz"])
def test_a_damaged_file_gives_a_dataset_or_a_message(imported, tmp_path, name, rounds):
    path = sound_file(tmp_path, name)
    sound = path.read_bytes()
    options = ["--split", "train=1", *["--axes", "time"] * name.endswith(".npy")]
    assert len(imported(path, *options))
    for seed in range(rounds):
        path.write_bytes(damaged(sound, np.random.default_rng(seed)))
        with contextlib.suppress(OpmixError):
            assert len(imported(path, *options, *["--allow-missing", "--drop-repeats"] * (seed % 2)))
