"""A linear map from each series' past to its future."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from data_tools.errors import OpmixError
from data_tools.format.dataset import Dataset
from framework.models.baselines.forecasters import DirectForecaster
from framework.models.gaps import nearest_in_time
from framework.models.settings import FamilySpec, ModelSettings

_WINDOWS_AT_ONCE = 1024
_MOST_WINDOWS = 2**15


class Linear(DirectForecaster):
    """One ridge regression for all fields, on the past less its last value. It needs no training.

    Args:
        settings: Only `model.window` matters.
        families: One time series.
        horizon: The frames of one pass.
        ridge: The penalty of the regression, in variances of the training data.
    """

    def __init__(
        self, settings: ModelSettings, families: Sequence[FamilySpec], horizon: int = 96, ridge: float = 0.1
    ) -> None:
        super().__init__(settings, families, horizon)
        if not ridge > 0:
            raise OpmixError(f"model.forecaster.ridge={ridge} must be positive.")
        self._ridge = ridge
        self.regression = nn.Linear(self.views[0].window, horizon, bias=False)

    @property
    def needs_training(self) -> bool:
        """False: `start_from` solves the regression exactly."""
        return False

    @torch.no_grad()
    def start_from(self, datasets: Mapping[str, Dataset]) -> None:
        """Solve the regression on the windows of the train split, for the values of each future that were measured."""
        view = self.views[0]
        dataset = datasets[view.description.family]
        length = view.window + self.horizon
        window_counts = [max(entry.frames - length + 1, 0) for entry in dataset.entries]
        if not any(window_counts):
            raise OpmixError(f"No training trajectory has the {length} frames of model.window and the horizon.")
        stride = math.ceil(sum(window_counts) / _MOST_WINDOWS)
        products = torch.zeros(view.window, length, dtype=torch.float64)  # of the past with the past and the future
        counts = torch.zeros(length, dtype=torch.float64)
        for index, windows in enumerate(window_counts):
            for first in range(0, windows, _WINDOWS_AT_ONCE * stride):
                stop = min(first + _WINDOWS_AT_ONCE * stride, windows) + length - 1
                series = view.fields(torch.from_numpy(np.array(dataset.read(index, first, stop).fields)))
                rows = series.double().unfold(0, length, stride).flatten(0, 1)
                past, future = rows[~rows[:, : view.window].isnan().all(1)].split([view.window, self.horizon], dim=1)
                if past.isnan().any():  # filled as in a forecast
                    past = nearest_in_time(past.T).T
                rows = torch.cat([past, future], dim=1) - past[:, -1:]
                products += rows[:, : view.window].T @ rows.nan_to_num(0)
                counts += (~rows.isnan()).sum(0)
        past, future = (products / counts.clamp_min(1)).split([view.window, self.horizon], dim=1)
        self.regression.weight.copy_(torch.linalg.solve(past + self._ridge * torch.eye(view.window), future).T)

    def ahead(self, history: Tensor) -> Tensor:
        """Predict the horizon of each series from its own past alone."""
        last = history[:, -1:]
        return last + self.regression((history - last).mT).mT
