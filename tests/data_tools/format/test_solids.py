import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opmix import OpmixError, Trajectory, open_dataset, solid_distance, write_dataset
from tests.support.importing import stacked
from tests.support.solids import CHANNEL, channel, frames_of, stored_as

NAMES = {"family": "wake", "domain": CHANNEL, "fields": ["u", "v"]}
TRUTH = channel((None, 1.2, 2.0))
MASKS = TRUTH.sdf.values < 0
JUNK, GAPS = (frames_of(stored_as(form, TRUTH)) for form in ("junk", "nan"))


def test_a_mask_for_each_trajectory_or_nan_gives_one_dataset(tmp_path):
    own = [Trajectory(fields, solid=mask if mask.any() else None) for fields, mask in zip(JUNK, MASKS, strict=True)]
    write_dataset(tmp_path / "masks", {"train": own}, **NAMES)
    write_dataset(tmp_path / "nan", {"train": map(Trajectory, GAPS[:2])}, solid=True, **NAMES)
    write_dataset(tmp_path / "nan", {"train": [Trajectory(JUNK[2])]}, solid=MASKS[2], append=True, **NAMES)
    write_dataset(tmp_path / "copy", {"train": open_dataset(tmp_path / "nan")}, static=["solid_distance"], **NAMES)
    for dataset in (open_dataset(tmp_path / name) for name in ("masks", "nan", "copy")):
        assert_array_equal(stacked(dataset), GAPS)
        assert_array_equal(stacked(dataset, "static")[:, 0], [solid_distance(mask, CHANNEL) for mask in MASKS])


def test_what_does_not_fit_a_solid_is_refused(tmp_path):
    late = (Trajectory(JUNK[at], solid=MASKS[at] if at else None) for at in range(2))
    with pytest.raises(OpmixError, match=r"trajectory 1 has a solid.*solid=True"):
        write_dataset(tmp_path / "a", {"train": late}, **NAMES)
    with pytest.raises(OpmixError, match=r"trajectory 0: The solid has shape \(12, 16\)"):
        write_dataset(tmp_path / "a", {"train": [Trajectory(GAPS[1], solid=MASKS[1].T)]}, **NAMES)
    with pytest.raises(OpmixError, match="allow_missing"):  # NaN outside the solid
        write_dataset(tmp_path / "a", {"train": [Trajectory(GAPS[1], solid=np.roll(MASKS[1], 1))]}, **NAMES)
