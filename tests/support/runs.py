"""Read what a finished run left in its folder."""

import json
import math

import opmix


def weights(run):
    return opmix.load(run).state_dict()


def scores(run):
    """Each family's scores in distribution."""
    families = json.loads((run / "metrics.json").read_text())["families"]
    return {name: splits["id"] for name, splits in families.items()}


def assert_all_are_scored(run, expected):
    """A run has sound scores on just the `expected` splits of each family, and shows each family's experts."""
    families = json.loads((run / "metrics.json").read_text())["families"]
    assert {family: list(splits) for family, splits in families.items()} == expected
    for found in (found for splits in families.values() for found in splits.values()):
        keys = ("vrmse", "nmse", "frmse", "persistence_vrmse", "persistence_nmse")
        assert all(0 < found[key] < math.inf for key in keys) and found["diverged"] == 0
    page = (run / "report.html").read_text()
    assert page.count("Learned masks") == page.count("Each expert's output") == len(expected)
