"""A time series as people and spreadsheets save it."""

from datetime import datetime, timedelta

import numpy as np
import pandas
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
    "thin spaces and minus signs": table(
        ";", number=lambda value: german(value).replace(".", "\u202f").replace("-", "−")
    ).encode(),
    "fortran": table(number=lambda value: f"{value:.6E}".replace("E", "D")).encode(),
    "year first": table(date="%y-%m-%d %H:%M").encode(),
    "digits": table(date="%Y%m%d%H").encode(),
    "parts of dates": table(date="%Y,%m,%d,%H", head=("year", "month", "day", "hour", "load", "T (°C)")).encode(),
    "date and hour": table(date="%Y-%m-%d,%H", head=("date", "hour", "load", "T (°C)")).encode(),
    "spaces": table(" ").encode(),
    "header in a comment": ("# " + table() + "# the end\n").encode(),
    "logger": ("TOA5,Mill,CR1000\n" + table().replace("\n", "\nTS,kW,Deg C\n,Avg,Avg\n", 1)).encode(),
    "details": ("Station,Old Mill,\nExported:,2020-03-01,\nRows:,40,\n" + table()).encode(),
    "footer": (table() + "Source: the mill's logger\n").encode(),
    "two files in one": table().replace("2020-02-03 00", "date,load,T (°C)\n2020-02-03 00").encode(),
    "shuffled": "\n".join([(lines := table().splitlines())[0], *lines[1::2], *lines[2::2]]).encode(),
    "rows numbered by R": "\n".join(f"{n},{line}" if n else line for n, line in enumerate(lines)).encode(),
    "newest first": "\n".join([lines[0], *lines[:0:-1]]).encode(),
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
        (2, ["2020-01-3O 00:00:00,1,2"], "date on line 2 is '2020-01-3O 00:00:00', which is no date"),
        (2, ["2020-01-3O 00:00:00,ERR,ERR"], "date on line 2"),
        (2, [",1,2"], "date on line 2 is ''"),
        (2, ["n/a,n/a,n/a"], "date on line 2 is 'n/a'"),
        (2, ["2020-01-30 00:00:00,1"], "line 2 has 2 values, not 3"),
        (35, ["2020-02-07 06:00:00,1,5,2"], "line 35 has 4 values, not 3"),
        (5, ["2020-01-30 18:00:00,(12.5),3"], "load on line 5 is '(12.5)'"),
        (5, ["2020-01-30 18:00:00,10²,3"], "load on line 5 is '10²'"),
        (5, ['2020-01-30 18:00:00,1,"2'], "line 5 opens a quote"),
        (5, ["2020-01-30 18:00:00,1,2\0"], "line 5 has a NUL"),
        (1, ["date,load"], "line 1 names 2 column(s), and the rows have 3"),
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


def written(folder, *lines):
    (folder / "a.csv").write_text("\n".join(lines), encoding="utf-8")
    return folder / "a.csv"


def test_each_line_and_column_that_is_left_out_is_named(tmp_path, imported):
    rows = [f"{step},{step / 10},{step**2},ok," for step in range(9)]
    path = written(tmp_path, "Run 7", "step,time,u,state,v", "-,s,m,,", *rows[:4], "# refilled", ",,", *rows[4:], "End")
    dataset = imported(path, *WHOLE)
    assert (dataset.description.fields, dataset.description.dt, len(dataset[0].fields)) == (("u",), 0.1, 9)
    for note in ("line 1, line 3, line 8, line 9, line 15.", "state holds no numbers", "v is empty", "Left out: step"):
        assert note in imported.notes


@pytest.mark.parametrize("first", ["", "n/a", "#DIV/0!", "about 0.0"])
def test_a_first_row_with_no_time_is_not_taken_for_a_heading(tmp_path, imported, first):
    rows = [f"{t},{x},{t * x}" for t, x in np.ndindex(4, 3)]
    assert "line 2" in imported.refusal(written(tmp_path, "t,x,u", first + rows[0][1:], *rows[1:]))


def test_rows_count_from_the_first_though_a_column_starts_late(tmp_path, imported):
    path = written(tmp_path, "a,t,b", *(f"{t if t > 5 else ''},{t},{t * t if t != 2 else ''}" for t in range(20)))
    assert np.isnan(imported(path, *WHOLE)[0].fields).sum(0).tolist() == [6, 1]


def test_totals_beside_a_column_of_text_are_refused(tmp_path, imported):
    path = written(tmp_path, "name,u,v", *(f"r{n},{n},{n * n}" for n in range(9)), "Total,36,204")
    assert "line 11, Total, sums up" in imported.refusal(path)


@pytest.mark.parametrize(
    ("lines", "doubt", "values"),
    [
        (["t;u", *(f"{n};{995 + n:,}".replace(",", ".") for n in range(9))], "1.000 on line 7", 995 + np.arange(9)),
        (["u", *(f"{n},5" for n in range(9))], "line 1 names 1 column(s)", 0.5 + np.arange(9)),
    ],
)
def test_a_mark_that_may_be_another_is_settled_by_the_option(tmp_path, imported, lines, doubt, values):
    message = imported.refusal(path := written(tmp_path, *lines))
    assert doubt in message and "--decimal ," in message
    assert_array_equal(imported(path, *WHOLE, "--decimal", ",")[0].fields[:, 0], values)


def test_decimal_commas_between_spaces(tmp_path, imported):
    dataset = imported(written(tmp_path, "t u", *(f"{n},5 {n * n},25" for n in range(9))), *WHOLE)
    assert_array_equal(dataset[0].fields[:, 0], np.arange(9) ** 2 + 0.25)


def test_one_day_that_is_no_month_settles_the_order_of_all(tmp_path, imported):
    days = [1, 2, 4, 7, 13]
    path = written(tmp_path, "date,u", *(f"{day:02d}/03/1970,{day}" for day in days))
    assert imported(path, *WHOLE, "--uneven")[0].times.tolist() == [58 + day for day in days]
    path.write_text(path.read_text() + "\n03/14/1970,14")
    assert "which is no date like the others" in imported.refusal(path)


def test_a_spreadsheets_serial_numbers_are_dates(tmp_path, imported):
    dataset = imported(written(tmp_path, "date,u", *(f"{25570 + n / 24:.6f},{n % 5}" for n in range(9))), *WHOLE)
    assert dataset.description.time_units == "hours since 1970-01-01"
    assert_array_equal(dataset[0].times, 24 + np.arange(9))


@pytest.mark.parametrize("start", ["2021-03-27 20:00", "2021-10-30 20:00"])
def test_daylight_saving_is_read_by_its_offsets_or_else_named(tmp_path, imported, start):
    times = pandas.date_range(start, periods=12, freq="h", tz="Europe/Berlin")
    for form in ("%Y-%m-%d %H:%M%z", "%d %b %Y %H:%M GMT%z"):
        dataset = imported(written(tmp_path, "time,u", *(f"{t:{form}},{n}" for n, t in enumerate(times))), *WHOLE)
        assert dataset[0].times.tolist() == [time.timestamp() / 3600 for time in times]
    path = written(tmp_path, "time,u", *(f"{time:%Y-%m-%d %H:%M},{n}" for n, time in enumerate(times)))
    assert "daylight saving. Give --dt 1," in imported.refusal(path)
    assert_array_equal(imported(path, *WHOLE, "--dt", 1)[0].fields[:, 0], np.arange(12))


@pytest.mark.parametrize(
    ("spell", "dt"),
    [
        (lambda n: 1_700_000_000_000_000_001 + 100 * n, 100),
        (lambda n: f"2023-11-14 22:13:20.{100 * n:09d}", 1e-7),
        (lambda n: f"{20 + n}:00:00", 1),
        (lambda n: f"00:{5 * n:02d}.0", 5),
        (lambda n: pandas.Timedelta(hours=6 * n), 6),
    ],
)
def test_nanoseconds_and_durations_keep_their_steps(tmp_path, imported, spell, dt):
    path = written(tmp_path, "time,u", *(f"{spell(n)},{n % 4}" for n in range(9)))
    assert imported(path, *WHOLE).description.dt == dt


def test_dates_that_pandas_does_not_know_are_refused(tmp_path, imported):
    path = written(tmp_path, "date,u", *(f"{day}. März 2020,{day % 4}" for day in range(1, 9)))
    assert "date on line 2 is '1. März 2020'" in imported.refusal(path)
    assert len(imported(path, *WHOLE, "--dt", 1)[0].fields) == 8


def test_a_folder_of_nothing_but_tables_may_call_them_txt(tmp_path, imported):
    (folder := tmp_path / "in").mkdir()
    for run in range(2):
        np.savetxt(folder / f"run_{run}.txt", np.c_[np.arange(40), VALUES[:, run]], header="t u")
    (folder / "README.txt").write_text("Two runs.")
    assert_array_equal(stacked(imported(folder, *WHOLE))[..., 0], VALUES.T.astype(np.float32))


def test_one_comma_does_not_make_thousands_of_all_points(tmp_path, imported):
    path = written(tmp_path, "t;u", "0;1,5", *(f"{n};{1 + n / 8:.3f}" for n in range(1, 20)))
    assert "u on line 2 is '1,5'" in imported.refusal(path)
    assert imported(path, *WHOLE, "--decimal", ",")[0].fields[:2, 0].tolist() == [1.5, 1125]
    path = written(tmp_path, "t;u", *(f"{n};1\u00a000{n},125" for n in range(9)))
    assert_array_equal(imported(path, *WHOLE)[0].fields[:, 0], 1000.125 + np.arange(9))


def test_two_commas_in_a_number_can_only_group_its_thousands(tmp_path, imported):
    path = written(tmp_path, "t;u", *(f"{n};1,234,56{n}" for n in range(9)))
    assert_array_equal(imported(path, *WHOLE)[0].fields[:, 0], 1234560 + np.arange(9))
