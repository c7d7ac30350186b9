import h5py
import netCDF4
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from framework.inference import forecast_files, streaming
from launchers.cli import main
from opmix import open_dataset
from tests.support.awkward import KINDS
from tests.support.importing import WHOLE, noise, npy, stacked
from tests.support.models import FUSIONS, randomised, rollout_arguments, save

pytestmark = pytest.mark.filterwarnings("ignore::opmix.UnfamiliarInputWarning")


@pytest.fixture
def model(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = randomised(toys, families=[*FUSIONS, *KINDS]).requires_grad_(False)
    save(model, tmp_path / "model")
    return model


def predict(*arguments):
    return main(["predict", "model", *map(str, arguments)])


@pytest.mark.parametrize("out", ["p.nc", "p.h5"])
@pytest.mark.parametrize("family", ["torus", "globe", "masked", "mesh", "series"])
def test_the_file_holds_the_rollout_and_imports_to_the_same_domain(toys, model, imported, family, out):
    assert predict(toys / family, "--split", "id", "--steps", 3, "--out", out) == 0
    given = open_dataset(toys / family, "id")
    params = {name: np.array([t.params[name] for t in given]) for name in given.description.parameters}
    found = imported(out, *WHOLE)
    assert_allclose(stacked(found), model.rollout(stacked(given), 3, family=family, params=params), rtol=1e-5)
    assert found[0].times.tolist() == list(range(len(given[0].times), len(given[0].times) + 3))
    assert found[1].params == pytest.approx(given[1].params)
    assert str(found.description.domain) == str(given.description.domain)


def test_forcing_is_read_from_the_frames_that_are_predicted_a_chunk_at_a_time(toys, model, monkeypatch, capsys):
    monkeypatch.setattr(streaming, "_VALUES_AT_ONCE", 1)
    monkeypatch.setattr(forecast_files, "_MOST_POINTS", 70)
    options = [toys / "box", "--split", "id", "--steps", 4, "--out", "p.h5"]
    assert predict(*options) == 1 and "Give an earlier --start" in capsys.readouterr().err
    assert predict(*options, "--start", 3, "--trajectories", "1:", "--animation", "p.gif") == 0
    with h5py.File("p.h5") as file:
        assert_allclose(file["b"], model.rollout(**rollout_arguments(toys, "box"))[1:, :, 1], atol=1e-5)
        assert [axis[0].name for axis in file["b"].dims] == ["/sample", "/time", "/x", "/y"]
    assert Image.open("p.gif").n_frames == 2 + 4


def test_a_bare_array_takes_its_grid_and_time_step_from_the_model(tmp_path, model, capsys):
    history = 3 + noise(2, 18, 12, 2)
    options = ["--axes", "time,x,y,field", "--family", "torus", "--param", "rate=9", "--steps", 2, "--out", "p.nc"]
    assert predict(npy(tmp_path / "a.npy", history), *options) == 0
    assert "Warning: The parameter rate is 9, but torus was trained on 0.1 to 0.5" in capsys.readouterr().err
    with netCDF4.Dataset("p.nc") as file:
        expected = model.rollout(np.moveaxis(history, -1, 1)[None], 2, family="torus", params={"rate": 9})
        assert_allclose(file["a"][:], expected[:, :, 0], atol=1e-5)
        assert_allclose(file["y"][:], np.arange(12) / 6)


def test_a_steady_model_takes_a_file_of_inputs(tmp_path, model):
    inputs = noise(3, 6, 5)
    assert predict(npy(tmp_path / "a.npy", inputs), "--axes", "n,x,y", "--family", "steady", "--out", "p.nc") == 0
    with netCDF4.Dataset("p.nc") as file:
        assert_allclose(
            file["u"][:], model.rollout(None, 1, family="steady", static=inputs[:, None])[:, :, 0], rtol=1e-6
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out p.nc", "Give --steps"),
        ("--steps 0 --out p.nc", "out of range"),
        ("--steps 1 --out p.txt", "must end in .h5"),
        ("--steps 1 --out p.nc --animation p.avi", "must end in .gif"),
        ("--steps 1 --out p.nc --start 1", "reads 2 frame(s) before"),
        ("--steps 1 --out p.nc --trajectories 99", "none of the 17"),
        ("--steps 1 --out p.nc --param rat=1", "Did you mean rate?"),
        ("--steps 1 --out p.nc --axes t,x", "is a dataset"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(toys, tmp_path, model, capsys, options, message):
    assert predict(toys / "line", *options.split()) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.glob("*p.*"))


def test_only_an_earlier_prediction_is_replaced(toys, model, capsys):
    assert [predict(toys / "line", "--steps", steps, "--out", "p.h5") for steps in (1, 2)] == [0, 0]
    with h5py.File("p.h5", "r+") as file:
        assert len(file["time"]) == 2
        del file.attrs["source"]
    assert predict(toys / "line", "--steps", 1, "--out", "p.h5") == 1
    assert "has changed since" in capsys.readouterr().err
