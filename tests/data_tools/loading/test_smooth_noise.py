import numpy as np
import pytest

import opmix
from data_tools.format.dataset import open_dataset
from data_tools.loading.sampler import Sampler
from data_tools.loading.source import BatchSettings, ShardSource
from framework.placement.device_mesh import DeviceMesh
from framework.training.step import LocalBatch
from launchers.config.composition import compose

GRID = opmix.Grid([opmix.Axis("x", 24, boundary="open"), opmix.Axis("y", 16)])
SOLID = np.hypot(*(points - 0.5 for points in GRID.points())) < 0.2


def write_flow(folder, course, solid=SOLID):
    fields = course(np.arange(20)[:, None, None, None], 7 * GRID.points()[0])
    splits = {"train": [opmix.Trajectory(fields)] * 2}
    opmix.write_dataset(folder, splits, family="flow", fields=["u"], domain=GRID, given_frames=3, solid=solid)
    return folder


def test_it_is_smooth_lasts_through_the_history_and_is_a_share_of_a_frames_change(tmp_path):
    train = open_dataset(write_flow(tmp_path, lambda t, x: 5 * np.sin(x - 0.5 * t)), "train")
    sampler = Sampler([ShardSource(train)], {"flow": 3}, BatchSettings(1, 1, 8), 0, augment=False)
    noise = np.concatenate([LocalBatch.read(sampler.groups(n, 1)[0], 0, DeviceMesh(), 0.1).noise for n in range(8)])
    assert not noise[..., SOLID].any()
    # A wave changes by 2 sin(0.25) of its spread, and a size from 0 to 2 has a mean square of 4/3.
    assert noise[..., ~SOLID].std() == pytest.approx(0.1 * 2 * np.sin(0.25) * (4 / 3) ** 0.5, rel=0.15)
    assert np.corrcoef(noise[:, 0].ravel(), noise[:, 2].ravel())[0, 1] > 0.95
    assert np.corrcoef(noise[..., 0].ravel(), noise[..., -1].ravel())[0, 1] > 0.6  # round the periodic axis


@pytest.mark.parametrize(
    ("course", "solid", "is_used"),
    [
        (lambda t, x: np.sin(x - 0.5 * t), SOLID, True),
        (lambda t, x: np.sin(x - 0.5 * t), None, False),
        (lambda t, x: np.sin(x) * np.exp(-t / 5), SOLID, False),
    ],
)
def test_fitting_uses_it_only_for_a_flow_that_repeats_itself_past_a_body(tmp_path, course, solid, is_used):
    recipe = compose(["recipe=fit", "cluster=local", f"dataset={write_flow(tmp_path, course, solid)}"])
    assert bool(recipe.train.smooth_noise) == is_used
