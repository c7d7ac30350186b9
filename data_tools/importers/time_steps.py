"""Find the one time step of a series, or say where it breaks."""

import numpy as np

from data_tools.errors import OpmixError

_DAYS_IN = {"day": 1.0, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}


def even_step(times: np.ndarray, units: str, label: str, notes: list[str]) -> float:
    """`units` is as in CF, such as "days since 1900-01-01". The origin is not read: it is often no valid date."""
    steps, unit = np.diff(times.astype(np.float64)), units.partition(" since")[0].strip() or "unknown units"
    typical = float(np.median(steps))
    days = _DAYS_IN.get(unit.lower().removesuffix("s"), np.nan)
    if 28 <= typical * days <= 31 and np.ptp(steps) > 0:
        fits, reading = (steps * days >= 28) & (steps * days <= 31), "Frames are monthly, and count as even steps of"
    else:
        rounding = 2 * np.spacing(np.abs(times).max()) if times.dtype.kind == "f" else 0
        fits, reading = np.abs(steps - typical) <= 1e-3 * typical + rounding, "The time step is"
    if not (fits := fits & (steps > 0)).all():
        frame = int(np.argmin(fits))
        raise OpmixError(
            f"{label} has uneven time steps: {steps[frame]:g} from frame {frame} to frame {frame + 1}, where most are "
            f"{typical:g} ({unit}). Give --dt to take the frames as evenly spaced all the same."
        )
    notes.append(f"{reading} {steps.mean():g} {unit}.")
    return float(steps.mean())
