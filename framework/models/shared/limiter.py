"""Keep each band of wavenumbers from growing far beyond what the history suggests.

A history shows little of the waves that are faint in it, so a fit may let those grow, and a rollout then blows up.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.bases.basis import Basis
from framework.bases.on_device import constant_like
from framework.models.mixture.fusion import ZeroLinear
from framework.models.shared.scales import Scales

_BANDS = 12  # each is centred at twice the eigenvalue of the one before, and the second at the sample's own
_CENTRES = tuple(range(_BANDS))
_PLACES = tuple(2 * centre / (_BANDS - 1) - 1 for centre in _CENTRES)
_FAINT = 1e-4  # of the mean square change in a frame: the power that any band may have
_MARGIN = 1.0  # at the start, the logarithm of the power that is allowed, over that which is expected
_FEATURES = 6
_HIDDEN = 16


class Envelope(NamedTuple):
    """The power of each band in a history. All but the first are (batch, field, band)."""

    bands: Tensor  # (mode, batch, band): each mode's shares in the bands, which sum to one
    faint: Tensor  # the power that is added to each band's
    log_peak: Tensor
    growth: Tensor  # of the logarithm in the last frame, if that set the peak, and else zero

    @classmethod
    def of(cls, history: Tensor, scales: Scales, basis: Basis) -> "Envelope":
        """Measure standardised fields (*space, time, batch, field)."""
        times, _, fields = history.shape[-3:]
        place = (2 * basis.eigenvalues[:, None] / scales.eigenvalue).clamp(1, 2 ** (_BANDS - 1)).log2()
        bands = (1 - (place[..., None] - constant_like(place, _CENTRES)).abs()).clamp_min(0)
        faint = _FAINT * scales.change[:, :fields, None].square()
        log_power = (band_power(history, bands, basis) + faint[:, None]).log()
        log_peak = log_power.amax(1)
        return cls(bands, faint, log_peak, log_peak - log_power[:, : max(times - 1, 1)].amax(1))


class Limiter(nn.Module):
    """Learns how much power to allow in each band. Below that, a forecast is left exactly as it is."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(_FEATURES, _HIDDEN), nn.GELU(), ZeroLinear(_HIDDEN, 1))

    def forward(self, state: Tensor, step: int, envelope: Envelope, unexplained: Tensor, basis: Basis) -> Tensor:
        """What to take away from a standardised state (*space, batch, field) that was predicted in `step`."""
        peak = envelope.log_peak
        expected_growth = envelope.growth * (step + 1)
        features = [
            (peak - envelope.faint.log()) / 8,
            peak / 8,
            expected_growth.log1p(),
            unexplained[..., None].log().expand_as(peak) / 8,
            constant_like(peak, _PLACES).expand_as(peak),
            torch.full_like(peak, step + 1).log(),
        ]
        allowed = peak + expected_growth + _MARGIN + 8 * self.network(torch.stack(features, -1))[..., 0]
        spectrum = basis.analyse(state)
        excess = ((_power(spectrum, envelope.bands, basis) + envelope.faint).log() - allowed).relu()
        # The cut sets in smoothly, and a large excess is cut back to just above what is allowed.
        return cut_by_band(spectrum, -excess.square() / (1 + excess) / 2, envelope.bands, basis)


def cut_by_band(spectrum: Tensor, log_gains: Tensor, bands: Tensor, basis: Basis) -> Tensor:
    """The values at the points that gains (batch, field, band) take away from a spectrum (mode, part, batch, field)."""
    cuts = -torch.einsum("mbk,bfk->mbf", bands, log_gains).expm1()
    return basis.synthesise(spectrum * cuts[:, None])


def band_power(frames: Tensor, bands: Tensor, basis: Basis) -> Tensor:
    """From (*space, time, batch, field) to the mean square in each band, (batch, time, field, band)."""
    times, _, fields = frames.shape[-3:]
    return _power(basis.analyse(frames.movedim(-3, -2).flatten(-2)), bands, basis).unflatten(1, (times, fields))


def _power(spectrum: Tensor, bands: Tensor, basis: Basis) -> Tensor:
    """From coefficients (mode, part, batch, channel) to the mean square in each band, (batch, channel, band)."""
    return torch.einsum("mbc,mbk->bck", spectrum.square().sum(1) * basis.multiplicities[:, None, None], bands)
