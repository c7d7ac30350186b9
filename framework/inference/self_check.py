"""Test a model on the last frame that it was given."""

import torch
from torch import Tensor

from framework.models.gaps import measured_changes
from framework.models.model import Model
from framework.models.problem import Problem

_FEWEST_FRAMES = 3  # two show a change, and the third tests it


@torch.no_grad()
def self_check(model: Model, problem: Problem) -> Tensor:
    """The error in forecasting the last given frame from those before, over that of persistence: (batch,).

    It is a mean over the fields that changed, at the points that were measured in that frame. It is NaN if none did,
    or if too few frames have values.
    """
    if problem.view.window < _FEWEST_FRAMES:
        return torch.full_like(problem.params[:, 0], torch.nan)
    earlier = problem.without_last_frame()
    truth = problem.persistence().double()
    shares = torch.from_numpy(problem.domain.area_shares()).to(truth)
    squares = [(frame - truth).square() for frame in (model(earlier, 1).frames[0], earlier.persistence())]
    if (measured := problem.measured) is not None:
        frames_with_values = measured.movedim(0, -3).reshape(-1, len(measured), *truth.shape[-2:]).any(0).sum(0)
        is_tested = measured_changes(measured[-2:])[0] & (frames_with_values >= _FEWEST_FRAMES)
        squares = [some.where(is_tested, 0) for some in squares]
    error, change = (torch.tensordot(shares, some, shares.ndim).sqrt() for some in squares)
    ratios = (error.nan_to_num(torch.inf, torch.inf) / change).where(change > 0, 0)
    return (ratios.sum(1) / (change > 0).sum(1)).to(problem.frames)
