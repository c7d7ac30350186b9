"""The docs' Python examples run, and the settings and links that they name exist."""

import re

import pytest

from launchers.composition import compose_recipes
from tests.support.data import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out


def test_links_lead_to_files():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_the_settings_table_names_real_settings():
    (recipe,) = compose_recipes(["recipe=imooe_multi_pde", "cluster=local"])
    table = (ROOT / "docs/recipes.md").read_text().partition("## The run folder")[0]
    keys = re.findall(r"^\| `((?:data|model|objective|train|evaluate)\.\w+)", table, re.M)
    assert len(keys) > 20
    for key in keys:
        section, name = key.split(".")
        assert hasattr(getattr(recipe, section), name), key
