"""A model that starts from another computes what that one computed, until it is trained."""

import re
from dataclasses import replace

import pytest
import torch

from data_tools.format.statistics import Moments
from framework.inference.forecaster import as_forecaster
from framework.layers.initialisation import initialise
from framework.models.mixture.model import Mixture
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import weight_shards
from framework.placement.process_group import ProcessGroup
from framework.saving.models import SavedModel
from framework.training.settings import FinetuneSettings, Pretrained
from framework.training.transfer import Transfer
from opmix import OpmixError
from tests.support.models import family_specs, randomised, rollout_arguments, save


@pytest.fixture
def descend(toys, tmp_path):
    def descendant(spec, parent=None, family=None, weights="all", **changes):
        parent = parent or randomised(toys)
        save(parent, tmp_path / "parent")
        settings = replace(parent.settings, **changes)
        start = Pretrained(tmp_path / "parent", family, FinetuneSettings(weights))
        transfer = Transfer(SavedModel(start.folder, ProcessGroup()), settings, [spec], start)
        model = as_forecaster(Mixture(settings, transfer.families))
        initialise(model, 1)
        transfer.fill(weight_shards(model, DeviceMesh()))
        return model, transfer.describe()

    return descendant


def with_channels(spec, **groups):
    """Each group as a list of (name, the old channel whose statistics it has), in other units by a little."""
    statistics = dict(spec.statistics)
    for group, channels in groups.items():
        for key in [group, *["increments", "frame_means", "frame_spreads"] * (group == "fields")]:
            statistics[key] = Moments(
                *(tuple(1.1 * row[old] for _, old in channels) for row in vars(statistics[key]).values())
            )
    names = {group: tuple(name for name, _ in channels) for group, channels in groups.items()}
    return replace(spec, description=replace(spec.description, **names), statistics=statistics, fusion="sum")


@pytest.mark.parametrize("family", ["torus", "box", "globe"])
def test_new_fields_parameters_and_history_change_nothing_at_first(toys, descend, family):
    spec = with_channels(
        *family_specs(toys, [family]), fields=[("b", 1), ("new", 0), ("a", 0)], parameters=[("q", 0), ("rate", 0)]
    )
    parent = randomised(toys, kernel="dense")  # a new parameter adds to a smooth kernel's decay rates
    model = descend(spec, parent, window=3)[0]
    arguments = rollout_arguments(toys, family)
    expected = parent.rollout(**arguments)
    arguments |= {"history": arguments["history"][:, :, [1, 0, 0]], "params": arguments["params"][:, [0, 0]]}
    found = model.rollout(**arguments)
    torch.testing.assert_close(found[:, :, [2, 0]], expected)
    torch.testing.assert_close(found[:, :, 1], arguments["history"][:, -1:, 1].expand(-1, 4, *found.shape[3:]))


def test_the_same_data_under_another_name_keep_their_adapter(toys, descend):
    (spec,) = family_specs(toys, ["box"])
    model, text = descend(replace(spec, description=replace(spec.description, family="mine")))
    arguments = rollout_arguments(toys, "box")
    assert torch.equal(model.rollout(**arguments | {"family": "mine"}), randomised(toys).rollout(**arguments))
    assert "The adapter of mine starts from that of box." in text
    assert set(re.findall(r"(\S+)  trained", text)) == {"0"}


def test_each_mode_keeps_its_weight_among_more_modes(toys, descend):
    model = descend(*family_specs(toys, ["torus"]), modes=8)[0]
    parent = randomised(toys)
    new, old = (m.experts["1"].backbone.layers[0].dense["fourier_fourier"].weight for m in (model, parent))
    expected = torch.zeros(9, 5, 12, 6)  # wavenumbers −4 to 4, and 0 to 4
    expected[1:-1, :-1] = old.view(7, 4, 12, 6)
    assert torch.equal(new.view_as(expected), expected)


def test_a_new_geometry_reuses_the_shared_weights_and_says_so(toys, descend):
    model, text = descend(*family_specs(toys, ["mesh"]), weights="adapters")
    parent = dict(randomised(toys).named_parameters())
    counts = {True: 0, False: 0}
    for name, weight in model.named_parameters():
        assert weight.requires_grad == (name not in parent) and (
            name not in parent or torch.equal(weight, parent[name])
        )
        counts[name in parent] += weight.numel()
    assert "The adapter of mesh is new." in text
    assert re.search(rf"all geometries +{counts[True]:,} +0  frozen", text)
    assert sum(int(new.replace(",", "")) for new in re.findall(r" 0 +(\S+)  trained", text)) == counts[False]


def test_a_chosen_family_lends_its_adapter_in_order_but_not_its_scales(toys, descend):
    (spec,) = family_specs(toys, ["masked"])
    model, text = descend(spec, family="box")
    assert "starts from that of box, u as a." in text and model.families["masked"].statistics == spec.statistics
    new, old = (
        m.experts["0"].heads[f"family:{name}"].output.weight
        for m, name in ((model, "masked"), (randomised(toys), "box"))
    )
    assert torch.equal(new, old[:1])


def test_an_unknown_family_is_refused(toys, descend):
    with pytest.raises(OpmixError, match="Did you mean box"):
        descend(*family_specs(toys, ["line"]), family="bax")
