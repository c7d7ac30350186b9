"""Recipes resolve to the settings, and start with the losses, that were recorded for them."""

import pytest

from launchers.config.catalogue import choices
from tests.support import recorded


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    recorded.write_inputs(folder)
    return folder


@pytest.mark.parametrize("size", recorded.SIZES)
def test_each_recipe_resolves_to_its_recorded_settings(size, inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    expected = recorded.read_record("settings")
    for command in recorded.COMMANDS:
        assert recorded.resolved(f"{command} size={size}") == expected[f"{command} size={size}"], command


@pytest.mark.slow
@pytest.mark.parametrize("study", choices("study"))
def test_a_study_resolves_to_its_recorded_runs_at_every_size(study, inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    found = {size: recorded.study_digest(study, size) for size in recorded.SIZES}
    assert found == recorded.read_record("studies")[study]


@pytest.mark.parametrize(
    "size", [pytest.param(size, marks=[] if size == "laptop" else pytest.mark.slow) for size in recorded.SIZES]
)
def test_a_recipe_of_each_kind_has_its_recorded_first_losses_and_scores(size, inputs):
    expected = recorded.read_record("losses")
    for kind, values in recorded.first_losses(size, inputs).items():
        assert values == pytest.approx(expected[f"{kind}, {size}"], rel=1e-4), kind
