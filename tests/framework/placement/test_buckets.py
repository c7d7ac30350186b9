"""Whole weights' gradients are summed in a few collectives."""

from unittest import mock

import torch

from framework.placement import buckets
from framework.placement.buckets import HeldGradient, all_reduce_in_buckets
from framework.placement.process_group import ProcessGroup
from framework.placement.settings import Placement
from framework.training.footprint import Workload, estimate_footprint
from tests.support.models import family_specs, toy_plan


def test_each_held_element_gets_the_other_ranks_term_of_the_same_element(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET", 8)
    others = iter(torch.arange(100.0, 121.0).split([7, 9, 5]))  # as the buckets must be cut

    def add_the_other_rank(group, collective, flat):
        flat += next(others)

    monkeypatch.setattr(ProcessGroup, "_start", add_the_other_rank)
    held = [(torch.ones(2, 2), 0, 4), (torch.ones(0), 0, 3), (torch.ones(2), 6, 9), (torch.ones(3), 0, 5)]
    all_reduce_in_buckets([HeldGradient(*one) for one in held], {"weights": ProcessGroup(2)})
    assert [values.tolist() for values, *_ in held] == [[[101, 102], [103, 104]], [], [114, 115], [117, 118, 119]]


def test_a_step_sums_all_its_whole_weights_in_one_collective_however_many_groups_it_has(toys):
    plan = toy_plan(toys, batch=(2, 2, 1), rollout=1)
    load = Workload(plan.model, family_specs(toys, ["torus"]), plan.train, Placement(space=2))
    with mock.patch.object(ProcessGroup, "all_reduce", autospec=True, side_effect=ProcessGroup.all_reduce) as spy:
        estimate_footprint(load)
    assert [call.args[2:] for call in spy.call_args_list].count(("weights",)) == 1
