import gc
from dataclasses import replace

import pytest
import torch

from tests.support.awkward import KINDS, write_awkward
from tests.support.data import CORPUS, DOMAINS, generated, write_toy
from tests.support.importing import Importer
from tests.support.models import randomised, save


def pytest_collection_modifyitems(items):
    """Run first the files that start processes. They are the longest, and one left to the end would run alone."""
    starters = {"start", "run_on_ranks", "warm_python", "warm_jobs"}
    items.sort(key=lambda item: not starters & vars(item.module).keys())


def pytest_collection_finish():
    gc.freeze()  # or each full collection would search all that torch and the other libraries have made


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def imported(tmp_path, capsys):
    return Importer(tmp_path, capsys)


@pytest.fixture
def brief_estimates(monkeypatch):
    """Let a dry run count the cost of its first family alone. Each family takes a second."""
    from launchers.executors import dry_run

    estimate = dry_run.estimate_footprint

    def of_first_family(load):
        footprint = estimate(replace(load, families=load.families[:1]))
        (work,) = footprint.work.values()
        return replace(footprint, work={family.description.family: work for family in load.families})

    monkeypatch.setattr(dry_run, "estimate_footprint", of_first_family)


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toys")
    for family in DOMAINS:
        write_toy(folder / family, family)
    for name, family in CORPUS.items():
        generated(family, folder / name)
    for kind in KINDS:
        write_awkward(folder / kind, kind)
    save(randomised(folder, families=["box", "torus"]), folder / "pretrained")
    return folder
