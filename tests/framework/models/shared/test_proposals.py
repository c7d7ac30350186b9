"""The network's products are the catalogue's forms, and its fits tell the search which of them an equation has."""

import numpy as np
import pytest
import torch

from framework.models.shared.products import Products
from framework.models.shared.proposals import form_scores
from framework.models.terms import OTHER, OWN, Factor, product_of
from opmix import Axis, Grid
from tests.support.shared import drifting, problem_of_history, shared_model


@pytest.mark.parametrize("directions", [0, 1, 2, 3])
def test_rows_and_their_sum_are_the_forms_multiplied_out(directions):
    products = Products(directions, only_linear=False)
    generator = torch.Generator().manual_seed(0)
    needed = sorted({one._replace(channel=OTHER) for form in products.forms for one in form.factors}, key=str)
    factors = {one: torch.randn(1, 3, 2, 5, generator=generator, dtype=torch.float64) for one in needed}
    expected = torch.zeros(1, 2, len(products.forms), 3, 2, 5, dtype=torch.float64)
    for field, place, token in np.ndindex(expected.shape[1:4]):
        tokens = {OWN: field, OTHER: token}
        for some, sign in products.forms[place].products:
            values = [factors[one._replace(channel=OTHER)][:, tokens[one.channel]] for one in some]
            expected[:, field, place, token] += sign * torch.stack(values).prod(0)
    alone, paired = products.rows(factors, fields=2)
    rows = torch.cat([*(row[:, None].expand(-1, 2, -1, -1) for row in alone), *paired], 2)
    torch.testing.assert_close(rows, expected.flatten(2, 4))
    coefficients = torch.randn(expected.shape[:-1], generator=generator, dtype=torch.float64)
    total = (coefficients[..., None] * expected).sum((2, 3, 4))
    torch.testing.assert_close(products.combined(factors, coefficients), total)


@pytest.mark.parametrize("partners", [None, 1])
def test_the_true_product_scores_highest(partners, toys):
    """The fields are w, v and u. v is carried by u, as ∂t v = −0.02 u ∂x v, while w and u stand still."""
    w, u = (drifting((64,), 1, seed)[0, 0] for seed in (1, 2))
    u = (u - u.mean()) / np.abs(u).max()
    slope = np.fft.irfft(1j * np.arange(33)[:, None] * np.fft.rfft(np.eye(64), axis=0), axis=0)
    step = torch.matrix_exp(torch.from_numpy(-0.02 * u[:, None] * slope)).numpy()
    v = [np.linalg.matrix_power(step, time) @ drifting((64,), 1, 3)[0, 0] for time in range(3)]
    history = torch.tensor(np.array([[w, one, u] for one in v]))[None].float()
    model = shared_model(toys, limits={"partners": partners}).requires_grad_(False)
    identified = model.prepare(problem_of_history(model, history, Grid([Axis("x", 64)])))
    forms = [
        product_of(Factor(first), Factor(second, along))
        for first in range(3)
        for second in range(3)
        for along in (None, 0)
    ]
    unknown = product_of(Factor(1, function="sin"))
    scores = form_scores(identified, [unknown, *forms], directions=1)[0, 1]
    assert scores[0].isnan()
    assert forms[scores[1:].nan_to_num().argmax()] == product_of(Factor(2), Factor(1, 0))
