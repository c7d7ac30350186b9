"""The headers and the faults of COMSOL's tables."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.importing import WHOLE, stacked

X, Y = np.array(list(np.ndindex(3, 2)), float).T


def export(folder, titles, columns, last="% X Y"):
    rows = [
        " ".join(str(value).strip("()").replace("j", "i") for value in row) for row in zip(X, Y, *columns, strict=True)
    ]
    (folder / "a.txt").write_text("\n".join(["% Dimension: 2", "% Nodes: 6", f"{last} {' '.join(titles)}", *rows]))
    return folder / "a.txt"


@pytest.mark.parametrize("settings", ["t={t}, k={k}", "7: Time={t} s, k={k} m/s", "k={k}, t={t} s"])
def test_columns_in_any_order_go_by_their_settings(imported, tmp_path, settings):
    keys = np.random.default_rng(0).permutation(list(np.ndindex(2, 3, 2)))
    titles = [["T (K)", "ht.q (W/(m*K))"][name] + " @ " + settings.format(t=t / 2, k=k) for k, t, name in keys]
    dataset = imported(export(tmp_path, titles, [100 * k + 10 * t + name + X * Y for k, t, name in keys]), *WHOLE)
    names, sweep = dataset.description.fields, [trajectory.params["k"] for trajectory in dataset]
    k, t, name, _ = np.ix_(sweep, range(3), [["T", "ht.q"].index(name) for name in names], [0])
    assert_array_equal(stacked(dataset), 100 * k + 10 * t + name + X * Y)
    assert dataset.description.dt == 0.5 and dataset.description.units["ht.q"] == "W/(m*K)"


def test_complex_values(imported, tmp_path):
    path = export(tmp_path, [f"p @ t={t}" for t in range(3)], [t + 1 + X + 1j * (Y + 1) for t in range(3)])
    assert_array_equal(imported(path, *WHOLE)[0].fields[2], [3 + X, Y + 1])


def test_a_faulty_line_and_another_layout_are_named(imported, tmp_path):
    path = export(tmp_path, ["u @ t=0", "u @ t=1"], [X, [0, 1, 2, "3O", 4, 5]])
    assert "line 7 is no row of the table: could not convert string '3O'" in imported.refusal(path)
    assert "Sectionwise" in imported.refusal(export(tmp_path, [], [], last="% Coordinates"))
