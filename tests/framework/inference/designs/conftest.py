import pytest

import opmix
from tests.support.oscillator import save_oscillator, write_oscillations


@pytest.fixture(scope="session")
def rings(tmp_path_factory):
    """A folder with the oscillator's `data` and `model`."""
    folder = tmp_path_factory.mktemp("rings")
    save_oscillator(folder / "model", write_oscillations(folder / "data"))
    return folder


@pytest.fixture
def oscillator(rings):
    return opmix.load(rings / "model", trust=True)
