import pytest

from data_tools.geometry.domain import domain_from_json
from data_tools.symmetries import Symmetry
from opmix import Axis, Description, Grid, OpmixError
from tests.support.solids import CHANNEL


def test_sides_are_a_pair_or_one_text_and_are_stored_as_text():
    assert Axis("x", 16, 4.0, ("Inlet", "outflow")) == CHANNEL.axes[0]
    assert [axis.sides for axis in CHANNEL.axes] == [("inflow", "outflow"), ("wall", "wall")]
    assert Axis("x", 4, boundary="fixed value:fixed_value").boundary == "fixed_value"
    assert domain_from_json(CHANNEL.to_json()) == CHANNEL and "inflow:outflow" in str(CHANNEL)
    old = {"name": "x", "size": 4, "length": 1.0, "boundary": "zero_flux", "origin": 0.0, "nodes": None}
    assert Grid([Axis(**old)]).to_json()["axes"] == [old]


@pytest.mark.parametrize(
    ("boundary", "said"), [("periodic:wall", "on one side"), ("wal", "wall"), ("wall:wall:open", "each side")]
)
def test_an_impossible_boundary_is_refused(boundary, said):
    with pytest.raises(OpmixError, match=said):
        Axis("x", 4, boundary=boundary)


def test_no_mirror_swaps_an_inflow_with_an_outflow():
    description = Description("wake", CHANNEL, ("u", "v"), 1.0, 1)
    Symmetry("y=-y, v=-v", description)
    with pytest.raises(OpmixError, match="inflow and outflow"):
        Symmetry("x=-x, u=-u", description)
