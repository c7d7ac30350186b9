import os
import subprocess
import sys
from importlib import metadata

from tests.support.launching import OPMIX, finish, start


def test_a_sound_install_has_no_problem_even_with_no_slurm_or_compiler(tmp_path):
    bare = {"PATH": os.devnull, "XDG_CACHE_HOME": str(tmp_path)}
    output = finish(start([*OPMIX, "doctor"], tmp_path, fresh=True, env=bare))
    assert [line.split()[1] for line in output.splitlines() if line.startswith("ok")] == [
        *("torch", "devices", "DeepSpeed", "file", "compiler", "Slurm", "this")
    ]
    assert "no sbatch" in output and "none that works" in output


def test_each_problem_comes_with_its_remedy(tmp_path):
    (tmp_path / "deepspeed.py").write_text("raise ImportError('undefined symbol')")
    for name in ("sbatch", "srun", "squeue", "scancel", "scontrol", "sinfo"):
        (tmp_path / name).write_text("#!/bin/sh\necho 'Unable to contact slurm controller' >&2; exit 1")
        (tmp_path / name).chmod(0o755)
    output = finish(start([*OPMIX, "doctor"], tmp_path, fresh=True, env={"PATH": str(tmp_path)}), 1)
    assert output.count("PROBLEM") == 2 and output.count("undefined symbol") == 1 and "Traceback" not in output
    assert "Unable to contact slurm" in output and "cluster=local" in output
    assert f"pip install deepspeed=={metadata.version('deepspeed')}" in output


def test_the_full_check_of_this_machine_ends_in_one_report(tmp_path):
    output = finish(start([*OPMIX, "doctor", "--full"], tmp_path, env={"PATH": os.devnull}))
    (report,) = (path.read_text() for path in tmp_path.glob("runs/doctor-*/doctor.txt"))
    assert report in output and "PROBLEM" not in report and "right on 2 ranks" in report
    assert "within 0 of an unbroken run's" in report and "of the CPU's in float64" in report


def test_help_imports_nothing_heavy():
    probe = "import sys, launchers.cli as c; c.parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert "argparse" in loaded and not {"torch", "numpy", "hydra", "matplotlib"} & set(loaded)
