from collections import Counter

import numpy as np
import pytest

from data_tools.loading.sampler import Sampler
from data_tools.loading.source import BatchSettings, ShardSource, WeightedRoundRobin
from data_tools.seeding import random_for
from opmix import open_dataset


def sampler_of(toys, seed=0, **weights):
    sources = [ShardSource(open_dataset(toys / name, "train"), weight) for name, weight in weights.items()]
    return Sampler(sources, dict.fromkeys(weights, 2), BatchSettings(1, environments=3, samples=1), seed, augment=False)


def contents(sampler, steps):
    return {step: [(group.family, group.windows) for group in sampler.groups(step, 2)] for step in steps}


def test_a_step_depends_on_the_seed_and_the_step_alone(toys):
    forwards = contents(sampler_of(toys, line=1, box=2), range(30))
    assert contents(sampler_of(toys, line=1, box=2), reversed(range(30))) == forwards
    assert contents(sampler_of(toys, seed=1, line=1, box=2), range(30)) != forwards


@pytest.mark.parametrize(("frames", "environments"), [(0.5, 1), (5, 2), (100, 3)])
def test_a_group_has_the_environments_that_its_points_hold(frames, environments, toys):
    source = ShardSource(open_dataset(toys / "box", "train"))
    batch = BatchSettings(1, environments=3, samples=2, points=int(frames * source.dataset.read(0, 0, 1).fields.size))
    (group,) = Sampler([source], {"box": 2}, batch, seed=0, augment=False).groups(0, 1)
    assert len(group.windows) == 2 * environments


def test_each_epoch_has_every_trajectory_once_in_a_new_order(toys):
    sampler = sampler_of(toys, line=1, box=1)
    groups = [group for step in range(36) for group in sampler.groups(step, 1) if group.family == "box"]
    epochs = np.reshape([window.trajectory for group in groups for window in group.windows], (6, 9))
    assert all(sorted(epoch) == list(range(9)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 6
    assert all({window.environment for window in group.windows} == {0, 1, 2} for group in groups)


@pytest.mark.parametrize("turns", [10, 100, 2500])
def test_even_short_runs_follow_the_weights(turns):
    turns_of = WeightedRoundRobin([1, 3, 0.5, 0.5])
    seen = Counter()
    for position in range(turns):
        who, earlier = turns_of[position]
        assert earlier == seen[who]
        seen[who] += 1
    assert [seen[who] for who in range(4)] == pytest.approx(turns * np.array([0.2, 0.6, 0.1, 0.1]), abs=1)


def test_windows_reach_every_start_and_never_pass_the_end(toys):
    sampler = sampler_of(toys, line=1)
    assert {w.start for step in range(20) for w in sampler.groups(step, 2)[0].windows} == {0, 1, 2, 3}
    assert {(w.start, w.stop) for w in sampler.groups(0, 99)[0].windows} == {(0, 7)}


def test_windows_can_keep_their_targets_to_the_frames_that_evaluation_scores(toys):
    scored = ShardSource(open_dataset(toys / "line", "train"), scored_only=True)
    sampler = Sampler([scored], {"line": 2}, BatchSettings(), 0, augment=False)
    assert {w.start + 2 for step in range(20) for w in sampler.groups(step, 2)[0].windows} == {3, 4, 5}
    assert {(w.start, w.stop) for w in sampler.groups(0, 99)[0].windows} == {(1, 7)}


def test_a_rank_reads_its_slots_as_one_process_would(toys):
    (group,) = sampler_of(toys, box=1).groups(5, 2)
    np.testing.assert_array_equal(group.read([2]).forcing[0], group.read(range(3)).forcing[2])
    np.testing.assert_array_equal(group.noise([2])[0], group.noise(range(3))[2])
    assert not np.array_equal(*group.noise([0, 1]))


def test_each_step_has_new_noise_of_the_spread_asked_for(toys):
    sampler = sampler_of(toys, box=1)
    first, second = (sampler.groups(step, 2)[0].noise(range(3), 0.5).ravel() for step in (0, 1))
    assert first.std() == pytest.approx(0.5, rel=0.15)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def test_a_trailing_zero_is_another_seed():
    assert random_for(3, "a").random() != random_for(3, "a", 0).random()
