"""The pictures of one rollout, taken as it runs. Their number and size do not grow with it."""

import math

import numpy as np
from torch import Tensor

from data_tools.geometry.domain import Domain
from data_tools.viewing.pictures import as_pixels, is_flat
from framework.evaluation.scoring.scores import FrameChunk

_MOST_ROWS = 256  # of a picture in which time runs down
_MOST_PIXELS = 384  # along a side


class Snapshots:
    """Keeps some of the `leads` of a batch's first rollout: `frames` on a plane, and many of a line or a point."""

    def __init__(self, domain: Domain, leads: range, frames: int) -> None:
        self._domain = domain
        count = min(len(leads), frames if is_flat(domain) else _MOST_ROWS)
        self.leads = np.linspace(leads[-1], leads[0], count).round().astype(int)[::-1].tolist()
        self._frames: dict[str, list[np.ndarray]] = {"truth": [], "prediction": []}

    def add(self, chunk: FrameChunk) -> None:
        """Take the next frames."""
        if kept := [place for place, lead in enumerate(chunk.leads) if lead in self.leads]:
            for name, frames in self._frames.items():
                frames.extend(_pixels(getattr(chunk, name)[0].cpu()[kept], self._domain))

    def pictures(self) -> dict[str, np.ndarray]:
        """The truth and the prediction, each as (field, frame, rows, columns). A line's times are one frame's rows."""
        pictures = {name: np.stack(frames, axis=1) for name, frames in self._frames.items()}
        return {name: pixels if is_flat(self._domain) else pixels[:, None] for name, pixels in pictures.items()}


def picture_of(frames: Tensor, domain: Domain) -> np.ndarray:
    """(time, field, *space) as (field, rows, columns): the last frame, or all the frames of a line or a point."""
    pixels = _pixels(frames, domain)
    return pixels[-1] if is_flat(domain) else pixels.swapaxes(0, 1)


def _pixels(frames: Tensor, domain: Domain) -> np.ndarray:
    pixels = as_pixels(frames.cpu().numpy(), domain)
    stride = math.ceil(max(pixels.shape[2:]) / _MOST_PIXELS)
    return (pixels[..., ::stride, ::stride] if pixels.ndim > 3 else pixels[..., ::stride]).copy()
