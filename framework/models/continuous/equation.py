"""An equation as a model stores it: its terms, and how it is integrated.

Its units are those of the model: each channel over its root mean square, time in frames, and lengths over the unit of
its `Calculus`.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from framework.bases.calculus import Discretisation
from framework.models.terms import Factor, Form, Product

MOST_TERMS = 96
MOST_SUBSTEPS = 512
# An error below this share of persistence's is a clear gain. Merely smoothing the noise of frames reaches 0.71.
CLEAR_MISFIT = 0.6
_AT_REST = 0.1  # a misfit that a field with no terms has only if it does not change
# Terms that act on each mode of their own field alone. They make up the linear symbol, which is integrated exactly.
SYMBOLS = ("laplacian", "derivative", "differences", "damping", "fractional", "dispersion")


class Monomial(NamedTuple):
    """A power of one parameter. The default is the number one."""

    parameter: int = 0
    power: int = 0


class Term(NamedTuple):
    """One term of the rate of a field: `value` × `monomial` × `form`."""

    field: int
    form: Form
    monomial: Monomial = Monomial()
    value: float = 0.0
    effect: float = 1.0  # the root mean square of what a unit of `value` changes in one frame

    @property
    def key(self) -> tuple[int, Form, Monomial]:
        """What identifies the term within an equation, whatever its value."""
        return self.field, self.form, self.monomial


@dataclass(frozen=True)
class Equation:
    """The equation that was found for one family: its terms, its numerical scheme and its errors."""

    terms: tuple[Term, ...] = ()
    discretisation: Discretisation = field(default_factory=Discretisation)
    order: int = 4  # of the Runge-Kutta scheme: 2 or 4
    substeps: int = 1  # in a frame
    growth_limit: float = 0.0  # modes of higher eigenvalues may not grow: the data say nothing of them
    memory: tuple[float, ...] = ()  # by field: how much of what the modes do not hold is left after a frame
    misfit: tuple[float, ...] = ()  # by field: the error after one frame, over the change in that frame
    errors: tuple[float, ...] = ()  # by field: that error itself
    stands_alone: bool = False  # the trained experts gained nothing on val, and are left out
    keeps_values: bool = False  # in training, where the error of a filled gap would pass for a wrong coefficient

    def __post_init__(self) -> None:
        if len(self.terms) > MOST_TERMS or not 1 <= self.substeps <= MOST_SUBSTEPS:
            raise TypeError(f"an equation has up to {MOST_TERMS} terms and {MOST_SUBSTEPS} substeps")

    def explains(self, field: int) -> bool:
        """Whether an equation was found for a field: it has terms, or is right to have none."""
        return any(term.field == field for term in self.terms) or bool(self.misfit and self.misfit[field] < _AT_REST)

    @property
    def has_patterned_source(self) -> bool:
        """Whether it has a source that is not uniform. With sines, not even the first mode is."""
        sources = [term.form.power for term in self.terms if term.form.kind == "source"]
        return any(mode or any(self.discretisation.sines) for mode in sources)

    def with_values(self, values: Any) -> "Equation":
        """The same terms with other values."""
        pairs = zip(self.terms, values, strict=True)
        return replace(self, terms=tuple(term._replace(value=float(value)) for term, value in pairs))

    def towards(self, other: "Equation", share: float) -> "Equation":
        """Another equation's terms, with values that are a `share` of the way from this one's."""
        values = {term.key: term.value for term in self.terms}
        return other.with_values([share * term.value + (1 - share) * values.get(term.key, 0.0) for term in other.terms])

    def to_json(self) -> dict[str, Any]:
        """The equation as model.json stores it. Only that of data with gaps has `keeps_values`."""
        return {name: value for name, value in asdict(self).items() if value or name != "keeps_values"}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Equation":
        """Read what `to_json` wrote."""
        terms = []
        for place, (kind, products, *rest), monomial, *numbers in content["terms"]:
            read = tuple(Product(tuple(Factor(*one) for one in factors), sign) for factors, sign in products)
            terms.append(Term(place, Form(kind, read, *rest), Monomial(*monomial), *numbers))
        discretisation = Discretisation(**_with_tuples(content["discretisation"]))
        return replace(cls(**_with_tuples({**content, "terms": terms})), discretisation=discretisation)


def _with_tuples(content: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in content.items()}
