"""The one catalogue of the kinds of term. The search enumerates its forms, and the shared network builds its tensors.

A kind is written once, for any channels. The search fills its slots with all the channels of a family. The network
fills them with `OWN`, the field whose equation it is, and `OTHER`, which stands for each token in turn.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

OWN, OTHER = 0, 1
Channels = Sequence[int]
_U, _V = (OWN,), (OTHER,)


class Factor(NamedTuple):
    """A linear operator on one channel, and then perhaps a pointwise function. Channels count fields, then inputs."""

    channel: int
    along: int | None = None  # the direction of a first derivative
    laplacians: int = 0  # −1 inverts the Laplacian
    function: str = ""  # "sin", "cos" or "abs"


class Product(NamedTuple):
    """Factors that are multiplied at each point, and a sign."""

    factors: tuple[Factor, ...]
    sign: int = 1


class Form(NamedTuple):
    """The shape of a term, without its coefficient.

    | kind | is |
    |---|---|
    | "products" | the sum of `products`; its derivative `along` a direction, or that `power` of its Laplacian |
    | "mean" | the mean of that sum over space |
    | "source" | the basis function numbered `power` |
    | "laplacian" | that `power` of the Laplacian, on the field itself |
    | "derivative" | its derivative of order `power`, `along` one axis or summed over all |
    | "differences" | its Laplacian by second differences on the training grid |
    | "damping" | a decay of its modes past `power` sixths of the highest |
    | "fractional" | −(−Δ)^`power` on the field itself, for any power above 0 |
    | "dispersion" | the derivative of (−Δ)^`power` on it, along the last axis |
    """

    kind: str
    products: tuple[Product, ...] = ()
    along: int | None = None
    power: float = 0

    @property
    def factors(self) -> list[Factor]:
        """The factors of all its products."""
        return [factor for product in self.products for factor in product.factors]


class Space(NamedTuple):
    """The directions of a domain: those along which a channel can be differentiated, and those for a whole product."""

    directions: Sequence[int]
    outer: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of term.

    Attributes:
        example: One of its forms, for channels u and v.
        degree: The order of product that a search must allow for it.
        forms: Lists its forms, from a `Space` and the channels that may fill each of its slots.
        searched: For each slot, which of a family's channels the search tries. None if the search leaves it out.
        fitted: The network's uses of it, by the names of their weights: what fills each slot.
    """

    example: str
    degree: int
    forms: Callable[..., Iterable[Form]]
    searched: tuple[str, ...] | None
    fitted: Mapping[str, tuple[Channels, ...]] = field(default_factory=dict)


def product_of(*factors: Factor) -> Form:
    """The form that is one product."""
    return Form("products", (Product(factors),))


def _values(channels: Channels, laplacians: int = 0) -> list[Factor]:
    return [Factor(channel, laplacians=laplacians) for channel in channels]


def _slopes(space: Space, channels: Channels, laplacians: int = 0) -> list[Factor]:
    return [Factor(channel, along, laplacians) for channel in channels for along in space.directions]


def _between(*groups: Sequence[Factor]) -> Iterator[Form]:
    return itertools.starmap(product_of, itertools.product(*groups))


def _unordered(*groups: Sequence[Factor]) -> Iterator[Form]:
    """Like `_between`, without the products that only change the order of their factors."""
    return (form for form in _between(*groups) if form.factors == sorted(form.factors))


def _power(channel: int, exponent: int) -> Form:
    return product_of(*[Factor(channel)] * exponent)


def _dot(space: Space, first: int, second: int, laplacians: int = 0) -> Form:
    pairs = ((Factor(first, along, laplacians), Factor(second, along)) for along in space.directions)
    return Form("products", tuple(map(Product, pairs)))


def _bracket(first: int, second: int) -> Form:
    pairs = ((Factor(first, along, -1), Factor(second, 1 - along)) for along in range(2))
    return Form("products", tuple(map(Product, pairs, (1, -1))))


# The commonest first. With many channels, the search leaves out the later ones.
KINDS = (
    Kind("u", 1, lambda space, us: _between(_values(us)), searched=("channels",)),
    Kind(
        "∂x u, Δu, ∂x Δ⁻¹u",
        1,
        lambda space, us, vs: _between([*_slopes(space, us), *_values(vs, 1), *_slopes(space, vs, -1)]),
        searched=("channels", "fields"),
        fitted={"slope": (_V, ())},
    ),
    Kind("∂x Δu", 1, lambda space, us: _between(_slopes(space, us, 1)), searched=("fields",)),
    Kind(
        "u v",
        2,
        lambda space, us, vs: _unordered(_values(us), _values(vs)),
        searched=("channels", "channels"),
        fitted={"square": (_V, _V), "product": (_U, _V)},
    ),
    Kind(
        "u ∂x v",
        2,
        lambda space, us, vs: _between(_values(us), _slopes(space, vs)),
        searched=("channels", "channels"),
        fitted={"self advection": (_V, _V), "advection": (_V, _U), "compression": (_U, _V)},
    ),
    Kind(
        "∇Δ⁻¹u × ∇v",
        2,
        lambda space, us, vs: (_bracket(u, v) for u in us for v in vs if len(space.directions) == 2),
        searched=("fields", "channels"),
    ),
    Kind(
        "∂x(u v)",
        2,
        lambda space, us: (form._replace(along=n) for n in space.outer for form in _unordered(*[_values(us)] * 2)),
        searched=("channels",),
    ),
    Kind(
        "∇u · ∇v",
        2,
        lambda space, us, vs: (_dot(space, u, v) for u in us for v in vs if u <= v),
        searched=("channels", "channels"),
        fitted={"gradient product": (_U, _V)},
    ),
    Kind("mean(|∇u|²)", 2, lambda space, us: (_dot(space, u, u)._replace(kind="mean") for u in us), ("fields",)),
    Kind(
        "u² v",
        3,
        lambda space, *slots: _unordered(*map(_values, slots)),
        searched=("fields", "fields", "fields"),
        fitted={"cube": (_V, _V, _V), "squared first": (_U, _U, _V), "squared second": (_U, _V, _V)},
    ),
    Kind(
        "sin(u)",
        2,
        lambda space, us: (product_of(Factor(u, function=name)) for u in us for name in ("sin", "cos")),
        searched=("angles",),
    ),
    Kind("u |u|", 2, lambda space, us: (product_of(Factor(u), Factor(u, function="abs")) for u in us), ("signed",)),
    Kind(
        "u Δv",
        2,
        lambda space, us, vs: _between(_values(us), _values(vs, 1)),
        searched=("channels", "fields"),
        fitted={"diffusion": (_V, _U), "cross diffusion": (_U, _V)},
    ),
    Kind("Δ(u³)", 3, lambda space, us: (_power(u, n)._replace(power=1) for u in us for n in (2, 3)), ("fields",)),
    Kind("Δ²(u²)", 2, lambda space, us: (_power(u, 2)._replace(power=n) for u in us for n in (2, 3)), ("fields",)),
    Kind("u⁴", 3, lambda space, us: (_power(u, n) for u in us for n in (4, 5)), ("fields",)),
    Kind("∂x(u³)", 3, lambda space, us: (_power(u, 3)._replace(along=n) for u in us for n in space.outer), ("fields",)),
    Kind("∇Δ⁻¹u · ∇v", 2, lambda space, us: (_dot(space, u, v, -1) for u in us for v in us), ("fields",)),
    Kind(
        "∂x u ∂y v",
        2,
        lambda space, us: _unordered(*[_slopes(space, us)] * 2) if len(space.directions) > 1 else (),
        searched=("channels",),
    ),
    Kind(
        "∂x Δ⁻¹u ∂y v",
        2,
        lambda space, us, vs: _between(_slopes(space, us, -1), _slopes(space, vs)),
        searched=None,  # which has the two sums of these that a rotation leaves alone
        fitted={"potential advection": (_V, _U)},
    ),
)


def fitted_forms(directions: int) -> dict[str, list[Form]]:
    """The network's forms of `OWN` and `OTHER`, by name. Those of one name differ in direction, and share a weight."""
    space = Space(range(directions))
    return {name: list(kind.forms(space, *slots)) for kind in KINDS for name, slots in kind.fitted.items()}
