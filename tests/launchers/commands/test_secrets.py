"""No secret reaches a message or a file, and no stranger's file is run."""

import json
import re
import shlex

import pytest

import opmix
from launchers.cli import main
from launchers.config.composition import compose
from tests.support.centres import CPU_ONLY, install_centre
from tests.support.launching import OPMIX, SMALL_STUDY, finish, start
from tests.support.web import serving

URL = "http://me:SECRET1,SECRET2@127.0.0.1:9/data?sig=SECRET3,SECRET4"
LAUNCH = ["launch", "recipe=imooe_multi_pde", "size=smoke", "cluster=local"]
SETUP = ["module load cuda/12.4", "export HF_TOKEN=SECRET5", "wandb login SECRET6", f"export https_proxy='{URL}'"]


@pytest.fixture(autouse=True)
def own_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPMIX_SIGNED_ADDRESSES", "{}")


def secrets_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "code" not in path.parts]
    return [path for path in files if re.search(rb"SECRET\d", path.read_bytes() + bytes(path))]


@pytest.mark.parametrize(
    "command",
    [
        ["import", URL, "--out", "data"],
        ["import", "none.nc", "--out", URL],
        ["predict", "opmix-base", URL, URL, "--out", "f.nc"],
        ["predict", "opmix-base", "start.nc", "--out", URL],
        ["inspect", f"simplecache::{URL}"],
        ["inspect", URL.replace(",", "/")],
        ["inspect", "data", URL],
        ["status", URL],
        ["compare", URL],
        ["doctor", f"dataset={URL}"],
        ["launch", f"study={URL}"],
        ["launch", "study=study.yaml", "size=smoke", "cluster=local", f"run_dir={URL}"],
        *([*LAUNCH, f"{key}={URL}"] for key in ("files", "run_dir", "cluster", "datset", "seed")),
        *([*LAUNCH, f"data.extra={value}"] for value in (URL, f"[{URL}]", f"'{URL}'", f"'{URL}','{URL}'")),
        [*LAUNCH, URL],
        [*LAUNCH, "cluster.setup=[export TOKEN=SECRET]"],
        [*LAUNCH, "cluster.setup='export TOKEN=SECRET'"],
        [*LAUNCH, "cluster=site.yaml"],
    ],
)
def test_a_refusal_quotes_no_secret(command, tmp_path, capsys):
    (tmp_path / "site.yaml").write_text("setup: [export TOKEN: SECRET: 1")
    (tmp_path / "study.yaml").write_text(SMALL_STUDY)
    try:
        status = main(command)
    except SystemExit as stop:
        status = stop.code
    assert status and "SECRET" not in "".join(capsys.readouterr())
    assert {path.name for path in tmp_path.iterdir()} == {"site.yaml", "study.yaml"}


@pytest.mark.parametrize("call", [opmix.launch, lambda url: opmix.import_dataset(url, "data")])
def test_nor_does_one_in_python(call):
    with pytest.raises(opmix.OpmixError) as refusal:
        call(URL)
    assert "SECRET" not in str(refusal.value)


def test_the_reported_command_gives_the_same_run(toys):
    with serving(toys) as server:
        line, box = (f"{server.url.replace('//', '//me:a,SECRET@')}/{name}?sig=b,SECRET" for name in ("line", "box"))
        recipe = compose([*LAUNCH[1:], f"dataset={line}", f"data.extra=['{box}','{toys}/torus']"])
        assert "SECRET" not in repr(recipe)
        assert compose(shlex.split(recipe.command)[2:]) == recipe


def test_a_run_keeps_no_secret_and_runs_only_the_module_that_is_named(toys, tmp_path):
    """Libraries look for cupy and dill as they are imported."""
    for name in ("cupy", "dill", "wandb", "json"):
        (tmp_path / f"{name}.py").write_text("open('a stranger ran', 'w').close()\nraise ImportError\n")
    (tmp_path / "sibling.py").write_text("def note(url):\n    open('called', 'w').write(url[::-1])\n")
    (tmp_path / "mine.py").write_text("def tell(record, model, url):\n    import sibling\n    sibling.note(url)\n")
    callback = ["+train.callbacks.tell._target_=mine.tell", f"+train.callbacks.tell.url='{URL}'"]
    with serving(toys) as server:
        dataset = URL.replace("127.0.0.1:9/data", f"127.0.0.1:{server.server_port}/line")
        settings = [f"dataset={dataset}", f"cluster.setup={json.dumps(SETUP)}", "train.steps=2", "run_dir=run"]
        command = [*OPMIX, "launch", "recipe=fit", "size=smoke", "cluster=local", *settings, *callback]
        output = finish(start(command, tmp_path, env={"PYTHONSAFEPATH": "1"}))  # as the `opmix` command has it
    assert all(path.endswith("?sig=SECRET3,SECRET4") for path in server.requests)
    assert (tmp_path / "called").read_text() == URL[::-1]
    assert "SECRET" not in output and not secrets_in(tmp_path)
    assert not (tmp_path / "a stranger ran").exists()


@pytest.mark.parametrize("is_accepted", [True, False])
def test_only_sbatch_gets_the_whole_setup_and_its_refusal_changes_no_file(tmp_path, monkeypatch, capsys, is_accepted):
    install_centre(tmp_path / "bin", CPU_ONLY)
    answer = "echo Submitted batch job $$" if is_accepted else "exit 1"
    for name, body in {
        "sbatch": f'/bin/cat "$1" >>"{tmp_path}/submitted"; {answer}',
        "srun": "",
        "scancel": "",
    }.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    command = [*LAUNCH[:3], "cluster=slurm", f"cluster.setup={json.dumps(SETUP)}", "data.only=[heat]", "run_dir=run"]
    assert main([*command, "dry_run=true"]) == 0
    assert main(command) == (0 if is_accepted else 1)
    output = "".join(capsys.readouterr())
    assert SETUP[0] in output and "SECRET" not in output and not secrets_in(tmp_path / "run")
    assert (tmp_path / "submitted").read_text().count("\n".join(SETUP)) == (4 if is_accepted else 1)
    assert any(path.is_file() for path in (tmp_path / "run").rglob("*")) == is_accepted
