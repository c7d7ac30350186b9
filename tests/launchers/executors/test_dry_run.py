import re

import pytest

from launchers.cli import main
from launchers.config.composition import compose, compose_sweep
from launchers.config.site import Site
from launchers.job import scheduler
from opmix import OpmixError
from tests.support.centres import dry_run

SITE = """\
partition: gpu
account: 0123
qos: long; reboot
constraint: a100|h100
gpus_per_node: 8
time: 12:00:00
modules: [cuda/12.4, "$(reboot)"]
setup: export SCRATCH=${TMPDIR}/x
"""


@pytest.fixture
def no_slurm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "config/opmix/sites").mkdir(parents=True)
    return tmp_path / "config/opmix/sites/mine.yaml"


def test_a_site_reaches_the_sbatch_scripts_as_text_and_nothing_is_made(no_slurm, tmp_path, capsys, brief_estimates):
    no_slurm.write_text(SITE)
    output, scripts = run = dry_run(capsys, "recipe=imooe_multi_pde", "size=large", "cluster=mine")
    assert list(scripts) == ["generate", "train", "evaluate", "report"]
    site = {"--partition=gpu", "--account=0123", "--qos=long; reboot", "--constraint=a100|h100", "--time=720"}
    assert site | {"--nodes=4", "--ntasks-per-node=8", "--gres=gpu:8", "--dependency=afterok:GENERATE"} <= run.flags(
        "train"
    )
    assert {"--array=0-23%24", "--nodes=1", "--gres=gpu:4"} <= run.flags("evaluate")
    assert "module load cuda/12.4 '$(reboot)'" in scripts["train"] and "SCRATCH=${TMPDIR}/x" in scripts["train"]
    own, total = (int(n.replace(",", "")) for n in re.search(r"parameters +([\d,]+) of ([\d,]+)", output).groups())
    assert own / total == pytest.approx(1 / 4, rel=0.05)
    assert [path.name for path in tmp_path.iterdir()] == ["config"]


def test_the_papers_size_has_the_papers_settings(no_slurm, capsys):
    recipe = compose(["recipe=imooe_multi_pde", "size=paper"])
    model, train = recipe.model, recipe.train
    assert (model.experts, model.width, model.window, model.backbone["layers"]) == (2, 64, 10, 4)
    assert train.steps * train.batch.group_size == 500 * 16 * 64 * 6 and train.learning_rate == 1e-3
    one_fno_family = ["data.only=[diffusion_reaction]", "model.backbone.order=1", "dry_run=true"]
    assert main(["launch", "recipe=imooe_multi_pde", "size=paper", *one_fno_family]) == 0
    count = int(re.search(r"parameters +([\d,]+)", capsys.readouterr().out)[1].replace(",", ""))
    assert count * (48 * 24) / (49 * 25) == pytest.approx(75.6e6, rel=0.005)  # it keeps one more row and column


def test_the_defaults_follow_the_path(no_slurm, tmp_path):
    def defaults(*overrides):
        recipe = compose(["recipe=imooe_multi_pde", *overrides])
        return recipe.cluster.executor, recipe.size

    assert defaults() == ("local", "laptop")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sbatch").touch(0o755)
    assert (defaults(), defaults("cluster=local")) == (("slurm", "paper"), ("local", "laptop"))


def test_a_large_run_that_was_started_in_float32_goes_on_in_it(no_slurm):
    job = ["recipe=imooe_multi_pde", "size=large"]
    started = compose([*job, "train.precision=float32"])
    assert compose(job).train.precision == "bf16"
    started.run.checkpoint(1).mkdir(parents=True)
    (started.run.checkpoint(1) / "training.json").touch()
    started.write()
    assert compose(job) == started


def test_a_sweep_has_a_folder_for_each_run_and_one_for_the_data(no_slurm, tmp_path):
    recipes = compose_sweep(["recipe=imooe_multi_pde", "seed=range(2)", "zero=1,2", "run_dir=out"])
    assert [recipe.run_dir for recipe in recipes] == [
        str(tmp_path / f"out/seed={s},zero={z}") for s in "01" for z in "12"
    ]
    assert {(recipe.data_dir, recipe.data.generation.seed) for recipe in recipes} == {
        (str(tmp_path / "data/laptop"), 0)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partiton: gpu", "Did you mean partition?"),
        ("gpus_per_node: four", "cluster.gpus_per_node"),
        ("time: soon", "no time limit"),
        ('account: "a\\nreboot"', "one line"),
        ("sbatch: {array: 1-5}", "which opmix sets for each job"),
        ("sbatch: {time: 5}", "Give it as cluster.time"),
        ("stages: {trian: {time: 5}}", "Did you mean train?"),
        ("- gpu", "name: value"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_bad_site_file_is_explained(no_slurm, text, message):
    no_slurm.write_text(text)
    with pytest.raises(OpmixError, match=re.escape(message)):
        compose(["recipe=imooe_multi_pde", f"cluster={no_slurm}"])


@pytest.mark.parametrize(
    ("time", "minutes"), [("90", 90), ("5:30", 6), ("1:30:00", 90), ("2-1", 2940), ("1-0:05", 1445)]
)
def test_time_limits_are_read_as_sbatch_reads_them(time, minutes):
    assert Site(time=time).minutes == minutes


@pytest.mark.parametrize(
    ("column", "gpus"),
    [("(null)", {}), ("gpu:4", {"": 4}), ("gpu:a100:2(S:0,1),gpu:v100:1,shard:8", {"a100": 2, "v100": 1})],
)
def test_gpus_are_counted_from_sinfo(column, gpus):
    assert scheduler.gpus_by_type(column) == gpus
