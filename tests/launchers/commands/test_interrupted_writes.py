"""A full disk, a kill or Ctrl-C while something is written. The same command then finishes it."""

import math
import os
import signal
from functools import partial
from mmap import PAGESIZE

import numpy as np
import psutil
import pytest

import opmix
from data_tools.format.manifest import Manifest
from framework.saving.run_folder import RunFolder
from launchers.cli import main
from launchers.job.journal import Journal
from opmix import open_dataset
from tests.support.full_disk import small_disk
from tests.support.launching import BRIEF_SCORING, MAIN_JOB, OPMIX, finish, refusal, start, step_of, toy_job, wait_for
from tests.support.models import randomised, save
from tests.support.reference import distance

WRITERS = ["generate", "import", "export", "predict"]


@pytest.fixture(scope="module")
def commands(toys, tmp_path_factory):
    """Each writes far more than 64 kB, to the path that is added to it."""
    folder = tmp_path_factory.mktemp("inputs")
    np.save(folder / "u.npy", np.random.default_rng(0).standard_normal((100, 12, 32, 32)).astype(np.float32))
    save(randomised(toys, families=["torus"], width=64, modes=24), folder / "model")
    return {
        "generate": ["generate", "heat", "--size", "smoke", "--resolution", "32", "--out"],
        "import": ["import", str(folder / "u.npy"), "--axes", "sample,time,x,y", "--out"],
        "export": ["export", str(folder / "model"), "--out"],
        "predict": ["predict", str(toys / "pretrained"), str(toys / "torus"), "--steps", "200", "--out"],
    }


def content(writer, path):
    if writer == "export":
        return (path / "weights.safetensors").read_bytes()
    return path.stat().st_size if writer == "predict" else Manifest.read(path).fingerprint()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_is_named_and_leaves_no_half_of_anything(commands, writer, tmp_path):
    with small_disk(tmp_path / "disk", "64k") as disk:
        message = refusal(start(disk.within([*OPMIX, *commands[writer], disk.folder / "out.h5"]), tmp_path))
        assert f"{disk.folder}/out.h5" in message and "No space left on device" in message
        assert [path.name for path in disk.seen.iterdir()] == ["out.h5"] * (writer == "generate")
        assert not list(disk.seen.rglob("*.unfinished")) and not list(disk.seen.rglob("manifest.json"))


def test_a_full_disk_in_the_import_of_a_launch_is_named_by_the_dataset(commands, tmp_path):
    launch = [*OPMIX, "launch", "recipe=import", "cluster=local", f"files={commands['import'][1]}"]
    launch += ["+data.download.options={axes:'sample,time,x,y'}"]
    with small_disk(tmp_path / "disk", "64k") as disk:
        message = refusal(start(disk.within([*launch, f"dataset={disk.folder}/out"]), tmp_path))
        assert f"{disk.folder}/out" in message and "No space left on device" in message


@pytest.mark.parametrize("writer", WRITERS)
def test_after_a_kill_the_same_command_finishes_and_tidies_up(commands, writer, tmp_path, capsys):
    out, whole = tmp_path / "killed" / "[out].h5", tmp_path / "whole.h5"
    process = start([*OPMIX, *commands[writer], out], tmp_path)
    wait_for(lambda: any(out.parent.rglob("*.unfinished")) or process.poll() is not None, pause=0.001)
    os.killpg(process.pid, signal.SIGSTOP)
    if writer != "generate":  # whose jobs share the work
        assert main([*commands[writer], str(out)]) == 1
        assert "Another process is writing" in capsys.readouterr().err and not out.exists()
    process.kill()
    finish(process, -signal.SIGKILL)
    assert [main([*commands[writer], str(path)]) for path in (out, whole)] == [0, 0]
    assert content(writer, out) == content(writer, whole)
    assert set(out.parent.iterdir()) - {out.with_name(f".{out.name}.opmix")} == {out}
    assert not list(out.parent.rglob("*.unfinished"))


def test_a_disk_that_fills_during_training_costs_no_saved_step(toys, tmp_path):
    settings = ["cluster=local", "train.steps=12", "train.checkpoint_every=1", "train.keep_checkpoints=99"]
    roomy = RunFolder(tmp_path / "roomy")
    finish(start(toy_job(toys, roomy.root, *settings), tmp_path))
    with small_disk(tmp_path / "disk", "64k") as disk:
        command = disk.within(toy_job(toys, disk.folder / "run", *settings))
        run = RunFolder(disk.seen / "run")
        assert "No space left on device" in refusal(start(command, tmp_path))
        disk.resize(sum(map(room_for, [Journal.latest(roomy).code, *roomy.checkpoints()[:6]])))
        message = refusal(start(command, tmp_path))
        assert "The train job failed" in message and f"{disk.folder}/run" in message and "No space left" in message
        saved = len(run.checkpoints())
        disk.resize("64m")
        assert saved and f"Resumed after step {saved}." in finish(start(command, tmp_path))
        assert distance(*(opmix.load(root).state_dict() for root in (run.root, roomy.root))) == 0


def room_for(folder):
    """The bytes that its files take on a small disk, which hands out whole pages."""
    return sum(math.ceil(path.stat().st_size / PAGESIZE) * PAGESIZE for path in folder.rglob("*") if path.is_file())


def test_ctrl_c_at_each_stage_leaves_no_process(tmp_path):
    run = RunFolder(tmp_path / "run")
    command = [*MAIN_JOB, "size=smoke", "cluster=local", "data.only=[heat]", "train.steps=40", f"run_dir={run.root}"]

    def has_begun(stage):
        return (journal := Journal.latest(run)) and journal.marks(stage)

    moments = [
        lambda: has_begun("generate"),
        lambda: any(run.root.glob("jobs/*/train/*_submitted.pkl")),  # while a fresh Python starts
        lambda: step_of(run.root) > 3,
        lambda: has_begun("evaluate"),
        lambda: has_begun("report"),
    ]
    for number, moment in enumerate(moments):
        # A shell starts its background jobs with SIGINT ignored, and the tests may be one.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        launcher = start(command, tmp_path, fresh=number == 1, preexec_fn=heed)
        wait_for(lambda moment=moment, launcher=launcher: moment() or launcher.poll() is not None)
        os.killpg(launcher.pid, signal.SIGINT)
        assert "interrupted" in refusal(launcher, 130)
        wait_for(lambda launcher=launcher: not in_group(launcher.pid), seconds=10)
        if number == 2:
            assert run.checkpoints()[-1] == run.checkpoint(step_of(run.root))
    assert "Report:" in finish(start(command, tmp_path))


def in_group(leader):
    found = []
    for process in psutil.process_iter():
        try:
            if os.getpgid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except (ProcessLookupError, psutil.NoSuchProcess):
            continue
    return found


def test_two_launches_share_one_data_folder(tmp_path):
    command = [*MAIN_JOB, "size=smoke", "cluster=local", "data.only=[heat]", "train.steps=2", *BRIEF_SCORING]
    for launcher in [start([*command, f"run_dir={name}"], tmp_path) for name in "ab"]:
        finish(launcher)
    assert len(open_dataset(tmp_path / "data/smoke/heat", "train")) == 8
    assert distance(*(opmix.load(tmp_path / name).state_dict() for name in "ab")) == 0
