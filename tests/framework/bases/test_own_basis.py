"""A user's own basis, named by model.basis."""

import numpy as np
import pytest
import torch

import opmix
from framework.bases.basis import Basis, Kind, Lines, along_lines, as_table
from opmix import Grid, OpmixError
from tests.support.models import randomised, rollout_arguments, save

NAME = f"{__name__}.Legendre"


class Legendre(Basis):
    """Polynomials on a line."""

    @staticmethod
    def serves(domain):
        return isinstance(domain, Grid) and len(domain.shape) == 1

    @staticmethod
    def kind_of(domain, modes):
        return Kind("legendre", modes[0], complex=False, coordinates=1, wraps=(False,))

    def __init__(self, domain, modes, like, coarse):
        self.kind = self.kind_of(domain, modes)
        degrees = np.arange(min(modes[0], *domain.shape, *coarse.shape))
        x = np.linspace(-1, 1, *domain.shape)
        polynomials = [np.polynomial.Legendre.basis(degree) for degree in degrees]
        values, *self._slopes = (as_table(np.stack([p.deriv(n)(x) for p in polynomials], 1), like) for n in range(3))
        self.lines = Lines(torch.linalg.pinv(values), values)
        self.has_mode = np.arange(modes[0]) < len(degrees)
        self.mode_numbers = torch.from_numpy(degrees)
        self.eigenvalues = as_table(degrees * (degrees + 1), like)
        self.multiplicities = as_table(1 / (2 * degrees + 1), like)
        self.coordinates, self.area_shares = as_table(x[:, None], like), as_table(domain.area_shares(), like)

    def finish_analysis(self, values):
        return values.unsqueeze(1)

    def begin_synthesis(self, coefficients):
        return coefficients.squeeze(1)

    def derivatives(self, field):
        return torch.cat([along_lines(table, self.analyse(field)[:, 0]) for table in self._slopes], dim=-1)


def test_it_takes_the_families_that_it_serves_and_needs_trust(toys, tmp_path):
    model = randomised(toys, families=["line", "torus"], basis=NAME)
    kernels = model.experts["0"].backbone.layers[0].dense
    assert list(kernels) == ["legendre", "fourier_fourier"]
    arguments = rollout_arguments(toys, "line")
    model.rollout(**arguments).square().sum().backward()
    assert kernels["legendre"].weight.grad.flatten(1).any(1).tolist() == [True] * 4 + [False] * 2
    save(model, tmp_path / "model")
    with pytest.raises(OpmixError, match=f"would import {NAME}"):
        opmix.load(tmp_path / "model")
    assert torch.equal(opmix.load(tmp_path / "model", trust=True).rollout(**arguments), model.rollout(**arguments))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (NAME, "serves the domain of none"),
        ("framework.bases.basis.Basis", "lacks begin_synthesis"),
        ("no.Such", "imported"),
    ],
)
def test_a_basis_that_cannot_serve_is_refused(toys, name, message):
    with pytest.raises(OpmixError, match=message):
        randomised(toys, families=["torus"], basis=name)
