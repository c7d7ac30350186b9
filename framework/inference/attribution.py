"""Which experts of a mixture made each forecast, in figures and in words."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_tools.geometry.domain import Grid
from data_tools.notices import Notice
from data_tools.trajectory import Description
from data_tools.units import step_unit

_CARRIES_ABOVE = 0.5  # the equation's share
_LEAST_NAMED = 0.005  # a smaller share would print as 0%
_MOST_EQUATIONS = 3  # that are printed


class Attribution(NamedTuple):
    """How a mixture made the forecast of one sample."""

    shares: dict[str, float]  # by expert, as a mean over the leads and the fields
    equation: str | None  # if one was found, with a line for each field

    @property
    def is_carried_by_equation(self) -> bool:
        """Whether an equation made most of the forecast."""
        return self.equation is not None and self.shares.get("equation", 0) > _CARRIES_ABOVE

    def to_text(self) -> str:
        """The same as one text, which can lie in an array among a rollout's scores."""
        return json.dumps(self, ensure_ascii=False)

    @classmethod
    def from_text(cls, text: str) -> "Attribution":
        """The inverse of `to_text`."""
        return cls(*json.loads(text))


def mean_shares(attributions: Sequence[Attribution]) -> dict[str, float]:
    """Each expert's mean share of some forecasts, the largest first."""
    means: defaultdict[str, float] = defaultdict(float)
    for attribution in attributions:
        for name, share in attribution.shares.items():
            means[name] += share / len(attributions)
    return dict(sorted(means.items(), key=lambda item: -item[1]))


def shares_in_words(shares: Mapping[str, float]) -> str:
    """Such as "equation 97%, network 3%"."""
    return ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share > _LEAST_NAMED)


def attribution_notices(attributions: Sequence[Attribution], description: Description) -> list[Notice]:
    """A note of the experts' shares, and one of the first few equations that carried a forecast of these data."""
    if not attributions:
        return []
    count = len(attributions)
    which = "the forecast" if count == 1 else f"the {count} forecasts"
    notices = [Notice.note("experts", f"Shares of {which}: {shares_in_words(mean_shares(attributions))}.")]
    samples_of: defaultdict[str, list[int]] = defaultdict(list)
    for sample, attribution in enumerate(attributions):
        if attribution.equation and attribution.is_carried_by_equation:
            samples_of[attribution.equation].append(sample)
    if not samples_of:
        return notices
    carried = sum(map(len, samples_of.values()))
    which = which if carried == count else f"{carried} of {which}"
    lines = [f"An equation carried {which}{_units_in_words(description)}:"]
    for equation, (first, *others) in list(samples_of.items())[:_MOST_EQUATIONS]:
        if 1 + len(others) < count:
            lines.append(f"  sample {first}{f' and {len(others)} more' if others else ''}:")
        lines += [f"    {line}" for line in equation.splitlines()]
    if len(samples_of) > _MOST_EQUATIONS:
        lines.append(f"  and {len(samples_of) - _MOST_EQUATIONS} more equation(s).")
    return [*notices, Notice.note("equation", "\n".join(lines))]


def _units_in_words(description: Description) -> str:
    """The units of time and length that are known. Data that state no step or spacing count frames and cells."""
    units = {"t": step_unit(description.time_units) or ("frames" if description.dt == 1 else "")}
    for axis in description.domain.axes if isinstance(description.domain, Grid) else ():
        units[axis.name] = description.units.get(axis.name) or ("cells" if axis.spacing == 1 else "")
    known = [f"{name} in {unit}" for name, unit in units.items() if unit]
    return f", with {', '.join(known)}" if known else ""
