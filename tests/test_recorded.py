"""Recipes start with the losses that were recorded for them."""

import json

import pytest

from tests.support import recorded


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    recorded.write_inputs(folder)
    return folder


@pytest.mark.parametrize(
    "size", [pytest.param(size, marks=[] if size == "laptop" else pytest.mark.slow) for size in recorded.SIZES]
)
def test_a_recipe_of_each_kind_has_its_recorded_first_losses_and_scores(size, inputs):
    expected = json.loads(recorded.RECORD.read_text())
    for kind, values in recorded.first_losses(size, inputs).items():
        assert values == pytest.approx(expected[f"{kind}, {size}"], rel=1e-4), kind
