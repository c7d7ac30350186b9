"""The models that come with opmix, on trajectories from solvers that they have never met."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.ndimage import laplace

import opmix
from framework.saving.run_folder import located_model
from launchers.config.composition import compose

PAPER = {"id": 5.15e-3, "ood": 4.23e-2}
RANGES = {"id": ([1e-3, 5e-3, 5e-3], [2e-3, 1e-2, 1e-2]), "ood": ([2e-3, 1e-2, 1e-2], [3e-3, 1.5e-2, 1.5e-2])}


def solved(du, dv, k, random):
    u = np.full((64, 64), 0.95)
    for x, y in random.integers(59, size=(6, 2)):
        u[x : x + 6, y : y + 6] = 0

    def rate(_, state):
        u, v = state.reshape(2, 64, 64)
        bend_u, bend_v = (laplace(field, mode="nearest") * 32**2 for field in (u, v))
        return np.ravel([du * bend_u + u - u**3 - k - v, dv * bend_v + u - v])

    return solve_ivp(rate, (0, 20), np.ravel([u, 1 - u]), t_eval=range(21), rtol=1e-5).y.T.reshape(21, 2, 64, 64)


@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
@pytest.mark.parametrize("split", ["id", pytest.param("ood", marks=pytest.mark.slow)])
def test_opmix_small_beats_the_papers_error_on_diffusion_reaction(split):
    random = np.random.default_rng(0)
    drawn = random.uniform(*RANGES[split], size=(6, 3))
    truth = torch.tensor(np.stack([solved(*row, random) for row in drawn]), dtype=torch.float32)
    params = dict(zip(("Du", "Dv", "k"), torch.tensor(drawn.T), strict=True))
    with torch.no_grad():
        found = opmix.load("opmix-small").rollout(truth[:, :10], 11, family="diffusion_reaction", params=params)
    errors = (found - truth[:, 10:]).square().flatten(1).sum(1) / truth[:, 10:].square().flatten(1).sum(1)
    assert errors.mean() < PAPER[split]


@pytest.mark.parametrize("shape", [(96,), (24, 40)], ids=str)
def test_opmix_base_forecasts_a_drifting_and_spreading_field_with_no_family(shape):
    waves = np.stack(np.meshgrid(*(np.fft.fftfreq(size, 1 / size) for size in shape), indexing="ij"))
    start = np.fft.fftn(np.random.default_rng(0).standard_normal(shape)) * np.exp(-(waves**2).sum(0) / 16)
    rate = -0.1j * waves.sum(0) - 0.002 * (waves**2).sum(0)
    frames = [280 + 40 * np.fft.ifftn(start * np.exp(rate * time)).real for time in range(21)]
    truth = torch.tensor(np.stack(frames), dtype=torch.float32)[None, :, None]
    with torch.no_grad():
        forecast = opmix.load("opmix-base").rollout(truth[:, :10], 11)
    assert (forecast - truth[:, 10:]).norm() < 0.05 * (truth[:, 9:10] - truth[:, 10:]).norm()


@pytest.mark.parametrize(
    ("name", "command"), [("opmix-small", "recipe=small size=paper"), ("opmix-base", "recipe=shared model.width=32")]
)
def test_a_model_is_small_and_is_what_its_recipe_builds(name, command):
    recipe = compose([*command.split(), "cluster=local"])
    model = opmix.load(name)
    trained = [family for family in recipe.data.chosen if family not in recipe.data.left_out]
    assert model.settings == recipe.model and list(model.families) == trained
    assert sum(file.stat().st_size for file in located_model(name).iterdir()) < 10e6


def test_a_folder_of_that_name_comes_first(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "opmix-small").symlink_to(toys / "pretrained")
    assert list(opmix.load("opmix-small").families) == ["box", "torus"]
