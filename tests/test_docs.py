"""The docs' Python examples run, and the settings and links that they name exist."""

import importlib
import re

import numpy as np
import pytest
import torch

import opmix
from data_tools.importers import readers
from launchers.cli import main
from launchers.config.composition import compose
from launchers.studies.definition import read_study
from launchers.studies.planning import compose_study
from tests.support.docs import DOCS, PAGES, TUTORIAL, blocks_of, commands_of, files_of
from tests.support.launching import OPMIX, finish, start
from tests.support.models import family_specs, model_settings, randomised, rollout_arguments

EXAMPLES = [code for page in PAGES if page != TUTORIAL for code in blocks_of(page.read_text(), "python")]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


def test_the_tutorials_forecast_beats_persistence(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    variables = {}
    for part in re.split(r"(```python\n.*?```)", TUTORIAL.read_text(), flags=re.DOTALL):
        for code in blocks_of(part, "python"):
            exec(code, variables)
        for program, *arguments in commands_of(part):
            assert program == "opmix"
            finish(start([*OPMIX, *arguments], tmp_path))
    errors = dict(re.findall(r"^(\w+): +(\S+)", capsys.readouterr().out, re.M))
    assert float(errors["model"]) < float(errors["persistence"]) / 3
    assert variables["forecast"].shape == (1, 13, 1, 64)
    assert (tmp_path / "data/waves/preview.png").exists() and (tmp_path / "runs/waves/report.html").exists()


def test_the_example_of_a_users_own_module_is_an_expert(toys, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(files_of((DOCS / "how-to/add-backbone.md").read_text())["mine.py"])
    monkeypatch.syspath_prepend(tmp_path)
    model = randomised(toys, families=["torus"], backbone={"_target_": "mine.Convolution", "size": 3})
    model.rollout(**rollout_arguments(toys, "torus")).sum().backward()
    assert [weight.grad.any() for weight in model.experts["0"].backbone.parameters()] == [True, True]


def test_the_example_of_a_whole_model_forecasts(toys, tmp_path, monkeypatch):
    (tmp_path / "linear.py").write_text(files_of((DOCS / "how-to/add-model.md").read_text())["linear.py"])
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("linear").Autoregression(model_settings(), family_specs(toys))
    arguments = rollout_arguments(toys, "torus")
    for weight in model.parameters():
        weight.data.zero_()
    torch.testing.assert_close(model.rollout(**arguments), arguments["history"][:, -1:].expand(-1, 4, -1, -1, -1))


def test_the_examples_of_a_family_a_backbone_and_a_format_work(tmp_path, monkeypatch):
    text = "".join(page.read_text() for page in DOCS.glob("how-to/add-*.md"))
    for name, code in files_of(text).items():
        (tmp_path / name).write_text(code)
    # Each page has a launch of the main job. One run takes the overrides of both the family's and the backbone's.
    (with_family,) = (words for words in commands_of(text) if "decay.Decay" in words[-1])
    (with_backbone,) = (words for words in commands_of(text) if "mean_field.MeanField" in words[-1])
    assert with_backbone[:-1] == with_family[:3]
    output = finish(start([*OPMIX, *with_family[1:], with_backbone[-1], "size=smoke", "cluster=local"], tmp_path))
    assert re.search(r"^decay +ood +\d", output, re.M)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(readers, "_FORMATS", (importlib.import_module("frames_txt"), *readers._FORMATS))
    frames = np.random.default_rng(0).standard_normal((40, 16)).astype(np.float32)
    np.savetxt(tmp_path / "u.dat", frames, header="FRAMES")
    assert main(["import", str(tmp_path / "u.dat"), "--out", str(tmp_path / "u"), "--split", "train=1"]) == 0
    assert (opmix.open_dataset(tmp_path / "u")[0].fields[:, 0] == frames).all()


def test_the_example_of_a_study_has_its_runs(tmp_path):
    text = blocks_of((DOCS / "how-to/studies.md").read_text(), "yaml")[0]
    (tmp_path / "widths.yaml").write_text(text)
    assert len(compose_study(read_study(str(tmp_path / "widths.yaml")), ["cluster=local"]).all) == 12


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
        for link, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", prose):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (page, heading)


def test_the_api_reference_has_every_public_name():
    documented = re.findall(r"^::: opmix\.(\w+)$", (DOCS / "reference/api.md").read_text(), re.M)
    assert sorted(documented) == sorted(opmix.__all__)


def test_the_settings_table_names_real_settings():
    recipe = compose(["recipe=imooe_multi_pde", "cluster=local"])
    table = (DOCS / "reference/settings.md").read_text()
    keys = re.findall(r"^\| `((?:data|model|objective|train|evaluate|zero_shot)\.\w+)", table, re.M)
    assert len(keys) > 20
    for key in keys:
        section, name = key.split(".")
        assert hasattr(getattr(recipe, section), name), key
