"""The climatology of a short record, against the seasons that the record was made of."""

import numpy as np

import opmix
from data_tools.loading.climatology import Climatology


def test_denoising_brings_a_monthly_climatology_nearer_to_the_true_seasons(tmp_path):
    random = np.random.default_rng(0)
    seasons = 280 + np.multiply.outer(np.cos(np.pi * np.arange(12) / 6), 10 * random.standard_normal((1, 500)))
    record = opmix.Trajectory(np.tile(seasons, (4, 1, 1)) + random.standard_normal((48, 1, 500)))
    about = {"domain": opmix.Grid((opmix.Axis("x", 500),)), "fields": ["t"], "dt": 30.0, "calendar": "360_day"}
    opmix.write_dataset(tmp_path / "d", {"train": [record]}, family="d", time_units="days since 2000-01-01", **about)
    train = opmix.open_dataset(tmp_path / "d")
    plain = Climatology.of(train, ["year"])
    before, after = (np.square(one.means[:, 0] - seasons).mean() for one in (plain, plain.denoised(train)))
    # The mean of four years keeps a quarter of the weather's variance, and 3 of its 12 real harmonics are signal.
    np.testing.assert_allclose([before, after], [1 / 4, 1 / 16], rtol=0.15)
