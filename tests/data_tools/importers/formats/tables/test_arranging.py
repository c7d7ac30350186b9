"""Each value of a long table or a matrix goes where its row and its column say, in CSV and in Parquet."""

import datetime
import decimal

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.importing import WHOLE, stacked

OPEN = (*WHOLE, "--periodic", "none")
AXES = {
    "member": [0, 1],
    "t": [0, 0.5, 1, 1.5],
    "variable": ["u", "v"],
    "level": [500, 850],
    "x": [0, 1, 2],
    "y": [0, 2],
}


def truth(member=0, t=0, variable="u", level=0, x=0, y=0):
    return 1000 * member + 100 * t + 20 * (np.asarray(variable) == "v") + level / 128 + x * x + y / 8


def long_table(*names):
    table = pandas.MultiIndex.from_product([AXES[name] for name in names], names=names).to_frame(index=False)
    return table.assign(value=truth(**table))


def save(table, path, **options):
    getattr(table, f"to_{path.suffix[1:]}")(path, **{"index": False} | options)
    return path


@pytest.mark.parametrize("seed", range(12))
def test_rows_and_columns_in_any_order_and_any_split_into_files(imported, tmp_path, seed):
    random = np.random.default_rng(seed)
    table = long_table(*AXES)
    table = table.iloc[random.permutation(len(table)), random.permutation(table.shape[1])]
    key = [None, "member", "t", "variable", "level", None][seed // 2]
    (folder := tmp_path / "in").mkdir()
    parts = [part for _, part in table.groupby(key)] if key else [table]
    for name, part in zip(random.permutation(list("abcd")), parts, strict=False):
        save(part, folder / f"{name}.{['csv', 'parquet'][seed % 2]}", index=bool(random.integers(2)))
    dataset = imported(folder, *OPEN)
    names = dataset.description.fields
    assert sorted(names) == ["u_500", "u_850", "v_500", "v_850"] and dataset.description.dt == 0.5
    values = stacked(dataset)[:, :, np.argsort(names)]
    expected = long_table(*AXES).value.to_numpy().reshape(2, 4, 4, 3, 2)
    assert_array_equal(values[np.argsort(values[:, 0, 0, 0, 0])], expected)


def test_labels_of_components_end_the_names(imported, tmp_path):
    table = long_table("t", "variable", "x").rename(columns={"variable": "component", "value": "vel"})
    table["unit"] = table.component.map({"u": "m/s", "v": "cm/s"})
    dataset = imported(save(table.replace({"u": "x", "v": "y"}), tmp_path / "a.csv"), *OPEN)
    assert dataset.description.units == {"vel_x": "m/s", "vel_y": "cm/s"}
    assert_array_equal(dataset[0].fields.ravel(), table.vel)


def test_series_that_share_their_times_are_told_apart(imported, tmp_path):
    table = long_table("member", "t", "variable")
    expected = table.value.to_numpy().reshape(2, 4, 2)
    stations = table.assign(member=table.member.map({0: "Mill", 1: "Weir"})).rename(columns={"member": "station"})
    assert_array_equal(stacked(imported(save(stations, tmp_path / "a.csv"), *WHOLE)), expected)
    sweep = table.assign(member=table.member / 10 + 0.1).rename(columns={"member": "nu"})
    dataset = imported(save(sweep, tmp_path / "a.csv"), *WHOLE)
    assert_array_equal(stacked(dataset), expected)
    assert [trajectory.params for trajectory in dataset] == [{"nu": 0.1}, {"nu": 0.2}]


def test_labels_past_the_digits_of_a_float_stay_apart(imported, tmp_path):
    table = long_table("member", "t")
    for name in ("a.csv", "a.parquet"):
        assert len(imported(save(table.assign(member=table.member + 2**60), tmp_path / name), *WHOLE)) == 2


def test_a_repeated_row_is_named_with_its_first(imported, tmp_path):
    table = long_table("t", "x")
    path = save(pandas.concat([table, table[4:5].assign(value=-1)]), tmp_path / "a.csv")
    assert "line 14 repeats a time and a position, those of line 6" in imported.refusal(path)
    assert_array_equal(imported(path, *OPEN, "--drop-repeats")[0].fields.ravel(), table.value)
    assert "1 repeated row(s) are left out, first at line 14" in imported.notes


def test_a_temperature_is_not_taken_for_the_time(imported, tmp_path):
    table = long_table("t", "x", "y").rename(columns={"t": "time", "value": "T"})[["T", "x", "y", "time"]]
    dataset = imported(save(table, tmp_path / "a.csv"), *OPEN)
    assert (dataset.description.fields, dataset.description.dt) == (("T",), 0.5)
    steady = table[table.time == 1].drop(columns="time").assign(k=lambda rows: rows.x + rows.y)
    dataset = imported(save(steady, tmp_path / "a.csv"), *OPEN, "--inputs", "k")
    assert_array_equal(dataset[0].fields.ravel(), steady["T"])


@pytest.mark.parametrize(("rows", "columns", "axes"), [("t", "x", "time,x"), ("x", "t", "x,time")])
def test_a_matrix_goes_by_its_header_and_its_first_column(imported, tmp_path, rows, columns, axes):
    table = long_table("t", "x").assign(x=lambda rows: rows.x / 4)
    matrix = table.pivot(index=rows, columns=columns, values="value").iloc[::-1, ::-1]
    dataset = imported(save(matrix, tmp_path / "a.csv", index=True), *OPEN, "--axes", axes)
    assert_array_equal(dataset[0].fields.ravel(), table.value)
    assert_allclose(dataset.description.domain.points()[0], [0, 0.25, 0.5])
    assert dataset.description.dt == 0.5


def test_a_matrix_keeps_its_first_row_and_its_empty_columns(imported, tmp_path):
    values = np.sin(np.arange(30, dtype=np.float32)).reshape(6, 5)
    values[0, 0] = values[:, 2] = np.nan
    for header in (False, True):
        path = save(pandas.DataFrame(values), tmp_path / "a.csv", header=header)
        assert_array_equal(imported(path, *OPEN, "--axes", "time,x")[0].fields[:, 0], values)


DAYS = pandas.date_range("2020-01-30", periods=6)
CLOCKS = {
    "zone": (DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"), 1),
    "dates": (DAYS.date, 1),
    "periods": (DAYS.to_period("D"), 1),
    "text": (DAYS.strftime("%d/%m/%Y"), 1),
    "durations": (DAYS - DAYS[0], 86400),
    "times of day": ([datetime.time(0, minute) for minute in range(6)], 60),
    "nanoseconds": (pandas.date_range("2020-01-30", periods=6, freq="50ns"), 5e-8),
}


@pytest.mark.parametrize(("times", "dt"), CLOCKS.values(), ids=CLOCKS)
def test_parquets_own_types(imported, tmp_path, times, dt):
    columns = {
        "exact": [decimal.Decimal(n) / 4 for n in range(6)],
        "count": pandas.array([0, 1, None, 3, 4, 5], "Int64"),
        "class": pandas.Categorical([1, 2, 2, 1, 3, 1]),
        "lists": [[n, n] for n in range(6)],
    }
    path = save(pandas.DataFrame(columns, pandas.Index(times, name="time")), tmp_path / "a.parquet", index=True)
    dataset = imported(path, *WHOLE)
    assert dataset.description.dt == dt and "lists holds no numbers" in imported.notes
    assert_array_equal(dataset[0].fields.T, [np.arange(6) / 4, [0, 1, np.nan, 3, 4, 5], [1, 2, 2, 1, 3, 1]])


def test_a_variable_stands_for_all_its_levels_in_an_option(imported, tmp_path):
    table = long_table("t", "variable", "level", "x").replace({"u": "t", "v": "z"})
    description = imported(save(table, tmp_path / "a.csv"), *OPEN, "--fields", "t_850", "--inputs", "z").description
    assert (description.fields, description.forcing, description.dt) == (("t_850",), ("z_500", "z_850"), 0.5)


def test_variables_that_take_turns_are_not_one_series(imported, tmp_path):
    table = pandas.DataFrame({"t": range(8), "variable": ["u", "v"] * 4, "value": range(8)})
    values = imported(save(table, tmp_path / "a.csv"), *WHOLE)[0].fields
    assert_array_equal(np.isnan(values), [[False, True], [True, False]] * 4)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_forecasts_go_by_their_valid_times(imported, tmp_path, name):
    table = long_table("member", "t", "x")
    starts = pandas.Timestamp("1970-01-02") + pandas.to_timedelta(table.pop("member") / 2, "D")
    leads = pandas.to_timedelta(table.pop("t"), "D")
    dataset = imported(save(table.assign(time=starts, step=leads, valid_time=starts + leads), tmp_path / name), *OPEN)
    assert_array_equal(stacked(dataset).ravel(), table.value)
    assert dataset[1].times.tolist() == [36, 48, 60, 72]


def test_an_index_with_no_name_is_a_coordinate(imported, tmp_path):
    matrix = long_table("t", "x").pivot(index="t", columns="x", values="value").rename_axis(None)
    path = save(matrix.add_prefix("probe_"), tmp_path / "a.csv", index=True)
    dataset = imported(path, *WHOLE)
    assert_array_equal(dataset[0].fields, matrix)
    assert dataset.description.dt == 0.5 and "taken as the time" in imported.notes
    assert_array_equal(imported(path, *OPEN, "--axes", "x,time")[0].fields[:, 0], matrix.T)


def test_a_calendar_that_pandas_lacks_is_read_by_a_count(imported, tmp_path):
    table = pandas.DataFrame({"year": 2001, "month": [2, 2, 2, 3, 3], "day": [28, 29, 30, 1, 2], "u": [1, 4, 2, 8, 5]})
    assert "line 3 has year 2001, month 2, day 29" in imported.refusal(save(table, tmp_path / "a.csv"))
    assert imported(save(table.assign(t=range(5)), tmp_path / "a.csv"), *WHOLE).description.fields == ("u",)
