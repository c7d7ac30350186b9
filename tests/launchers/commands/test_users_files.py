"""A user's file survives at every path that any command writes."""

import json
import random
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest

import opmix
from data_tools.format.destination import Destination
from data_tools.outputs import Writer
from data_tools.stores.locations import store_at
from launchers.cli import main
from tests.support.launching import SMALL_STUDY, finish, start, toy_job
from tests.support.planting import MINE, contents, plant, survive

COMMANDS = {
    "netcdf": "predict {model} {torus} --steps 2 --out f.nc",
    "hdf5": "predict {model} {torus} --steps 2 --out deep/f.h5",
    "zarr": "predict {model} {torus} --steps 2 --out f.zarr",
    "paraview": "predict {model} {torus} --steps 2 --trajectories 0 --out f.pvd",
    "animation": "predict {model} {torus} --steps 1 --trajectories 0 --out f.nc --animation f.gif",
    "preview": "inspect {line} --preview p.png",
    "export": "export {model} --out exported",
    "compare": "compare {run}",
    "save": "",
}
TRAINING = ["cluster=local", "data_dir=data", "train.checkpoint_every=1", "train.keep_checkpoints=2"]


@pytest.fixture(scope="module")
def run(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("launched")
    finish(start(toy_job(toys, folder / "run", *TRAINING, "train.steps=2"), folder))
    return folder / "run"


@pytest.fixture
def command(request, toys, run, monkeypatch, capsys):
    """Runs in a folder, and returns the message of its refusal, or ""."""
    places = {"model": toys / "pretrained", "torus": toys / "torus", "line": toys / "line", "run": run}
    words = [word.format(**places) for word in COMMANDS[request.param].split()]

    def in_folder(folder, overwrite=False):
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        if words:
            return capsys.readouterr().err if main([*words, *["--overwrite"] * overwrite]) else ""
        try:
            opmix.save(opmix.load(places["model"]), "saved", overwrite=overwrite)
        except opmix.OpmixError as error:
            return str(error)
        return ""

    return in_folder


@pytest.mark.parametrize("command", COMMANDS, indirect=True)
def test_a_command_replaces_its_own_untouched_output_and_nothing_else(command, tmp_path):
    assert not command(tmp_path / "own") and not command(tmp_path / "own")
    written = list(contents(tmp_path / "own"))
    generator = random.Random(0)
    added = {
        path.with_name("notes.txt") for path in written if path.parts[0] in ("f.zarr", "f_frames", "exported", "saved")
    }
    cases = [[path] for path in (*written, *sorted(added))]
    cases += [generator.sample(written, generator.randint(1, len(written))) for _ in range(3)]
    for number, names in enumerate(cases):
        for folder in (tmp_path / f"new {number}", shutil.copytree(tmp_path / "own", tmp_path / f"used {number}")):
            plant(folder, names)
            before = contents(folder)
            assert "overwrite" in command(folder), names
            assert contents(folder) == before, names
    assert not command(folder, overwrite=True) and not command(folder)
    assert list(contents(folder)) == written


def dataset_writers(folder):
    """Each takes the dataset's folder and whether to overwrite, and raises or returns 1 if it is refused."""
    values = np.random.default_rng(0).standard_normal((8, 6, 16)).astype(np.float32)
    for number, half in enumerate((values[:4], values[4:])):
        np.save(folder / f"{number}.npy", half)

    def cli(*words):
        return lambda out, overwrite=False: main([*map(str, words), "--out", str(out), *["--overwrite"] * overwrite])

    def python(runs, **options):
        splits = {"train": [opmix.Trajectory(one[:, None]) for one in runs]}
        names = {"family": "f", "domain": opmix.Grid([opmix.Axis("x", 16)]), "fields": ["u"]}
        return lambda out, overwrite=False: opmix.write_dataset(out, splits, **names, **options, overwrite=overwrite)

    axes = ("--axes", "sample,time,x", "--split", "train=1")
    return {
        "import": (cli("import", folder / "0.npy", *axes), cli("import", folder / "1.npy", *axes, "--append")),
        "write_dataset": (python(values[:4]), python(values[4:], append=True)),
        "generate": (cli("generate", "burgers_1d", "--size", "smoke"), None),
    }


def is_refused(write, folder):
    try:
        return bool(write(folder))
    except opmix.OpmixError:
        return True


@pytest.mark.parametrize("name", ["import", "write_dataset", "generate"])
def test_a_dataset_is_written_over_no_file_unless_the_user_says_so(name, tmp_path):
    write, _ = dataset_writers(tmp_path)[name]
    assert not write(tmp_path / "own")
    written = contents(tmp_path / "own")
    assert is_refused(write, tmp_path / "own") == (name == "write_dataset")  # which cannot know that it is a repeat
    assert contents(tmp_path / "own") == written
    for number, path in enumerate(path for path in (*written, Path("notes.txt")) if not path.name.startswith(".")):
        planted = plant(folder := tmp_path / f"new {number}", [path])
        assert is_refused(write, folder) and contents(folder) == planted, path
        if path.suffix != ".png":
            used = shutil.copytree(tmp_path / "own", tmp_path / f"used {number}")
            planted = plant(used, [path])
            is_refused(write, used)
            assert survive(planted, used), path
    for place in (tmp_path / "used 1", tmp_path / "used 2", folder):
        assert not write(place, overwrite=True)
        assert written.items() <= contents(place).items()
    assert survive(planted, used) and (folder / "notes.txt").exists()


@pytest.mark.parametrize("name", ["import", "write_dataset"])
@pytest.mark.parametrize("was_cut_short", [False, True])
def test_appending_replaces_no_file_that_is_named_like_its_next_shard(name, was_cut_short, tmp_path):
    write, append = dataset_writers(tmp_path)[name]
    write(folder := tmp_path / "data")
    if was_cut_short:
        Destination(store_at(folder), Writer("test"), append=True).begin()
    plant(folder, [Path("train-00001.tar")])
    before = contents(folder)
    assert is_refused(append, folder) and contents(folder) == before
    if was_cut_short:
        shutil.copy(folder / "train-00000.tar", folder / "train-00001.tar")
    assert not append(folder, overwrite=not was_cut_short) and len(opmix.open_dataset(folder)) == 8


def test_a_users_own_tars_at_an_address_are_not_taken_for_leftovers(tmp_path):
    write, _ = dataset_writers(tmp_path)["write_dataset"]
    address = f"memory://{tmp_path.name}"
    with fsspec.open(f"{address}/train-00000.tar", "wb") as file:
        file.write(MINE)
    assert is_refused(write, address) and store_at(address).read_file("train-00000.tar") == MINE
    for _ in range(2):
        assert not write(address, overwrite=True) and len(opmix.open_dataset(address)) == 4


def test_a_forecast_does_not_replace_its_input_nor_a_preview_a_forecast(toys, tmp_path, capsys):
    forecast = str(tmp_path / "f.nc")
    assert main(["predict", "opmix-base", str(toys / "line"), "--steps", "4", "--effort", "0", "--out", forecast]) == 0
    before = contents(tmp_path)
    assert main(["predict", "opmix-base", forecast, "--steps", "1", "--out", forecast]) == 1
    assert main(["inspect", str(toys / "line"), "--preview", forecast]) == 1
    assert capsys.readouterr().err.count("--overwrite") == 2 and contents(tmp_path) == before


def test_a_users_preview_in_a_dataset_stays_and_the_dataset_is_still_described(toys, tmp_path, capsys):
    planted = plant(shutil.copytree(toys / "line", tmp_path / "line"), [Path("preview.png")])
    assert main(["inspect", str(tmp_path / "line")]) == 0
    assert "--overwrite" in capsys.readouterr().out and survive(planted, tmp_path / "line")


def launch(toys, folder, *overrides):
    return main(["launch", *toy_job(toys, folder, *TRAINING, *overrides)[2:]])


def is_never_replaced(path):
    """Journals, event files and notices get new names, and a checkpoint is only ever pruned."""
    is_notice = any(part.endswith("notices") for part in path.parts)
    return is_notice or bool({"jobs", "tensorboard", "checkpoints"} & set(path.parts))


def test_a_launch_refuses_a_users_file_at_any_path_that_it_would_replace(toys, run, tmp_path, capsys):
    written = [path for path in contents(run) if not is_never_replaced(path)]
    assert {"config.yaml", "model.json", "train.jsonl", "report.html", "metrics.json"} <= {p.name for p in written}
    strangers = [Path("model/net.py"), Path("checkpoints/step-00000003/lit_model.pth")]
    for number, name in enumerate([*written, *strangers]):
        folder = tmp_path / str(number)
        if number % 2:
            shutil.copytree(run, folder, ignore=shutil.ignore_patterns("jobs"))
        plant(folder, [name])
        before = contents(folder)
        assert launch(toys, folder, "train.steps=4") == 1, name
        assert "overwrite=true" in capsys.readouterr().err and contents(folder) == before, name


def test_a_refusal_names_all_that_overwriting_would_replace(toys, tmp_path, capsys):
    plant(tmp_path, list(map(Path, ("config.yaml", "report.html", "model/net.py", "train.jsonl"))))
    assert launch(toys, tmp_path) == 1
    message = capsys.readouterr().err
    assert all(f"{tmp_path}/{name}" in message for name in ("config.yaml", "report.html", "model", "train.jsonl"))


def test_a_run_goes_on_around_the_users_files_and_overwrites_only_its_own_paths(toys, run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    kept = ["notes.txt", "model/net.py", "checkpoints/step-00000001/notes.txt", "jobs/launch-0002/messages.txt"]
    kept += [str(path) for path in contents(run) if path.parts[0] == "tensorboard" or "notices" in path.parts]
    planted = plant(folder, list(map(Path, kept)))
    plant(folder, ["report.html", "config.yaml.bak", "model/model.json", "train.jsonl"])
    finish(start(toy_job(toys, folder, *TRAINING, "train.steps=6", "overwrite=true"), tmp_path))
    assert survive(planted, folder) and opmix.load(folder).trained_steps == 6
    assert opmix.load(folder / "checkpoints/step-00000001").trained_steps == 1
    assert not (folder / "checkpoints/step-00000003").exists()
    assert "overwrite" not in (folder / "config.yaml").read_text()


def test_a_runs_model_is_not_replaced_by_a_save_and_another_is_not_scored_as_the_runs(toys, run, tmp_path, capsys):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("jobs"))
    model = opmix.load(folder)
    next(model.parameters()).data += 1
    with pytest.raises(opmix.OpmixError, match="overwrite=True"):
        opmix.save(model, folder / "model")
    opmix.save(model, folder / "model", overwrite=True)
    assert launch(toys, folder, "train.steps=2") == 1 and "overwrite=true" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.extra=['{toys}/torus','{toys}/globe','{toys}/line']", "The data have changed"),
        ("data.extra=['{toys}/torus']", "The data have changed"),
        ("train.steps=1", "has already taken 2 steps"),
    ],
)
def test_a_launch_that_cannot_go_on_changes_no_file(toys, run, tmp_path, capsys, change, message):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("jobs"))
    before = contents(folder)
    assert launch(toys, folder, "train.steps=4", change.format(toys=toys)) == 1
    assert message in capsys.readouterr().err and contents(folder) == before


def test_a_run_with_no_records_is_known_by_its_content(toys, run, tmp_path, capsys):
    """As version 0.1 left them."""
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("jobs", ".*"))
    assert launch(toys, folder, "train.steps=4", "dry_run=true") == 0
    for name in (name for name in contents(folder) if not is_never_replaced(name)):
        original = (folder / name).read_bytes()
        (folder / name).write_text(json.dumps({"step": 1, "mine": True}) + "\n")
        assert launch(toys, folder, "train.steps=4", "dry_run=true") == 1, name
        assert "overwrite=true" in capsys.readouterr().err
        (folder / name).write_bytes(original)


@pytest.mark.parametrize("name", ["table.tex", "config.yaml", "figure.png", "runs/plain/seed=0/report.html"])
def test_a_study_refuses_a_users_file_before_any_run(name, tmp_path, capsys):
    (study := tmp_path / "study.yaml").write_text(SMALL_STUDY)
    planted = plant(folder := tmp_path / "study", [Path(name)])
    assert main(["launch", f"study={study}", "size=smoke", "cluster=local", f"run_dir={folder}"]) == 1
    assert "overwrite=true" in capsys.readouterr().err and contents(folder) == planted
