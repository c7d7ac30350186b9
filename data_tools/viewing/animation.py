"""A trajectory as an animation."""

import math
import shutil
from collections.abc import Sequence

import numpy as np
from matplotlib import animation, rc_context
from matplotlib.figure import Figure

from data_tools.errors import OpmixError
from data_tools.geometry.domain import Domain
from data_tools.outputs import Output
from data_tools.viewing.pictures import as_pixels, draw, is_flat, limits

_MOST_FRAMES = 200
_MOST_FIELDS = 9
_COLUMNS = 3


class Animation:
    """Collects a trajectory's frames for a .gif or .mp4. Of `total` frames it keeps as many as can be shown."""

    def __init__(self, output: Output, domain: Domain, fields: Sequence[str], total: int) -> None:
        kind = {".gif": "pillow", ".mp4": "ffmpeg"}.get(output.path.suffix.lower())
        if kind is None or (kind == "ffmpeg" and not shutil.which(kind)):
            raise OpmixError(f"{output.path} must end in .gif; or in .mp4, which needs ffmpeg on the PATH.")
        self._output = output
        self._domain = domain
        self._fields = fields[:_MOST_FIELDS]
        self._kind = kind
        self._every = math.ceil(total / _MOST_FRAMES)
        self._seen = 0
        self._frames: list[tuple[str, np.ndarray]] = []

    def add(self, frames: np.ndarray, captions: Sequence[str]) -> None:
        """Append frames (time, field, *space), with a caption for each."""
        for caption, frame in zip(captions, frames, strict=True):
            if self._seen % self._every == 0:
                self._frames.append((caption, as_pixels(frame[:_MOST_FIELDS], self._domain).copy()))
            self._seen += 1

    # Or a matplotlibrc in the working directory, which may be a stranger's, would choose the program to run.
    @rc_context({"animation.ffmpeg_path": "ffmpeg", "animation.ffmpeg_args": [], "text.usetex": False})
    def save(self) -> None:
        """Write the animation, with a panel for each field and one colour scale for all its frames."""
        columns = min(len(self._fields), _COLUMNS)
        rows = math.ceil(len(self._fields) / columns)
        figure = Figure(figsize=(4 * columns, 3.4 * rows + 0.2), dpi=80, layout="constrained")
        title = figure.suptitle(self._frames[0][0])
        drawn = []
        for channel, name in enumerate(self._fields):
            panel = figure.add_subplot(rows, columns, channel + 1)
            panel.set_title(name, parse_math=False)
            scale = limits(np.stack([pixels[channel] for _, pixels in self._frames]))
            drawn.append(draw(panel, self._frames[0][1][channel], *scale))
            if is_flat(self._domain):
                figure.colorbar(drawn[-1])
        writer = animation.writers[self._kind](fps=10)
        with self._output.writing_alone(keep_suffix=True) as draft, writer.saving(figure, str(draft), figure.dpi):
            for caption, pixels in self._frames:
                title.set_text(caption)
                for artist, values in zip(drawn, pixels, strict=True):
                    if is_flat(self._domain):
                        artist.set_data(values)
                    else:
                        artist.set_ydata(values)
                writer.grab_frame()
                figure.set_layout_engine("none")  # or the panels would shift from frame to frame
