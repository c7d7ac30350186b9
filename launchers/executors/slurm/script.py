"""The sbatch script of one job, which may start Python in a container, with Apptainer or with Pyxis."""

import glob
import itertools
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from submitit.slurm.slurm import _make_sbatch_string

from data_tools.addresses import is_address, kept_secrets
from data_tools.errors import OpmixError
from launchers.config.recipe import Recipe
from launchers.config.site import Site, sbatch_options
from launchers.executors.snapshot import snapshot_environment
from launchers.job.journal import Journal
from launchers.plan.plan import Job

_ASKS_FOR_GPUS = {"gres", "gpus", "gpus-per-node", "gpus-per-task"}
_NEEDS_GPUS = {*_ASKS_FOR_GPUS, "gpu-bind", "gpu-freq", "gres-flags", "mem-per-gpu"}


@dataclass(frozen=True)
class Script:
    """What submitit needs to write a job's script. `dependency` is as sbatch takes it.

    It leaves out what may be secret, unless it `is_private`: only sbatch is handed that one.
    """

    recipe: Recipe
    job: Job
    journal: Journal
    dependency: str | None = None
    comment: str | None = None  # by which the launch finds its jobs
    is_private: bool = False

    @property
    def site(self) -> Site:
        """The site, as it is for this job."""
        site = self.job.site or self.recipe.cluster
        return site if self.is_private else site.public()

    @property
    def python(self) -> str:
        """The command that starts Python."""
        site = self.site
        if not site.container:
            return shlex.quote(site.python or sys.executable)
        # An image may set the variables too, so they are set again within it.
        command = ["env", *(f"{name}={value}" for name, value in self._variables.items()), site.python or "python"]
        if site.runtime == "apptainer":
            gpu_flags = ["--nv"] if self.job.on_gpus else []
            command = ["apptainer", "exec", *gpu_flags, "--bind", self._mounts, site.container, *command]
        return shlex.join(command)

    @property
    def _mounts(self) -> str:
        mounts = [*map(str, _mounted_folders(self.recipe)), *self.site.mounts]
        return ",".join(mount if ":" in mount else f"{mount}:{mount}" for mount in mounts)

    @property
    def options(self) -> dict[str, bool | str]:
        """The further options of sbatch that the site gives this job. One that is False is to be left out."""
        options = {"mem": f"{self.site.memory_gb}G"} if self.site.memory_gb else {}
        given = options | sbatch_options(self.site.sbatch)
        return {name: value for name, value in given.items() if self.job.on_gpus or name not in _NEEDS_GPUS}

    @property
    def _variables(self) -> dict[str, str]:
        return snapshot_environment(self.journal.code)

    def text(self) -> str:
        """The script that sbatch would be handed."""
        folder = self.journal.logs(self.job.stage)
        command = f"{self.python} -u -m submitit.core._submit {shlex.quote(str(folder))}"
        map_count = self.job.tasks if self.job.tasks > 1 else None
        return _make_sbatch_string(command, folder, map_count=map_count, **self.parameters())

    def parameters(self) -> dict[str, Any]:
        """The parameters of submitit's SlurmExecutor."""
        site = self.site
        job = self.job
        per_node = job.ranks // job.nodes
        folder = str(self.journal.logs(job.stage)).replace("%", "%%")  # submitit leaves these for Slurm to fill in
        first_log, each_log = (f"{folder}/{'%A_%a' if job.tasks > 1 else '%j'}_{rank}_log.out" for rank in ("0", "%t"))
        # Without kill-on-invalid-dep, the jobs after a failed one would wait for ever.
        options = {"kill-on-invalid-dep": "yes", "requeue": True, "output": first_log} | self.options
        gpus = ":".join(filter(None, ["gpu", site.gpu_type, str(per_node)]))
        # Since Slurm 22.05, srun does not inherit the CPUs; and after sbatch --export=NONE, not the variables.
        srun = ["--kill-on-bad-exit=1", f"--cpus-per-task={job.cpus_per_rank}", "--export=ALL", f"--output={each_log}"]
        if site.container and site.runtime == "pyxis":
            container = {"image": site.container, "mounts": self._mounts, "workdir": Path.cwd()}
            srun += [f"--container-{name}={value}" for name, value in container.items()]
        return {
            "job_name": f"opmix-{job.stage}",
            "partition": site.partition,
            "account": site.account,
            "qos": site.qos,
            "constraint": site.constraint,
            "wckey": None,  # submitit's own is refused where keys are enforced
            "time": site.minutes,
            "nodes": job.nodes,
            "ntasks_per_node": per_node,
            "cpus_per_task": job.cpus_per_rank,
            "gres": gpus if job.on_gpus and not _ASKS_FOR_GPUS & options.keys() else None,
            "dependency": self.dependency,
            "comment": self.comment,
            "signal_delay_s": site.warning_seconds,
            "stderr_to_stdout": True,
            "additional_parameters": {name.replace("-", "_"): value for name, value in options.items() if value},
            "setup": self._setup(),
            "srun_args": [*srun, *site.srun],
            "teardown": self._requeueing(),
        }

    def _setup(self) -> list[str]:
        site = self.site
        lines = [f"module load {shlex.join(site.modules)} || exit"] if site.modules else []
        lines += site.setup
        variables = self._variables | (kept_secrets() if self.is_private else {})
        lines += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        if site.container and not is_address(self.recipe.data_dir):  # what it mounts must exist
            lines.append(f"mkdir -p {shlex.quote(self.recipe.data_dir)}")
        request = shlex.quote(str(self.journal.requeue_request(self.job.stage, "")))
        return [*lines, f'requeue_request={request}"$SLURM_JOB_ID"', 'rm -f "$requeue_request"']

    @staticmethod
    def _requeueing() -> list[str]:
        """The script's last lines, which requeue a job that asked for it. A rank in a container has no scontrol.

        They leave alone a job that is no longer running: its SIGTERM came from scancel or from a requeue.
        """
        return [
            "status=$?",
            'if [ -e "$requeue_request" ]; then',
            '  job=$(cat "$requeue_request")',
            '  scontrol --oneliner show job "$job" | grep -q JobState=RUNNING && scontrol requeue "$job"',
            "fi",
            "exit $status",
        ]


def _mounted_folders(recipe: Recipe) -> list[Path]:
    """The working directory and all that the run reads or writes, less those that lie within another."""
    files = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), Path(recipe.files).parts))
    paths = [recipe.run_dir, recipe.data_dir, recipe.checkpoint, recipe.files and str(files), *recipe.given_datasets]
    if recipe.rules.only_imports and not is_address(recipe.dataset):  # it is written beside its final name
        paths.append(str(Path(recipe.dataset).parent))
    folders = {Path.cwd(), *(Path(path) for path in paths if path and not is_address(path))}
    outermost = sorted(folder for folder in folders if not folders & set(folder.parents))
    for folder in outermost:
        if set(",:") & set(str(folder)):
            raise OpmixError(f"{folder} has a comma or a colon, so a container cannot mount it. Choose another folder.")
    return outermost
