"""The gate learns what the rule cannot know, from records that can be resumed, and stays with its model."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

import opmix
from data_tools.solvers.corpus.random_equations import RandomEquations
from framework.models.zero_shot import model as zero_shot
from framework.models.zero_shot.cues import Cues
from framework.models.zero_shot.evidence import Evidence
from framework.models.zero_shot.experts import EXPERTS
from framework.models.zero_shot.gate import Gate
from framework.models.zero_shot.panel import Panel
from framework.placement.process_group import ProcessGroup
from framework.training.gate import draws as drawing
from framework.training.gate.draws import Draw, Draws, Observed, WeightedFamily
from framework.training.gate.fitting import fitted_gate, fused_error
from framework.training.gate.learning import learn_gate
from framework.training.gate.records import Record
from launchers.cli import main
from tests.support.data import CORPUS
from tests.support.fusing import erring, starting, zero_shot_model
from tests.support.launching import OPMIX, finish, start
from tests.support.models import SHARED
from tests.support.ranks import run_on_ranks
from tests.support.shared import drifting, problem_of_history

LINE = opmix.Grid([opmix.Axis("x", 24)])
LINES = [WeightedFamily(RandomEquations(24, "line", dimensions=1, fields=1, static=True, forcing=True), 1.0)]


@pytest.fixture(scope="module")
def model(toys):
    return zero_shot_model(toys)


def test_a_record_gives_the_error_of_the_fused_forecast(model, monkeypatch):
    monkeypatch.setattr(zero_shot.EquationExpert, "applies", lambda problem: False)
    fields = drifting((24,), 11) + 0.1 * np.random.default_rng(0).standard_normal((11, 1, 24), np.float32)
    record = Record.of(model, Draw([Observed(LINE, 8, fields, fields[0, :0], fields[:, :0])], is_searched=False))
    shares = Gate.from_json({})(Cues.of(record.evidence)).shares
    errors = model.rollout(fields[None, :8], 3, domain=LINE) - torch.from_numpy(fields[8:])
    expected = errors.square().mean(-1).sqrt().double()
    torch.testing.assert_close(fused_error(shares, record.errors), expected, rtol=1e-2, atol=0)


def deceptive(model, seed, batch=40):
    """The equation is the better on the held-back frames. Then both its starts stray alike."""
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randn(20, 24, batch, 1, generator=generator).cumsum(0)
    sizes = 0.03 * torch.randn(batch, 1, generator=generator).mul(0.5).exp()
    first, second = sizes * torch.randn(2, 24, batch, 1, generator=generator)
    experts = {
        "network": erring(truth, lambda time, lead: first * lead**0.5),
        "equation": erring(truth, lambda time, lead: second * (0.5 + max(time - 11, 0) ** 2)),
    }
    panel = Panel(problem_of_history(model, truth[:10].permute(2, 0, 3, 1), LINE), starting(**experts))
    leads = zip(truth[10:], panel, strict=False)
    rows = [(*lead.evidence, panel.witness.errors(lead.frames, frame)) for frame, lead in leads]
    *evidence, errors = (torch.stack(column, dim=1) for column in zip(*rows, strict=True))
    return Record(Evidence(*evidence), errors)


def one_by_one(record):
    """A record for each sample."""
    return [Record(Evidence(*(some[None] for some in one.evidence)), one.errors[None]) for one in record.samples()]


def test_it_learns_to_distrust_an_expert_that_is_wrong_and_agrees_with_itself(model):
    unseen = deceptive(model, 1)
    network = unseen.errors[..., EXPERTS.index("network"), EXPERTS.index("network")].sqrt()
    learned = Gate.from_json(fitted_gate(one_by_one(deceptive(model, 0)), seed=0).to_json())
    by_rule, verdict = (gate(Cues.of(unseen.evidence)) for gate in (Gate.from_json({}), learned))
    assert (fused_error(by_rule.shares, unseen.errors).mean(1) / network.mean(1)).median() > 4
    errors = fused_error(verdict.shares, unseen.errors)
    assert (errors.mean(1) / network.mean(1)).max() < 1.5
    assert ((verdict.error / errors).log().abs() < np.log(2)).float().mean() > 0.9


def test_draws_repeat_and_vary(monkeypatch):
    monkeypatch.setattr(drawing, "_STRIDES", (1, 2))
    monkeypatch.setattr(drawing, "_LEADS", (2, 6))
    monkeypatch.setattr(drawing, "_MOST_SAMPLES", 2)
    monkeypatch.setattr(drawing, "_SEARCH_COST", 1)
    draws = [Draws(LINES, seed=0)[number] for number in range(8)]
    again = Draws(LINES, seed=0)[5]
    assert all(np.array_equal(a.fields, b.fields) for a, b in zip(draws[5].samples, again.samples, strict=True))
    for draw in draws:
        assert len({(one.domain, one.given, one.fields.shape, one.forcing.shape) for one in draw.samples}) == 1
        assert not np.array_equal(draw.samples[0].fields, draw.samples[1].fields)
    assert len({draw.samples[0].fields.shape for draw in draws}) > 4


def test_learning_that_is_stopped_goes_on_and_ends_as_if_it_had_not_been(model, tmp_path, monkeypatch):
    monkeypatch.setattr(zero_shot.EquationExpert, "applies", lambda problem: False)
    monkeypatch.setattr(drawing, "_LEADS", (2, 3))
    monkeypatch.setattr(drawing, "_MOST_SAMPLES", 1)
    made = itertools.count(1)
    record = Record.of
    monkeypatch.setattr(Record, "of", lambda *arguments: next(made) and record(*arguments))
    whole = learn_gate(model, LINES, 2, 0, tmp_path / "whole", ProcessGroup())
    assert learn_gate(model, LINES, 2, 0, tmp_path / "stopped", ProcessGroup(), lambda: True) is None
    assert learn_gate(model, LINES, 2, 0, tmp_path / "stopped", ProcessGroup()) == whole
    assert next(made) == 5 and np.any(whole["gate"]["of_expert.weight"])


@pytest.mark.slow
def test_any_placement_learns_the_same_gate(toys, tmp_path):
    settings = SHARED | {"forecaster": SHARED["forecaster"] | {"_target_": "zero_shot"}}
    plan = {"action": "train", "steps": 1, "rollout": 1, "families": list(CORPUS), "model": settings, "gate_draws": 3}
    placements = {"one": (1, (1, 1, 1), 0), "data": (2, (2, 1, 1), 3), "experts": (2, (1, 2, 1), 0)}
    for name, (ranks, placement, zero) in placements.items():
        (folder := tmp_path / f"ranks of {name}").mkdir()
        run_on_ranks(ranks, [plan | {"placement": placement, "zero": zero, "run": str(tmp_path / name)}], toys, folder)
    one, *others = (opmix.load(tmp_path / name).findings["gate"]["of_expert.weight"] for name in placements)
    for other in others:
        assert np.linalg.norm(np.subtract(other, one)) < 0.05 * np.linalg.norm(one)


@pytest.mark.slow
def test_the_command_learns_only_the_gate_and_fine_tuning_keeps_it(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.settings, settings = replace(model.settings, forecaster=SHARED["forecaster"]), model.settings
    opmix.save(model, "network")
    model.settings = settings
    assert main(["gate", "network", "--out", "gated", "size=smoke", "data.only=[random_line]"]) == 0
    gated = opmix.load("gated")
    assert gated.takes_effort and np.any(gated.findings["gate"]["of_expert.weight"])
    torch.testing.assert_close(gated.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert sorted(path.name for path in tmp_path.glob(".*") if path.is_dir()) == []

    seeds = {"train": (0, 1), "id": (2, 3)}
    parts = {split: [opmix.Trajectory(drifting((24,), 10, seed)) for seed in own] for split, own in seeds.items()}
    opmix.write_dataset("drift", parts, family="drift", domain=LINE, fields=["salt"], given_frames=6)
    tuning = ["recipe=finetune", "checkpoint=gated", "dataset=drift", "size=smoke", "cluster=local", "run_dir=tuned"]
    finish(start([*OPMIX, "launch", *tuning, "evaluate.effort=0"], tmp_path))
    assert opmix.load("tuned").findings == gated.findings

    assert main(["gate", "opmix-small", "--out", "other"]) == 1
    assert "has no gate" in capsys.readouterr().err
