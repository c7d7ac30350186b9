"""Where jobs run: this machine, or a Slurm cluster that one small file describes."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from data_tools.addresses import local_path, with_public_addresses
from data_tools.errors import OpmixError, require_at_least, require_choice, suggestion

USUAL_WARNING = 120  # seconds before the time limit, for a small checkpoint
# Options of sbatch that follow from a setting, or by which opmix chains and finds its jobs.
_HAS_A_SETTING = {name: name for name in ("partition", "account", "qos", "constraint", "time")} | {
    "cpus-per-task": "cpus_per_rank",
    "ntasks-per-node": "ranks_per_node",
    "signal": "warning_seconds",
}
_SET_BY_OPMIX = ("nodes", "ntasks", "array", "dependency", "comment", "output", "error", "open-mode", "wait", "wrap")
_LISTS = ("modules", "setup", "srun", "mounts")
# A command whose arguments are names and places; or a variable that is set to a small number, or to a path below one.
_HOLDS_NO_SECRET = re.compile(
    r"(module|ml|spack|ulimit|umask|unset|cd|(conda|mamba|micromamba) activate)( [\w./+@~-]+)+"
    r"|(source|\.) [\w./~${}-]+"
    r"|(export )?\w+=(\d{1,3}|\$\{?[A-Z_]+\}?(/[\w./-]*)?)"
)
_LEFT_OUT = "… (this line of cluster.setup is not shown, since it may hold a secret)"


@dataclass(frozen=True)
class StageResources:
    """What one stage asks for, where that differs from the rest of `cluster`."""

    gpus: bool | None = None  # by default, training and evaluation take them
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    cpus_per_rank: int | None = None
    memory_gb: int | None = None
    time: str | None = None
    modules: list[str] | None = None
    sbatch: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Stages:
    """The `cluster.stages` section."""

    generate: StageResources = field(default_factory=StageResources)
    train: StageResources = field(default_factory=StageResources)
    evaluate: StageResources = field(default_factory=StageResources)
    report: StageResources = field(default_factory=StageResources)


@dataclass(frozen=True)
class Site:
    """The `cluster` section of a recipe."""

    executor: str = "slurm"
    partition: str | None = None  # by default, one that suits each stage
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gpus_per_node: int | None = None  # by default, those that the machine or the partition has
    gpu_type: str | None = None  # as sinfo names it among a node's resources
    gpu_memory_gb: int | None = None  # by default, that of the type of GPU
    ranks_per_node: int | None = None  # by default one for each GPU, or one
    cpus_per_rank: int | None = None  # by default an even share of this machine; on Slurm 4 with a GPU, else 1
    memory_gb: int | None = None  # for each node
    time: str | None = None  # of one job, as sbatch takes it; a job requeues itself before it runs out
    warning_seconds: int | None = None  # before the time limit; by default, enough to write the checkpoint
    timeout_seconds: int = 600  # how long a rank waits for the others before it gives up
    array_size: int = 64  # the most tasks in a job array
    modules: list[str] = field(default_factory=list)  # for `module load`
    setup: list[str] = field(default_factory=list)  # shell commands, run before each job
    sbatch: dict[str, Any] = field(default_factory=dict)  # further options: true for a flag, and false for none
    srun: list[str] = field(default_factory=list)  # further options, each one word
    container: str | None = None  # an image that has opmix's dependencies
    container_runtime: str | None = None  # by default "apptainer" for a .sif file, and else "pyxis"
    mounts: list[str] = field(default_factory=list)  # folders that a container needs, beside those of the run
    python: str | None = None  # by default the launcher's, or `python` in a container
    stages: Stages = field(default_factory=Stages)

    def __post_init__(self) -> None:
        require_choice("cluster.executor", self.executor, ("local", "slurm"))
        require_choice("cluster.container_runtime", self.runtime, ("apptainer", "pyxis"))
        require_at_least(1, "cluster.", self, "timeout_seconds", "array_size")
        _check_resources("cluster.", self)
        for stage, resources in vars(self.stages).items():
            _check_resources(f"cluster.stages.{stage}.", resources)
        warning = self.warning_seconds or USUAL_WARNING
        if 60 * (self.minutes - 1) <= warning:  # Slurm may warn up to a minute early
            raise OpmixError(
                f"cluster.time={self.time or self.minutes} is too short for cluster.warning_seconds={warning}: a job "
                "could be told to stop as soon as it starts. Raise the first, or lower the second."
            )

    @property
    def minutes(self) -> int:
        """The time limit in whole minutes, rounded up. By default it is four hours."""
        return minutes_in(self.time or "4:00:00", "cluster.time")

    @property
    def runtime(self) -> str:
        """What runs the container."""
        return self.container_runtime or ("apptainer" if str(self.container).endswith(".sif") else "pyxis")

    def public(self) -> "Site":
        """The site as it may be printed or stored. Any word of `setup` may be a token, so most lines are left out."""
        return replace(self, setup=list(map(_shown, self.setup)), container=with_public_addresses(self.container))

    def __getstate__(self) -> dict[str, Any]:
        """A job's pickle lies in the run's folder, and the job needs no secret of the site."""
        return vars(self.public())

    def of_stage(self, stage: str) -> "Site":
        """The site with what `stages` says of one stage."""
        own = dict(vars(getattr(self.stages, stage)))
        del own["gpus"]
        own["sbatch"] = sbatch_options(self.sbatch) | sbatch_options(own["sbatch"])
        return replace(self, **{name: value for name, value in own.items() if value is not None})


def _shown(command: str) -> str:
    """A shell command; or if it may hold a secret, a comment with only its first word."""
    if _HOLDS_NO_SECRET.fullmatch(command) or command.endswith(_LEFT_OUT):
        return command
    start = re.match(r"(export )?\w+=|[a-z]+ ", command)
    return f"# {start[0] if start else ''}{_LEFT_OUT}"


def minutes_in(limit: str, name: str) -> int:
    """A time limit as Slurm writes it, in whole minutes, rounded up. `name` says where it is from."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", limit)
    if not match:
        raise OpmixError(f"{name}={limit} is no time limit. Use minutes, H:MM:SS or D-H:MM:SS.")
    days, *rest = match.groups()
    parts = [int(part) for part in rest if part is not None]
    if not days and len(parts) < 3:  # M or M:S; in every other form, the hours come first
        parts.insert(0, 0)
    hours, minutes, seconds = [*parts, 0, 0][:3]
    return (24 * int(days or 0) + hours) * 60 + minutes + (seconds > 0)


def sbatch_options(given: dict[str, Any]) -> dict[str, bool | str]:
    """The options of a `sbatch` setting, spelt as sbatch spells them. A flag is True, and False takes one away."""
    flags = {"true": True, "": True, "false": False}
    texts = {str(name).removeprefix("--").replace("_", "-"): str(value) for name, value in given.items()}
    return {name: flags.get(text.lower(), text) for name, text in texts.items()}


def _check_resources(prefix: str, resources: Site | StageResources) -> None:
    for name, value in vars(resources).items():
        if isinstance(value, int) and not isinstance(value, bool):
            require_at_least(0 if name == "gpus_per_node" else 1, prefix, resources, name)
        elif isinstance(value, str) and not value.isprintable():
            raise OpmixError(f"{prefix}{name}={value!r} must be one line of text.")
    if resources.time:
        minutes_in(resources.time, f"{prefix}time")
    for name, value in sbatch_options(resources.sbatch).items():
        if name in _HAS_A_SETTING:
            raise OpmixError(f"{prefix}sbatch has {name}. Give it as cluster.{_HAS_A_SETTING[name]}.")
        if name in _SET_BY_OPMIX:
            raise OpmixError(f"{prefix}sbatch has {name}, which opmix sets for each job. Leave it out.")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name) or not str(value).isprintable():
            found = f"{prefix}sbatch has {name!r}: {value!r}."
            raise OpmixError(f"{found} Give each option's long name, and one line of text, as in reservation: course.")


def sites_folder() -> Path:
    """Where the user keeps site files, to choose them by name."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opmix" / "sites"


def read_site(name: str, built_in: list[str]) -> dict[str, Any]:
    """The settings in a site file, given by its path or by its name in the sites folder."""
    is_path = name.endswith((".yaml", ".yml")) or os.sep in name
    path = local_path(name).expanduser() if is_path else sites_folder() / f"{name}.yaml"
    if not path.is_file():
        known = [*built_in, *(file.stem for file in sites_folder().glob("*.yaml"))]
        raise OpmixError(f"cluster={name} is not known: there is no {path}. {suggestion(name, known)}")
    try:
        # As text, for the schema to convert: YAML's own rules read 12:00:00 as 43200, and the account 0123 as 83.
        with path.open("rb") as file:  # of a stream, an error quotes no line, which may hold a secret
            content = yaml.load(file, yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        raise OpmixError(f"{path} is not valid YAML: {error}") from None
    return _settings_in(content, Site(), path)


def _settings_in(content: Any, section: Site | Stages | StageResources, path: Path) -> dict[str, Any]:
    """One section of a site file, without its empty values."""
    if not isinstance(content, dict):
        raise OpmixError(f"{path} must hold settings as `name: value` lines.")
    settings = {}
    for key, value in content.items():
        if key not in vars(section):
            raise OpmixError(f"{path}: {key} is not a setting. {suggestion(key, vars(section))}")
        if value in ("", "null", "~"):
            continue
        if isinstance(inner := getattr(section, key), Stages | StageResources):
            settings[key] = _settings_in(value, inner, path)
        elif key in _LISTS and isinstance(value, str):
            settings[key] = _literal(value.split() if key in ("modules", "srun") else [value])
        else:
            settings[key] = _literal(value)
    return settings


def _literal(value: Any) -> Any:
    """Escape a shell's ${NAME}, which is not for OmegaConf to expand."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    return value.replace("${", r"\${") if isinstance(value, str) else value
