"""Write a system as text, in the physical units of its data."""

from dataclasses import replace

from data_tools.format.statistics import Moments
from framework.bases.selection import direction_names
from framework.models.continuous.wording import physical_terms, sum_of_terms
from framework.models.settings import FamilySpec, ModelSettings
from framework.models.view import FamilyView
from framework.models.zero_shot.equation.system import CONSTANT, System


def lines_of_system(system: System) -> list[str]:
    """One line for each given field, such as ∂t u = −1 u ∂x u + 0.01 Δu + f(x)   (misfit 0.002).

    A coefficient that varies in space is written a1(x), and a forcing that was not given f(x) or f(x, t).
    """
    record = system.record
    place = ", ".join(direction_names(record.view.domain))
    sources = [term for term in system.equation.terms if term.form.kind == "source"]
    others = tuple(term for term in system.equation.terms if term not in sources)
    plain = physical_terms(replace(system.equation, terms=others), record.view)
    varying = physical_terms(replace(system.equation, terms=tuple(system.varying_terms)), _with_patterns(system, place))
    lines = []
    for field, misfit in zip(record.searched, system.equation.misfit, strict=True):
        name = record.view.description.fields[field]
        own = [term for term in sources if term.field == field]
        unit = record.scales[field] / record.view.description.dt
        if constant := sum(term.value * unit for term in own if term.form == CONSTANT):
            plain[name][""] = constant
        parts = [sum_of_terms(plain[name]), *varying[name]]
        if system.source or any(term.form != CONSTANT for term in own):
            parts.append(f"f({place}, t)" if system.source and system.source.frequency else f"f({place})")
        rate = " + ".join(parts).removeprefix("0 + ")
        lines.append(f"∂t {name} = {rate}   (misfit {misfit:.2g})".replace("∂t ∂t ", "∂t² "))
    return lines


def _with_patterns(system: System, place: str) -> FamilyView:
    """The record's view, with the varying coefficients as further channels."""
    view = system.record.view
    if not system.varying:
        return view
    names = (*view.description.forcing, *(f"a{number + 1}({place})" for number in range(len(system.varying))))
    ones = (1.0,) * len(names)
    statistics = {**view.spec.statistics, "forcing": Moments(ones, ones, ones, ones, ones)}
    return FamilyView(FamilySpec(replace(view.description, forcing=names), statistics), ModelSettings())
