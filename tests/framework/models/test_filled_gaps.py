"""What is measured from data with gaps is what the whole data would give."""

import numpy as np
import pytest
import torch

from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.mixture.model import Mixture
from framework.models.settings import FamilySpec
from launchers.config.autoconfig import needed_modes
from opmix import Axis, Grid, open_dataset
from tests.support.gaps import plume, write_with_gaps
from tests.support.models import model_settings
from tests.support.shared import drifting

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


def mixture_for(folder, pattern, **settings):
    dataset = open_dataset(write_with_gaps(folder / "data", plume, pattern))
    model = as_forecaster(Mixture(model_settings(**settings), [FamilySpec.of(dataset.manifest)]))
    initialise(model, 0)
    return model


@pytest.mark.parametrize("pattern", ["none", "pixels", "frames"])
def test_gaps_do_not_change_the_modes_that_the_data_need(tmp_path, pattern):
    def two_waves(random):
        x = 2 * np.pi * np.arange(128) / 128 - 0.1 * np.arange(8)[:, None, None] + random.uniform(0, 7)
        return np.sin(x) + 0.1 * np.sin(10 * x)

    folder = write_with_gaps(tmp_path / "data", two_waves, pattern, domain=Grid((Axis("x", 128),)))
    assert needed_modes(open_dataset(folder)) == 24  # ten cosines, ten sines and the mean, in steps of eight


def test_a_field_that_is_measured_in_every_other_frame_is_not_taken_for_constant(tmp_path):
    assert not mixture_for(tmp_path, "frames").view().has_constants


def test_a_conserved_mean_is_that_of_the_measured_values(tmp_path):
    history = 5 + drifting((48,), 2, speed=0.05)[None]
    mean = history.mean()
    history[:, 1, :, :6] = np.nan
    forecast = mixture_for(tmp_path, "none", conserve=["u"]).rollout(history, 2)
    torch.testing.assert_close(forecast.mean(-1).flatten(), torch.full((2,), mean))
