"""The files of a run as outputs, which only a launch may replace.

The log grows, and the runs of version 0.1.0 have no records. So those files are known by their content.
"""

import functools
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from data_tools.errors import OpmixError
from data_tools.files import read_json, sha256_of
from data_tools.outputs import Checksums, Output, Writer
from framework.saving.log_records import is_log
from framework.saving.run_folder import CHECKSUMS_FILE, MODEL_FILE, STARTS_FILE, TRAINING_FILE, RunFolder

MODEL_PARTS = (MODEL_FILE, CHECKSUMS_FILE, TRAINING_FILE, STARTS_FILE, "weights*.safetensors", "optimiser*.safetensors")
_KEYS_OF_RESULTS = ({"format_version", "checkpoint", "families"}, {"scores", "about"})
_MARKS_OF_TEXTS = {".html": b"<title>opmix: ", ".txt": b"Training diverged at step "}


def run_writer(run: RunFolder) -> Writer:
    """The writer of all that a launch puts in a run's folder."""
    return Writer("opmix launch", run.overwrite, "overwrite=true")


def run_output(run: RunFolder, path: Path) -> Output:
    """A file, a model or a checkpoint in the run's folder."""
    record = run.records / f"{path.relative_to(run.root)}.json"
    return Output(path, run_writer(run), MODEL_PARTS, functools.partial(_recognised, run), record)


def config_text(content: dict[str, Any]) -> str:
    """The text of a config.yaml."""
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)


def read_yaml(path: Path) -> Any:
    """The content of a YAML file, by libyaml where that is installed, which is ten times as quick."""
    with path.open("rb") as file:  # of a stream, an error quotes no line, which may hold a secret
        return yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def has_own_config(run: RunFolder) -> bool:
    """Whether the folder's config.yaml is a run's, even if it has been edited, and not a file of another program."""
    return run.config.is_file() and (
        run_output(run, run.config).record.exists() or _launch_settings(run.config) is not None
    )


def indexed_checksums(folder: Path) -> Checksums:
    """The checksums of a model folder's files: those that its JSON files list, and their own."""
    checksums: dict[str, str] = {}
    for name, index in ((MODEL_FILE, "weights"), (MODEL_FILE, "starts"), (TRAINING_FILE, "moments")):
        with suppress(OSError, OpmixError, KeyError, TypeError, AttributeError):
            checksums |= {file: facts["sha256"] for file, facts in read_json(folder / name)[index]["files"].items()}
            checksums[name] = sha256_of(folder / name)
    return checksums


def _recognised(run: RunFolder, path: Path) -> Checksums:
    """The checksums of what lies at `path`, if its content shows that a launch wrote it."""
    if path.is_dir():
        return indexed_checksums(path) if _is_run(run) else {}
    return {".": sha256_of(path)} if path.is_file() and _is_own_file(run, path) else {}


def _is_own_file(run: RunFolder, path: Path) -> bool:
    if path == run.log:
        return is_log(path)
    return _is_run(run) and (path == run.config or _is_result(path))


def _launch_settings(path: Path) -> dict[str, Any] | None:
    """The content of a config.yaml, if it has the versions that a launch notes there."""
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        if "opmix" in (content := read_yaml(path))["versions"]:
            return content
    return None


def _is_run(run: RunFolder) -> bool:
    """Whether a launch wrote the folder's config.yaml. One with no record must be exactly as it was left."""
    if run_output(run, run.config).record.exists():
        return True
    content = _launch_settings(run.config)
    return content is not None and config_text(content).encode() == run.config.read_bytes()


def _is_result(path: Path) -> bool:
    """Whether a file is of the kind that evaluation, the report or a diverged training leaves."""
    if path.suffix == ".npz":
        return zipfile.is_zipfile(path)
    if path.suffix == ".json":
        with suppress(OpmixError, AttributeError):
            found = read_json(path).keys()
            return any(found >= keys for keys in _KEYS_OF_RESULTS)
    return path.suffix in _MARKS_OF_TEXTS and _MARKS_OF_TEXTS[path.suffix] in path.read_bytes()
