"""An equation is fitted to measured values alone, and none is claimed for data that follow none."""

import json

import numpy as np
import pytest
import torch

import opmix
from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.continuous.model import ContinuousMixture
from framework.models.settings import FamilySpec
from tests.support.gaps import LINE, TERMS, plume, with_gaps, write_with_gaps
from tests.support.models import model_settings

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


def found(folder, solve, pattern, **about):
    dataset = opmix.open_dataset(write_with_gaps(folder / "data", solve, pattern, **about), "train")
    settings = model_settings(forecaster={"_target_": "continuous"}, window=3)
    model = as_forecaster(ContinuousMixture(settings, [FamilySpec.of(dataset.manifest)]))
    initialise(model, 0)
    model.adopt(json.loads(json.dumps(model.discover({"gappy": dataset}, {}))))
    return model.eval()


def within(share, terms):
    return {field: pytest.approx(own, rel=share) for field, own in terms.items()}


def noisy_plume(random):
    return plume(random) + 0.005 * random.standard_normal((8, 1, 48))


@pytest.mark.parametrize("pattern", ["pixels", "dead pixels", "clouds", "frames"])
def test_the_equation_is_found_across_gaps_and_fills_those_of_a_history(tmp_path, pattern):
    model = found(tmp_path, plume, pattern)
    assert model.terms() == within(2e-3, TERMS)
    random = np.random.default_rng(1)
    exact = np.stack([plume(random) for _ in range(2)])
    history = np.stack([with_gaps(one[:3], pattern, random) for one in exact])
    with torch.inference_mode():
        forecast, alone = (model.rollout(some, 5).numpy() for some in (history, history[1:]))
    expected = np.where(np.isnan(history).all(1, keepdims=True), np.nan, exact[:, 3:])
    np.testing.assert_allclose(forecast, expected, atol=2e-3)
    np.testing.assert_allclose(forecast[1:], alone, atol=1e-5)


def test_gaps_in_a_source_are_no_data_either(tmp_path):
    def heated(random):
        """A source s has the steady state (0.2 − 0.05 ∂xx + ∂x)⁻¹ s."""
        source = plume(random)[-1]
        k = np.arange(25)
        steady = np.fft.irfft(np.fft.rfft(source) / (0.2 + 0.05 * k**2 + 1j * k))
        return {"fields": plume(random) + steady, "static": source}

    assert found(tmp_path, heated, "pixels", static=["s"]).terms() == within(0.01, {"u": TERMS["u"] | {"s": 1}})


@pytest.mark.parametrize("pattern", ["none", "pixels"])
@pytest.mark.parametrize("level", [0, 20], ids=["noise", "a noisy still"])
def test_noise_has_no_equation_and_is_forecast_by_none(tmp_path, level, pattern):
    model = found(tmp_path, lambda random: level * plume(random)[-1] + random.normal(size=(8, 1, 48)), pattern)
    assert model.terms() == {"u": {}} and model.misfit() == {"u": None} and "no equation found" in model.equation()
    history = torch.randn(1, 3, 1, 48)
    torch.testing.assert_close(model.rollout(history, 1), history[:, -1:])  # the experts are untrained
    assert model.needs_training


def test_each_field_has_its_own_verdict(tmp_path):
    def solve(random):
        return np.concatenate([plume(random), random.normal(size=(8, 1, 48))], axis=1)

    model = found(tmp_path, solve, "none", fields=["u", "v"])
    assert model.terms() == within(2e-3, TERMS | {"v": {}})
    assert model.misfit() == {"u": pytest.approx(0, abs=1e-3), "v": None}


def test_an_equation_that_noise_hides_in_one_frame_is_found_by_its_rollouts(tmp_path):
    x = LINE.axes[0].points()

    def slow(random):
        return np.sin(x - 0.03 * np.arange(30)[:, None, None] + random.uniform(0, 7)) + random.normal(
            0, 0.05, (30, 1, 48)
        )

    model = found(tmp_path, slow, "none")
    assert model.misfit()["u"] > 0.6 and model.terms()["u"]["∂x u"] == pytest.approx(-0.3, rel=0.05)


@pytest.mark.slow
def test_a_run_with_a_tenth_of_its_pixels_lost_ends_with_the_true_terms_and_reports_their_misfit(tmp_path):
    dataset = write_with_gaps(tmp_path / "data", noisy_plume, "pixels")
    run = opmix.launch(
        "recipe=continuous", "size=smoke", "cluster=local", f"dataset={dataset}", f"run_dir={tmp_path}/run"
    )
    model = opmix.load(run)
    assert model.trained_steps > 1 and model.terms() == within(0.02, TERMS)
    # The noise of both frames is the error, less what diffusion smooths.
    exact = np.stack([plume(np.random.default_rng(seed)) for seed in range(50)])
    assert model.misfit()["u"] == pytest.approx(1.2 * 0.005 / np.diff(exact, axis=1).std(), rel=0.3)
    assert run.metrics["equations"]["gappy"] == {"lines": [model.equation()], "misfit": model.misfit()}
    report = (run.folder / "report.html").read_text()
    assert f"(misfit {model.misfit()['u']:.2g})" in report and "carry 0%" not in report
