"""`import opmix` hands on the public names, lazily."""

import subprocess
import sys

import pytest

import opmix
from tests.support.data import ROOT


def modules_after(code):
    program = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split())


def test_importing_it_loads_no_library_and_none_of_its_packages():
    assert not {"torch", "numpy", "data_tools", "framework", "launchers"} & modules_after("import opmix; dir(opmix)")


def test_datasets_need_no_torch():
    assert "torch" not in modules_after("from opmix import Description, Grid, OpmixError, open_dataset, write_dataset")


def test_the_commands_help_loads_no_library():
    assert not {"torch", "numpy", "hydra"} & modules_after("import launchers.cli; launchers.cli.parser().format_help()")


@pytest.mark.parametrize("name", opmix.__all__)
def test_a_public_name_is_what_it_says_and_has_a_docstring(name):
    assert getattr(opmix, name).__name__ == name and getattr(opmix, name).__doc__


def test_other_names_are_not_handed_on():
    assert not hasattr(opmix, "torch") and dir(opmix) == sorted(opmix.__all__)
