import numpy as np
import pytest
import torch
import xarray
import xskillscore

from framework.evaluation.scoring.ensemble_scores import EnsembleScores
from framework.evaluation.scoring.scores import FrameChunk
from opmix import Axis, Grid

DIMS = ["member", "sample", "time", "field", "x"]


def test_the_crps_and_the_ranks_are_those_of_xskillscore():
    members = torch.randn(5, 2, 3, 1, 40)
    truth = 0.3 + torch.randn(2, 3, 1, 40)
    scores = EnsembleScores(Grid((Axis("x", 40),)))
    for leads in (slice(2), slice(2, 3)):
        scores.add(FrameChunk(*[None] * 5, truth[:, leads], members[0, :, leads], members[:, :, leads], None))
    forecasts, observed = xarray.DataArray(members, dims=DIMS), xarray.DataArray(truth, dims=DIMS[1:])
    # Its CRPS counts each member's distance from itself, which the fair one leaves out.
    distances = abs(forecasts - forecasts.rename(member="other")).mean(["member", "other", "x"])
    fair = xskillscore.crps_ensemble(observed, forecasts, dim="x") - distances / 2 / (5 - 1)
    assert scores.rows()["crps_by_lead"] == pytest.approx(fair.values, abs=1e-5)
    ranks = xskillscore.rank_histogram(observed, forecasts, dim=DIMS[2:]).transpose("sample", ...)
    assert scores.rows()["rank_histogram"] == pytest.approx(ranks.values / 120)
    assert scores.rows()["ensemble_variance_by_lead"] == pytest.approx(
        np.var(members.numpy(), 0, ddof=1).mean(-1), 1e-5
    )
