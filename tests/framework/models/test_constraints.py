import pytest
import torch

from tests.support.data import DOMAINS
from tests.support.models import randomised, rollout_arguments


@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning", "ignore:The ensemble is not calibrated")
@pytest.mark.parametrize("family", ["box", "globe"])
@pytest.mark.parametrize("members", [None, 2])
def test_a_mean_is_kept_and_a_field_stays_positive(toys, family, members):
    arguments = rollout_arguments(toys, family)
    arguments["history"] = (arguments["history"] - 3).relu()
    shares = torch.from_numpy(DOMAINS[family].area_shares()).float()

    def drifts_and_minima(**constraints):
        frames = randomised(toys, families=[family], **constraints).rollout(**arguments, members=members)
        drift = torch.tensordot(frames - arguments["history"][:, -1:], shares, 2)
        return drift.abs().flatten(0, -2).amax(0) > 2e-6, frames.amin((-1, -2)).flatten(0, -2).amin(0) < 0

    for constraints, drifts, goes_below in (
        ({}, [True, True], [True, True]),
        ({"conserve": ["a"], "positive": [f"{family}/b"]}, [False, True], [True, False]),
        ({"conserve": ["a"], "positive": ["a"]}, [False, True], [False, True]),
    ):
        assert [found.tolist() for found in drifts_and_minima(**constraints)] == [drifts, goes_below]
