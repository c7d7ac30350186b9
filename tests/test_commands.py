"""The manual's commands. The quick start runs as written. Other launches, which take up to hours, are dry runs."""

import re
import runpy
import shutil
import sys

import pytest

from framework.saving.log_records import read_records
from launchers.cli import main, parser
from tests.support.data import write_toy
from tests.support.docs import DOCS, PAGES, PRETRAINING, QUICK_START, TUTORIAL, WAKE, blocks_of, commands_of, files_of
from tests.support.launching import OPMIX, finish, start
from tests.support.layouts import write_download
from tests.support.models import save
from tests.support.runs import assert_all_are_scored, scores
from tests.support.shared import shared_model

OTHER_PAGES = [page for page in PAGES if page not in (QUICK_START, TUTORIAL, WAKE, PRETRAINING)]  # each is run whole
OTHERS = {" ".join(words): words for page in OTHER_PAGES for words in commands_of(page.read_text())}
# These need files or tools that are not here, or have tests of their own. Only their arguments are checked.
NOT_RUN = r"^opmix (bench|gate)|doctor --full|https://|burgers_train|b003_|data/surface_temperature|decay\.Decay"
NOT_RUN += "|--sweep"
# These take up to a minute. The user's own file stands for the other studies, and `--effort 0` for the search.
SLOW = r"recipe=shared|study=(?!\w+\.yaml)|predict opmix-base (?!.*--effort 0)"


@pytest.fixture(scope="module")
def home(toys, tmp_path_factory):
    """After the quick start, with all that other pages take as given."""
    home = tmp_path_factory.mktemp("home")
    for words in commands_of(QUICK_START.read_text()):
        if words[0] == "opmix":
            finish(start([*OPMIX, *words[1:]], home))
    for name in ("runs/NAME", "runs/mine", "runs/five", "runs/small", "runs/a", "runs/b", "runs/seeds", "RUN"):
        shutil.copytree(home / "runs/first", home / name, ignore=shutil.ignore_patterns("code"))
    save(shared_model(toys), home / "runs/base/model")
    shutil.copytree(home / "data/smoke/heat", home / "data/laptop/heat")
    shutil.copytree(home / "data/patterns", home / "DIR")
    shutil.copytree(home / "data/own", home / "data/mine")
    write_toy(home / "data/other", "line")
    (home / "simulations").mkdir()
    for name in ("start.nc", "state.nc", "frames.nc", "simulations/run.nc"):
        shutil.copy(home / "patterns.nc", home / name)
    shutil.copy(next(write_download("ett", home / "downloads").iterdir()), home / "ETTh1.csv")
    (home / "widths.yaml").write_text(blocks_of((DOCS / "how-to/studies.md").read_text(), "yaml")[0])
    (home / "opmix/sites").mkdir(parents=True)
    site = blocks_of((DOCS / "how-to/clusters.md").read_text(), "yaml")[0]
    (home / "opmix/sites/my_site.yaml").write_text(site)
    for page in ("add-backbone", "add-model"):
        for name, code in files_of((DOCS / f"how-to/{page}.md").read_text()).items():
            (home / name).write_text(code)
    return home


def test_the_quick_start_leaves_what_it_promises(home):
    for path in ("runs/first/report.html", "patterns.gif", "runs/own/report.html", "own-model/weights.safetensors"):
        assert (home / path).stat().st_size > 1000


def test_the_main_job_trains_and_scores_all_six_families(home):
    families = ["diffusion_reaction", "navier_stokes", "burgers", "shallow_water", "heat", "spherical_shallow_water"]
    run = home / "runs/first"
    assert {family for record in read_records(run / "train.jsonl") for family in record["family_loss"]} == {*families}
    assert_all_are_scored(run, {family: ["id", "ood"] for family in families})
    assert scores(run)["navier_stokes"]["steps"] == 21


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(command, marks=[pytest.mark.slow] * bool(re.search(SLOW, command)))
        for command in OTHERS
        if not command.startswith("pip")
    ],
)
def test_a_command_works(command, home, tmp_path, monkeypatch, brief_estimates):
    words = OTHERS[command]
    if words[:2] == ["python", "-m"]:
        monkeypatch.setattr(sys, "argv", [words[2], "--help"])
        with pytest.raises(SystemExit, match="0"):
            runpy.run_module(words[2], run_name="__main__")
        return
    arguments = words[1:] if words[0] == "opmix" else ["launch", *words[words.index("launchers/slurm.py") + 1 :]]
    if re.search(NOT_RUN, command):
        assert parser().parse_known_args(arguments)[0].command
        return
    monkeypatch.chdir(home)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    if arguments[0] == "launch":
        arguments += ["dry_run=true", f"run_dir={tmp_path / 'run'}"]
        arguments += [f"data_dir={tmp_path / 'data'}"] * ("recipe=evaluate" not in arguments)
    elif "--out" in arguments:
        place = arguments.index("--out") + 1
        arguments[place] = str(tmp_path / arguments[place])
    if arguments[0] == "predict" and "--steps" in arguments:
        arguments[arguments.index("--steps") + 1] = "3"
        arguments += ["--trajectories=0"] * ("opmix-base" in arguments)  # each has a search of its own
    assert main([*arguments, *["--size=smoke"] * (arguments[0] == "generate")]) == 0
