"""Mistakes are refused before anything starts, with the way out."""

import pytest

from launchers.cli import main


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("recipe=imoe_multi_pde", "Did you mean imooe_multi_pde?"),
        ("size=laptp", "Did you mean laptop?"),
        ("cluster=slrum", "Did you mean slurm?"),
        ("trian.steps=3", "Did you mean train.steps?"),
        ("steps=3", "Did you mean train.steps?"),
        ("+train.stpes=3", "Did you mean train.steps?"),
        ("model.backbone.ordr=3", "Did you mean model.backbone.order?"),
        ("+model.backbone.ordr=3", "Did you mean order?"),
        ("data.families.burger.weight=2", "Did you mean data.families.burgers.weight?"),
        ("data.only=[haet]", "Did you mean heat?"),
        ("data.only=[]", "nothing to train on"),
        ("data.families.heat.fusion=netwrk", "Did you mean network?"),
        ("data.resolution=3", "resolution=3 is out of range"),
        ("data.extra=[nowhere]", "nowhere is not a dataset"),
        ("model.integrator=rk5", "Did you mean rk4?"),
        ("model.backbone.kernel=smoth", "Did you mean smooth?"),
        ("model.backbone.layers=many", "must be of type int"),
        ("model.backbone.order=0", "order=0"),
        ("model.backbone._target_=no.such.Class", "cannot be imported"),
        ("train.steps=0", "train.steps=0 is out of range"),
        ("train.steps=many", "train.steps: Value 'many'"),
        ("train.learning_rate=nan", "out of range"),
        ("train.rollout_start=2", "less than 1"),
        ("train.through_steps=2", "from 0 to 1"),
        ("objective.power=0.3", "over_persistence"),
        ("zero=4", "zero=4 is not known"),
        ("seed=0,1", "Add --multirun"),
        ("oops", "not of the form key=value"),
        ("placement.data=0", "placement.data=0 is out of range"),
        ("placement.expert=4", "use placement.data=2 placement.expert=2 placement.space=1"),
        ("placement.space=12 dry_run=true", "use placement.data=2 placement.expert=1 placement.space=6"),
        ("cluster.gpus_per_node=99", "this machine has"),
        ("cluster.time=1", "as soon as it starts"),
        ("run_dir=a%j", "'%j'"),
        ("--multirun data.resolution=16,20", "each with its own data_dir"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(overrides, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["launch", "recipe=imooe_multi_pde", "size=smoke", "cluster=local", *overrides.split()]) == 1
    assert message in (error := capsys.readouterr().err) and len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_two_datasets_of_one_family_are_refused(toys, capsys):
    assert main(["launch", "recipe=imooe_multi_pde", f"data.extra=['{toys}/line','{toys}/line']"]) == 1
    assert "both of a family called line" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["status", "cancel", "inspect"])
def test_a_folder_that_is_something_else_is_named(command, tmp_path, capsys):
    assert main([command, str(tmp_path)]) == 1
    assert f"{tmp_path} is not" in capsys.readouterr().err
