"""A user's names stay text, from the import to the report and the tables."""

import csv
import html
import json

import numpy as np

from launchers.cli import main
from opmix import Axis, Grid, Trajectory, write_dataset
from tests.support.launching import MAIN_JOB, finish, start

FAMILY = """=../<b>ü, "50%" $x^$ 'y'"""
FIELDS = ["$\\nope$", "<i>é, 'u'"]
FOLDER = """a "b", 'c' $(touch oops) 100%d é"""


def test_names_and_paths_pass_through_a_run_and_a_comparison(tmp_path):
    home = tmp_path / FOLDER
    random = np.random.default_rng(0)
    splits = {
        split: [Trajectory(random.standard_normal((5, 2, 8)), {"ν, $": n + 1.0}, environment=n) for n in range(2)]
        for split in ("train", "val", "id")
    }
    write_dataset(home / "data", splits, family=FAMILY, domain=Grid([Axis("x", 8)]), fields=FIELDS, parameters=["ν, $"])
    settings = ["recipe=fit", "size=smoke", "cluster=local", f"dataset={home / 'data'}", f"run_dir={home / 'run'}"]
    finish(start([*MAIN_JOB[:2], *settings], tmp_path))
    assert list(json.loads((home / "run/metrics.json").read_text())["families"]) == [FAMILY]
    page = (home / "run/report.html").read_text()
    assert "<b>ü" not in page and "<i>é" not in page and FAMILY in html.unescape(page)

    assert main(["inspect", str(home / "data")]) == 0
    assert main(["predict", str(home / "run"), str(home / "data"), "--steps=2", "--out", str(home / "u.nc")]) == 0
    assert main(["compare", str(home / "run"), "--out", str(home / "table")]) == 0
    with (home / "table/table.csv").open() as table:
        assert {row["family"] for row in csv.DictReader(table)} == {f"'{FAMILY}"}
    assert list(tmp_path.iterdir()) == [home]
    assert sorted(path.name for path in home.iterdir()) == [".u.nc.opmix", "data", "run", "table", "u.nc"]
