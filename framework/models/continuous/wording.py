"""Write an equation as text, in the physical units of its data."""

from collections.abc import Mapping, Sequence

from data_tools.geometry.domain import Grid
from framework.bases.calculus import length_unit
from framework.bases.selection import direction_names
from framework.models.continuous.equation import Equation, Term
from framework.models.continuous.units import scales_of
from framework.models.terms import Factor, Form
from framework.models.view import FamilyView

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def physical_terms(equation: Equation, view: FamilyView) -> dict[str, dict[str, float]]:
    """For each field, the coefficient of each term of its rate, by the term's text."""
    words = _Words(equation, view)
    terms: dict[str, dict[str, float]] = {field: {} for field in view.description.fields}
    for term in equation.terms:
        text, factor = words.of_term(term)
        own = terms[view.description.fields[term.field]]
        own[text] = own.get(text, 0.0) + term.value * factor
    return terms


def misfits_of(equation: Equation, view: FamilyView) -> dict[str, float | None]:
    """Each field's misfit, or None if no equation was found for it."""
    fields = enumerate(view.description.fields)
    return {field: equation.misfit[number] if equation.explains(number) else None for number, field in fields}


def lines_of(equation: Equation, view: FamilyView) -> list[str]:
    """One line for each field, such as ∂t u = −1 u ∂x u + 0.01 Δu   (misfit 0.002)."""
    misfits = misfits_of(equation, view)
    lines = []
    for field, terms in physical_terms(equation, view).items():
        if misfits[field] is None:
            lines.append(f"{field}: no equation found, since none clearly beats persistence")
        else:
            lines.append(f"∂t {field} = {sum_of_terms(terms)}   (misfit {misfits[field]:.2g})")
    return lines


def sum_of_terms(terms: Mapping[str, float]) -> str:
    """The sum of some terms, given their coefficients by their texts."""
    parts = [f"{'−' if value < 0 else '+'} {abs(value):.4g} {text}".strip() for text, value in terms.items()]
    return " ".join(parts).removeprefix("+ ") or "0"


def _raised(text: str, power: float) -> str:
    """The text with a power as a superscript. The power zero leaves nothing."""
    if not power:
        return ""
    return text if power == 1 else text + str(power).translate(_RAISED)


class _Words:
    """Writes terms. Each method gives a text, and the factor by which the model's units exceed the physical ones."""

    def __init__(self, equation: Equation, view: FamilyView) -> None:
        self._view = view
        self._chosen = equation.discretisation
        self._names = view.description.fields + view.description.static + view.description.forcing
        self._directions = direction_names(view.domain)
        self._scales = scales_of(view)
        self._unit = length_unit(view.domain)

    def of_term(self, term: Term) -> tuple[str, float]:
        description = self._view.description
        text, factor = self._of_form(term.form, term.field)
        if power := term.monomial.power:
            text = f"{_raised(description.parameters[term.monomial.parameter], power)} {text}".strip()
            factor /= float(self._view.spec.statistics["parameters"].typical()[term.monomial.parameter]) ** power
        return text, factor * self._scales[term.field] / description.dt

    def _of_form(self, form: Form, field: int) -> tuple[str, float]:
        name, scale = self._names[field], self._scales[field]
        if form.kind == "source":
            return self._of_mode(int(form.power))
        if form.kind == "laplacian":
            return _raised("Δ", form.power) + name, self._unit ** (2 * form.power) / scale
        if form.kind == "differences":
            return f"Δₕ{name}", self._unit**2 / scale
        if form.kind == "damping":
            return f"damping({name}, {form.power}/6)", 1 / scale
        if form.kind == "fractional":
            return f"(−Δ)^{form.power:.4g} {name}", -(self._unit ** (2 * form.power)) / scale
        if form.kind == "dispersion":
            return f"∂{self._directions[-1]} (−Δ)^{form.power:.4g} {name}", self._unit ** (2 * form.power + 1) / scale
        if form.kind == "derivative":
            along = self._directions if form.along is None else [self._directions[form.along]]
            operator = " + ".join(_raised(f"∂{direction}", form.power) for direction in along)
            return f"({operator}){name}" if len(along) > 1 else f"{operator} {name}", self._unit**form.power / scale
        products = [(self._of_product(factors), sign) for factors, sign in form.products]
        text = " ".join(f"{'+' if sign > 0 else '−'} {words}" for (words, _), sign in products).removeprefix("+ ")
        factor = products[0][0][1]
        if form.kind == "mean":
            return f"mean({text})", factor
        if form.along is not None:
            return f"∂{self._directions[form.along]}({text})", factor * self._unit
        if form.power:
            return f"{_raised('Δ', form.power)}({text})", factor * self._unit ** (2 * form.power)
        return f"({text})" if len(products) > 1 else text, factor

    def _of_product(self, factors: Sequence[Factor]) -> tuple[str, float]:
        words = []
        total = 1.0
        for factor in dict.fromkeys(factors):
            text = self._names[factor.channel]
            count = factors.count(factor)
            if factor.function:
                words.append(f"{factor.function}({text})")
                continue
            text = _raised("Δ", factor.laplacians) + text
            if factor.along is not None:
                text = f"∂{self._directions[factor.along]} {text}"
            words.append(_raised(f"({text})" if count > 1 and " " in text else text, count))
            derivatives = 2 * factor.laplacians + (factor.along is not None)
            total *= (self._unit**derivatives / self._scales[factor.channel]) ** count
        return " ".join(words), total

    def _of_mode(self, mode: int) -> tuple[str, float]:
        domain = self._view.domain
        if not isinstance(domain, Grid):
            return f"mode({mode})" if mode else "", 1.0
        words: list[str] = []
        factor = 1.0
        axes = list(zip(domain.axes, self._chosen.modes, self._chosen.sines, strict=True))
        for axis, highest, has_sines in reversed(axes):
            if axis.periodic:
                mode, place = divmod(mode, 2 * highest + 2)
                is_sine = place > highest
                half_waves = 2 * (place % (highest + 1))
            else:
                mode, place = divmod(mode, highest if has_sines else min(highest + 1, axis.size))
                is_sine = has_sines
                half_waves = place + has_sines
            if half_waves:
                position = f"({axis.name} {-axis.origin:+g})" if axis.origin else axis.name
                words.insert(0, f"{'sin' if is_sine else 'cos'}({half_waves / axis.length:.4g}π {position})")
                factor *= 2**0.5
        return " ".join(words), factor
