"""What a rank builds, and what the dry run says that it sends."""

import itertools
from dataclasses import replace

import pytest
import torch

from framework.layers.initialisation import allocate, initialise
from framework.models.model import meta_model
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import parallelise, weight_shards
from framework.placement.process_group import ProcessGroup
from framework.placement.settings import Placement
from framework.training.footprint import Workload, estimate_footprint
from tests.support.models import family_specs, model_settings, toy_plan, untrained
from tests.support.ranks import run_on_ranks

PURPOSES = {
    "spectral": "space axis, spectral layers",
    "state": "space axis, state",
    "weights": "space axis, gradients",
    "experts": "expert axis",
}


def test_the_ranks_shards_are_the_whole_model_once_with_the_same_start(toys):
    whole = untrained(toys, seed=5, experts=3).state_dict()
    owned = {name: torch.zeros_like(weight) for name, weight in whole.items()}
    for number in range(6):
        ranks = DeviceMesh(
            expert=ProcessGroup(2, number // 3), space=ProcessGroup(3, number % 3), model=ProcessGroup(6, number)
        )
        model = parallelise(meta_model(model_settings(experts=3), family_specs(toys)), ranks)
        allocate(model)
        initialise(model, seed=5)
        for shard in weight_shards(model, ranks):
            assert torch.equal(shard.parameter, whole[shard.name][shard.rows]), shard.name
            owned[shard.name][shard.rows] += shard.is_owner
    assert all((count == 1).all() for count in owned.values())


@pytest.mark.slow
def test_the_dry_run_counts_what_real_ranks_send(toys, tmp_path):
    settings = {"batch": [1, 3, 1], "rollout_start": 0.0}
    cases = list(itertools.product([(1, 2, 1), (1, 1, 2)], (False, True), (False, True)))
    launch = [
        {"action": "traffic", "placement": placement, "recompute": recompute, "overlaps": on_gpus, **settings}
        for placement, recompute, on_gpus in cases
    ]
    for (placement, recompute, on_gpus), measured in zip(cases, run_on_ranks(2, launch, toys, tmp_path), strict=True):
        plan = toy_plan(toys, recompute=recompute, **settings)
        load = Workload(plan.model, family_specs(toys), plan.train, Placement(*placement), on_gpus=on_gpus)
        estimate = estimate_footprint(load)
        assert estimate.parameters == measured["parameters"]
        sent = {name: measured["traffic"].get(purpose, 0) for purpose, name in PURPOSES.items()}
        assert estimate.collectives == measured["traffic"]["calls"]
        assert estimate.traffic == sent | {"data axis": 0} and any(sent.values())


@pytest.mark.parametrize("family", [0, 2], ids=["plane", "sphere"])
def test_spectral_traffic_does_not_grow_with_the_grid(toys, family):
    plan = toy_plan(toys)
    spec = family_specs(toys)[family]
    small, large = (
        estimate_footprint(
            Workload(
                plan.model,
                [replace(spec, description=replace(spec.description, domain=spec.description.domain.resized(shape)))],
                plan.train,
                Placement(space=2),
            )
        ).traffic
        for shape in [(16, 32), (64, 128)]
    )
    assert large[PURPOSES["spectral"]] == small[PURPOSES["spectral"]] > 0
    assert large[PURPOSES["state"]] == 16 * small[PURPOSES["state"]]
