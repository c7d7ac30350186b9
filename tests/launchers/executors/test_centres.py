"""Each stage asks a centre for what suits it."""

import os
import shlex

import pytest

from launchers.config.site import Site
from launchers.executors.slurm.allocation import gpu_memory_of, with_limits
from launchers.executors.slurm.executor import submitting
from launchers.plan.plan import Stage
from tests.support import centres
from tests.support.data import ROOT

STAGES = ("generate", "train", "evaluate", "report")


@pytest.fixture
def at_centre(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def dry_run(sinfo, *overrides, rule="", site="", status=0):
        centres.install_centre(tmp_path / "bin", sinfo, rule)
        (tmp_path / "site.yaml").write_text(site)
        job = ["recipe=imooe_multi_pde", "size=smoke", "data.only=[heat]", "cluster=site.yaml"]
        return centres.dry_run(capsys, *job, *overrides, status=status)

    return dry_run


def of_each_stage(run, option):
    return [run.option(stage, option) for stage in STAGES]


def test_gpu_stages_find_the_gpu_partition_and_the_others_stay_on_cpus(at_centre):
    run = at_centre(centres.USUAL)
    assert of_each_stage(run, "partition") == ["batch", "gpu", "gpu", "batch"]
    assert of_each_stage(run, "gres") == [None, "gpu:1", "gpu:1", None]
    assert of_each_stage(run, "wckey") == [None] * 4 and "of 40.00 GB (the GPU)" in run.output


def test_a_partition_that_would_refuse_the_user_is_passed_over(at_centre):
    run = at_centre(centres.USUAL, rule="*'--partition=gpu\n'*) exit 1;;")
    assert run.option("train", "partition") == "volta"


def test_a_centre_that_refuses_jobs_without_gpus_gets_one_for_every_stage(at_centre):
    run = at_centre(centres.GPUS_ONLY, rule=centres.REFUSES_JOBS_WITHOUT_GPUS)
    assert of_each_stage(run, "gres") == ["gpu:1"] * 4


@pytest.mark.parametrize(
    ("sinfo", "site", "note"),
    [
        (centres.CPU_ONLY, "", "No partition with GPUs was found."),
        (centres.USUAL, "partition: batch", "The partition batch has no GPUs, but these do: gpu, volta, gpu-debug."),
    ],
)
def test_a_size_for_gpus_never_lands_on_cpus_in_silence(at_centre, sinfo, site, note):
    output = at_centre(sinfo, "size=paper", "model.backbone.layers=1", site=site).output
    assert note in output and "size=paper is meant for GPUs" in output


def test_a_type_of_gpu_is_found_or_the_known_ones_are_named(at_centre):
    run = at_centre(centres.USUAL, "cluster.gpu_type=v100")
    assert (run.option("train", "partition"), run.option("train", "gres")) == ("volta", "gpu:v100:1")
    assert "It has: a100, v100." in at_centre(centres.USUAL, "cluster.gpu_type=h100", status=1).output


def test_the_users_variables_fill_what_the_site_leaves_open(at_centre, monkeypatch):
    variables = {"ACCOUNT": "lab", "PARTITION": "volta", "QOS": "low", "RESERVATION": "course", "GRES": "gpu:8"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    run = at_centre(centres.USUAL, site="qos: high")
    assert {"--account=lab", "--partition=volta", "--qos=high", "--gres=gpu:1"} <= run.flags("train")
    assert "SBATCH_GRES is ignored" in run.output
    for options, kept in [((), ["SBATCH_RESERVATION"]), (["reservation"], [])]:
        with submitting(options):
            assert [name for name in os.environ if name.startswith("SBATCH_")] == kept


def test_each_stage_takes_its_own_resources_and_any_further_options(at_centre):
    site = """
    sbatch: {exclusive: true, reservation: "a b; reboot", gpu-bind: closest}
    srun: [--cpu-bind=none]
    stages: {generate: {time: 30, memory_gb: 3, sbatch: {exclusive: false}}}
    """
    run = at_centre(centres.USUAL, site=site)
    assert {"--exclusive", "--reservation=a b; reboot", "--gpu-bind=closest", "--time=240"} <= run.flags("train")
    assert {"--time=30", "--mem=3G", "--reservation=a b; reboot"} <= run.flags("generate")
    assert not {"--exclusive", "--gpu-bind=closest"} & run.flags("generate")
    assert all(" --cpu-bind=none " in script for script in run.scripts.values())


def test_a_job_asks_for_no_more_time_than_its_partition_allows(at_centre):
    run = at_centre(centres.USUAL, site="time: 1-00:00:00")
    assert of_each_stage(run, "time") == ["1440", "720", "720", "1440"] and "gpu allows 720 minutes" in run.output


def test_apptainer_is_given_the_gpus_and_the_runs_folders(at_centre, tmp_path):
    elsewhere = tmp_path.with_name("scratch space")
    run = at_centre(centres.USUAL, f"data_dir={elsewhere}", site="container: my image.sif")
    for stage, flags in [("train", ["--nv"]), ("report", [])]:
        words = shlex.split(next(line for line in run.scripts[stage].splitlines() if line.startswith("srun")))
        *options, mounts = words[words.index("apptainer") + 1 : words.index("my image.sif")]
        assert options == ["exec", *flags, "--bind"]
        assert set(mounts.split(",")) == {f"{folder}:{folder}" for folder in (tmp_path, elsewhere)}


@pytest.mark.parametrize(
    ("name", "sinfo", "training", "generating"),
    [
        ("campus", centres.USUAL, "--gres=gpu:a100:1", "--partition=batch"),
        ("containers", centres.GPUS_ONLY, "--exclusive", "--container-image=/lustre/images/opmix.sqsh"),
        (
            "national",
            "cpu_p1*|up|4-04:00:00|1-infinite|700|80|(null)|(null)\nprepost|up|20:00:00|1|4|96|gpu:1|(null)\n"
            "gpu_p6|up|4-04:00:00|1-infinite|364|192|gpu:4|h100",
            "--constraint=h100",
            "--account=my_project@cpu",
        ),
    ],
)
def test_an_example_site_fits_its_kind_of_centre(at_centre, name, sinfo, training, generating):
    run = at_centre(sinfo, site=(ROOT / "examples/sites" / f"{name}.yaml").read_text())
    assert training in run.flags("train") and generating in run.scripts["generate"]
    assert training not in run.flags("generate") and not run.option("generate", "gres")


def test_the_warning_leaves_time_to_write_the_checkpoint():
    def limited(gigabytes, **site):
        return with_limits(Site(**site), Stage("train", checkpoint_bytes=gigabytes * 10**9), None)

    assert [limited(size)[0].warning_seconds for size in (0, 53)] == [120, 590]
    assert "590 s may be needed" in limited(53, warning_seconds=120)[1][0].text


@pytest.mark.parametrize(
    ("descriptions", "gigabytes"),
    [(["a100"], 80), (["a100 a100-40g"], 40), (["h200", "v100 nvlink"], 32), (["a1000"], None), ([""], None)],
)
def test_a_gpus_memory_is_read_from_its_type_and_features(descriptions, gigabytes):
    assert gpu_memory_of(descriptions) == (gigabytes and gigabytes * 10**9)
