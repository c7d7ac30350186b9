"""Take data at the time step of a model: as they are, or by every k-th frame; or refuse them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from data_tools.errors import OpmixError
from data_tools.notices import Notice
from data_tools.trajectory import Description, Trajectory
from data_tools.units import conversion, months_in, step_unit

_SAME_STEP = 0.005  # times are often stored rounded
EVEN = 0.15  # months differ by a tenth
_REMEDY = (
    "If that is not the data's true step, correct their times, or give it with --dt to `opmix predict` or "
    "`opmix import`. Otherwise fine-tune the model on these data, or train one with recipe=continuous, which takes "
    "any step."
)

ReadFrames = Callable[[int, int], Trajectory]  # of one trajectory, from a start to a stop


class TimeStep:
    """The time step of a model beside that of some data. Data of which no stride gives a fixed step are refused.

    Attributes:
        step: The model's time step, in the data's units.
        stride: The frames of the data in one step of the model.
        params: The data's step as the parameter dt, if the model reads that and the data do not have it.
        param_scales: The factor that takes a trajectory's own dt to the model's unit of time, if the model reads it.
        notices: What the user should know of that.
    """

    def __init__(
        self, model: Description, data: Description, takes_any_step: bool, is_told: bool = False, is_stated: bool = True
    ) -> None:
        """Compare the steps. A model that `is_told` each trajectory's step reads it as the parameter dt.

        Unless it `is_stated`, the data's step is only a guess.
        """
        self._model = model
        self._data = data
        self._is_stated = is_stated
        has_dt = (is_told and is_stated) or ("dt" in model.parameters and "dt" in data.parameters)
        self._is_fixed = not (takes_any_step or has_dt or model.steady or data.steady)
        self.step = 0.0 if model.steady else self._in_units_of_data()
        self.param_scales = {"dt": model.dt / self.step} if is_told and self.step else {}
        self.params: dict[str, float] = {}
        if has_dt and "dt" not in data.parameters:
            self.params, self.step = {"dt": data.dt * self.param_scales.get("dt", 1)}, data.dt
        self.stride = 1
        self.notices: list[Notice] = []
        stride = self._whole_stride()
        if self._is_fixed and not stride:
            remedy = "Give each trajectory's step as the parameter dt." if "dt" in model.parameters else _REMEDY
            raise OpmixError(f"{self._difference(data.dt)}, which is no whole number of the data's frames. {remedy}")
        if stride == 1 or self._is_fixed:
            self.step = stride * data.dt
            self.stride = stride
        if self.stride > 1:
            text = f"{self._difference(data.dt)}, so it takes one frame in every {stride}."
            self.notices.append(Notice.note("time_step", text))

    @property
    def usual_interval(self) -> float:
        """The data's step over the model's, for a model in continuous time; 1 if they state none."""
        return self._data.dt / self.step if self._is_stated and self.step else 1.0

    def step_of(self, own: float | None, times: np.ndarray) -> float:
        """The time between a trajectory's predicted frames: the model's step, unless that reads its `own`, as dt."""
        is_read = own is not None and "dt" in self._model.parameters and len(times) > 1
        return own if own and is_read and math.isclose(own, np.diff(times).mean(), rel_tol=0.02) else self.step

    def read(self, frames: ReadFrames, first: int, count: int) -> Trajectory:
        """Read `count` frames, a step of the model apart, from the frame `first` of the data on."""
        if self.stride == 1:
            return frames(first, first + count)
        # One by one, so that memory does not grow with the stride.
        pieces = [frames(frame, frame + 1) for frame in range(first, first + count * self.stride, self.stride)]
        names = [name for name in ("fields", "times", "forcing") if getattr(pieces[0], name) is not None]
        joined = {name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in names}
        return replace(pieces[0], **joined)  # type: ignore[arg-type]

    def require_in_each(self, beginnings: Iterable[Trajectory]) -> None:
        """Refuse trajectories whose own step, the parameter dt, differs. It takes their first frames, if need be."""
        for frames in beginnings if self._is_fixed and "dt" in self._data.parameters else ():
            own = frames.params["dt"]
            gaps = np.diff(frames.times if frames.times is not None else [])
            is_step = len(gaps) > 0 and math.isclose(own, gaps.mean(), rel_tol=EVEN)
            if is_step and not math.isclose(own, self._data.dt, rel_tol=_SAME_STEP):
                raise OpmixError(f"{self._difference(own)}: each trajectory has a step of its own. {_REMEDY}")

    def unevenness(self, intervals: np.ndarray) -> list[Notice]:
        """A warning if the `intervals` of a Batch are not the fixed step that the model takes them for."""
        if not self._is_fixed or (np.abs(intervals - 1) <= EVEN).all():
            return []
        text = (
            "the frames are unevenly spaced, and the model takes them as even. recipe=continuous follows their times."
        )
        return [Notice.warning("time_step", text)]

    def _in_units_of_data(self) -> float:
        trained, given = (step_unit(description.time_units) for description in (self._model, self._data))
        if (convert := conversion(trained, given)) is None:
            found = f"The data count time in {given}, and the model in {trained}, which do not convert."
            raise OpmixError(f"{found} Give the data's time step in the model's units, with --dt.")
        return self._model.dt * convert.scale

    def _whole_stride(self) -> int:
        """The frames of the data that make one step of the model; or zero, if no whole number does."""
        data = self._data
        if data.steady:  # one frame has no step
            return 0
        months, own_months = (months_in(step, data.time_units) for step in (self.step, data.dt))
        ratio = months / own_months if months and own_months else self.step / data.dt
        return round(ratio) if math.isclose(ratio, round(ratio), rel_tol=_SAME_STEP) else 0

    def _difference(self, step_of_data: float) -> str:
        given = f"{step_of_data:g} {step_unit(self._data.time_units)}".strip()
        trained = f"{self._model.dt:g} {step_unit(self._model.time_units)}".strip()
        return f"The data's time step is {given}, but the model steps by {trained}"
