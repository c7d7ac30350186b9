"""A checkpoint scores data that it was not trained on, in whatever order and under whatever names they come."""

from dataclasses import replace

import numpy as np
import pytest

from framework.evaluation.evaluator import Evaluator
from framework.evaluation.settings import EvaluationSettings
from framework.placement.device_mesh import DeviceMesh
from opmix import OpmixError, Sphere, Trajectory, open_dataset, write_dataset
from tests.support.data import DOMAINS
from tests.support.importing import noise
from tests.support.models import randomised, save


@pytest.fixture
def evaluate(toys, tmp_path):
    save(randomised(toys), tmp_path / "model")

    def scored(trajectories, family=None, settings=None, **about):
        about = {"family": "mine", "domain": DOMAINS["globe"], "fields": "ab", "given_frames": 3} | about
        write_dataset(tmp_path / "d", {"id": trajectories}, **about | {"fields": list(about["fields"])})
        evaluator = Evaluator(tmp_path / "model", settings or EvaluationSettings(), DeviceMesh())
        return evaluator.evaluate(open_dataset(tmp_path / "d"), family)

    return scored


@pytest.mark.parametrize(("fields", "channels"), [("bxa", [1, 0, 0]), ("pq", [0, 1])])
def test_fields_go_by_name_or_else_in_order(toys, tmp_path, evaluate, fields, channels):
    own = open_dataset(toys / "globe", "id")
    expected = Evaluator(tmp_path / "model", EvaluationSettings(), DeviceMesh()).evaluate(own).scores
    changed = [replace(t, fields=t.fields[:, channels]) for t in own]
    result = evaluate(changed, "globe" if fields == "pq" else None, fields=fields, parameters=["rate"])
    needing_train = ("climatology", "acc")  # the other data have no train split
    expected = {name: score for name, score in expected.items() if not name.startswith(needing_train)}
    assert result.scores == expected and "mine is taken as the model's globe." in result.details["notes"]


@pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")
def test_another_grid_with_several_rollouts_from_one_long_trajectory(toys, evaluate):
    sphere = Sphere(11, 16, "equiangular")
    fields = 3 + noise(23, 2, 11, 16)
    settings = EvaluationSettings(max_steps=4, rollouts_per_trajectory=9, params="typical")
    result = evaluate([Trajectory(fields)], settings=settings, domain=sphere)
    windows = np.stack([fields[start : start + 7] for start in (0, 7, 14)])
    errors = (
        randomised(toys).rollout(windows[:, :3], 4, family="globe", domain=sphere, params="typical").detach().numpy()
        - windows[:, 3:]
    )
    assert result.scores["mse"] == pytest.approx((errors**2 * sphere.area_shares()).sum((3, 4)).mean(), rel=1e-5)
    assert any("stand in for rate" in notice.text for notice in result.notices)


@pytest.mark.parametrize(
    ("about", "message"),
    [
        ({"fields": "ac"}, "None of the model's families has the fields"),
        ({"fields": "ac", "family": "globe"}, r"needs \['a', 'b'\]"),
        ({"family": "line"}, "Fine-tune the model for that geometry"),
        ({"domain": DOMAINS["torus"]}, "Several of the model's families have .* torus .* box"),
    ],
)
def test_data_that_fit_no_one_family_are_refused(evaluate, about, message):
    with pytest.raises(OpmixError, match=message):
        evaluate([Trajectory(noise(5, 2, *about.get("domain", DOMAINS["globe"]).shape))], **about)


def test_one_short_trajectory_that_cuts_all_rollouts_short_is_warned_of(evaluate):
    result = evaluate(
        [Trajectory(noise(frames, 2, 7, 12)) for frames in (4, 9, 9)], settings=EvaluationSettings(params="typical")
    )
    (warning,) = (notice.text for notice in result.notices if notice.kind == "short_rollouts")
    assert result.scores["steps"] == 1 and "room for 6" in warning
