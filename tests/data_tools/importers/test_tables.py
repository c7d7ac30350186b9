"""A time series as people and spreadsheets save it."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.importing import WHOLE, stacked

VALUES = (np.random.default_rng(0).uniform(-3000, 3000, (40, 2))).round(2)
TIMES = [datetime(2020, 1, 30) + timedelta(hours=6 * row) for row in range(40)]


def table(delimiter=",", date="%Y-%m-%d %H:%M:%S", number="{:.2f}".format, head=("date", "load", "T (°C)"), end="\n"):
    rows = [[time.strftime(date), *map(number, row)] for time, row in zip(TIMES, VALUES, strict=True)]
    return "".join(delimiter.join(row) + end for row in [head, *rows])


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "plain": table().encode(),
    "windows": table(end="\r\n").encode("utf-8-sig"),
    "old mac": table(end="\r").encode(),
    "german": ("sep=;\n" + table(";", "%d.%m.%Y %H:%M", german)).encode("cp1252"),
    "unicode text": table("\t", "%m/%d/%Y %I:%M %p").encode("utf-16"),
    "day first": table(date="%d/%m/%y %H:%M").encode(),
    "month names": table(date='"%b %d, %Y %H:%M"', number='"{:,.2f}"'.format).encode(),
    "zone": table(date="%Y-%m-%dT%H:%M:%S+02:00").encode(),
    "padded": ("Readings 2020,,,\n,,,\n" + table(", ", end=",\n") + ",,,\n\n").encode(),
    "units": table().replace("\n", "\n,kW,\n", 1).encode(),
    "comments": ("# made by 2 loggers\n" + table()).encode(),
    "date and time apart": table(date="%d.%m.%Y,%H:%M", head=("day", "time", "load", "T (°C)")).encode(),
    "newest first": "\n".join([(lines := table().splitlines())[0], *lines[:0:-1]]).encode(),
    "index and remarks": "\n".join(
        f"{n - 1 if n else ''},{line},{'ok' if n else 'note'}" for n, line in enumerate(lines)
    ).encode(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_however_it_was_saved_the_series_is_the_same(tmp_path, imported, kind):
    (tmp_path / "a.csv").write_bytes(SAVED[kind])
    dataset = imported(tmp_path / "a.csv", *WHOLE)
    assert_array_equal(dataset[0].fields, VALUES.astype(np.float32))
    assert (dataset.description.fields, dataset.description.dt) == (("load", "T (°C)"), 6)


def changed(path, line, text):
    lines = table().splitlines()
    lines[line - 1 : line] = text
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        (5, ["2020-01-30 18:00:00,12 kW,3"], "load on line 5 is '12 kW', which is no number"),
        (2, ["2020-01-30 00:00:00,#REF!,#REF!"], "load on line 2 is '#REF!'"),
        (5, [], "missing frames: the step is 12 from line 4 to line 5"),
        (5, ["2020-01-30 12:00:00,1,2"], "a repeated time: the step is 0 from line 4 to line 5"),
        (41, ["2020-02-08 18:00:00,1"], "line 41 has 2 values, not 3"),
        (42, ["Total,1,2"], "date on line 42 is 'Total', which is no date"),
        (1, ["date,a,a"], "two columns called a"),
    ],
)
def test_a_broken_line_is_named(tmp_path, imported, line, text, message):
    assert message in imported.refusal(changed(tmp_path / "a.csv", line, text))


def test_an_empty_cell_is_masked_and_reported(tmp_path, imported):
    dataset = imported(changed(tmp_path / "a.csv", 5, ["2020-01-30 18:00:00,,#N/A"]), *WHOLE)
    assert np.argwhere(np.isnan(dataset[0].fields)).tolist() == [[3, 0], [3, 1]]
    assert "load is wholly missing, and is masked, in: a.csv, line 5" in imported.notes


def test_valid_utf_8_is_read_as_that_and_what_is_no_text_is_refused(tmp_path, imported):
    rows = [f"2021-03-{day:02d},Mühle,{day - 5.5},{day / 4}".replace(",-", ",−") for day in range(1, 17)]
    (path := tmp_path / "a.csv").write_text("\n".join(["date,station,T,flow", *rows]), encoding="utf-8")
    assert_array_equal(imported(path, *WHOLE)[0].fields[:, 0], np.arange(1, 17) - 5.5)
    path.write_bytes(table().encode() * 50 + b"\x81\x8d")
    assert "Save it as UTF-8" in imported.refusal(path)


def test_what_could_be_read_two_ways_stops(tmp_path, imported):
    (path := tmp_path / "a.csv").write_text("t;u\n" + "".join(f"{n};{n + 1},250\n" for n in range(9)))
    assert "1,250 on line 2" in imported.refusal(path)
    assert [imported(path, "--decimal", mark)[0].fields[0, 0] for mark in ",."] == [1.25, 1250]
    path.write_text("date,u\n" + "".join(f"01/{n:02d}/2020,{n}\n" for n in range(1, 10)))
    assert "day first or the month" in imported.refusal(path)


def test_a_column_can_tell_trajectories_apart_and_another_can_force_them(tmp_path, imported):
    rows = [f"{run} {step / 10} {VALUES[10 * run + step, 0]} {step}" for step in range(10) for run in range(4)]
    (tmp_path / "a.txt").write_text("\n".join(["# run t angle push", *rows]))
    dataset = imported(tmp_path / "a.txt", "--inputs", "push")
    assert_array_equal(stacked(dataset).ravel(), VALUES[:, 0].astype(np.float32))
    assert (dataset.description.dt, dataset[3].forcing.ravel().tolist()) == (0.1, list(range(10)))
