"""A model goes to an address and comes back. The servers are on loopback."""

import hashlib
import os
import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
import torch

import opmix
from data_tools.stores import retrying
from framework.saving.fetching import local_model
from framework.saving.starts import add_starts
from launchers.cli import main
from launchers.config.composition import compose
from launchers.plan.preflight import make_plan
from opmix import OpmixError
from tests.support.hub import in_place_of_the_hub
from tests.support.models import randomised, rollout_arguments, save
from tests.support.web import serving

FILES = ["README.md", "starts.safetensors", "weights.safetensors", "model.json", "checksums.json"]


@pytest.fixture(scope="module")
def models(toys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(("first", "second")):
        save(randomised(toys, families=["line"], experts=1, layers=1, seed=seed), folder / name)
    add_starts(folder / "first", opmix.open_dataset(toys / "line", "train"))
    assert main(["export", str(folder / "first"), "--out", str(folder / "export")]) == 0
    return folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retrying, "PAUSES", (0,) * 6)
    return tmp_path / "cache"


@pytest.fixture
def web(models, tmp_path):
    shutil.copytree(models / "export", tmp_path / "site/m")
    with serving(tmp_path / "site") as server:
        server.model = f"{server.url}/m"
        yield server


@pytest.fixture(params=["http", "s3", "hf"])
def address(request, monkeypatch, tmp_path):
    if request.param == "http":
        yield f"{request.getfixturevalue('web').url}/new"
    elif request.param == "hf":
        with in_place_of_the_hub(monkeypatch, tmp_path, "models") as hub:
            yield "hf://lab/waves"
        assert [sorted(files) for files in hub.commits] == [sorted(FILES), sorted({*FILES} - {"starts.safetensors"})]
    elif "OPMIX_TEST_S3" in os.environ:
        fsspec.filesystem("s3").mkdir(bucket := uuid.uuid4().hex)
        yield f"s3://{bucket}/my model"
    else:
        pytest.skip("there is no S3 server: use .ci/with-s3")


def forecast(toys, model):
    return opmix.load(model).rollout(**rollout_arguments(toys, "line"))


def contents(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def test_a_model_comes_back_and_is_replaced_only_on_request(toys, models, address, capsys):
    first, second = (["export", str(models / name), "--out", address] for name in ("first", "second"))
    assert main(first) == 0 and main(first) == 0
    pin = re.search(r"#sha256=\w+", capsys.readouterr().out)[0]
    assert torch.equal(forecast(toys, address), forecast(toys, models / "first"))
    assert opmix.load(address).starts["line"].states
    assert main(second) == 1 and "--overwrite" in capsys.readouterr().err
    assert main([*second, "--overwrite"]) == 0
    assert torch.equal(forecast(toys, address), forecast(toys, models / "second"))
    assert torch.equal(forecast(toys, address + pin), forecast(toys, models / "first"))
    shutil.rmtree("cache")
    with pytest.raises(OpmixError, match="not the one that its address is pinned to"):
        opmix.load(address + pin)


def test_an_upload_ends_with_its_index_and_goes_on_after_a_failure(models, web):
    command = ["export", str(models / "first"), "--out", f"{web.url}/new"]
    web.read_only = ["weights.safetensors"]
    assert main(command) == 1
    with pytest.raises(OpmixError, match="holds no model"):
        opmix.load(f"{web.url}/new")
    web.read_only = []
    assert main(command) == 0 and web.written == FILES


def test_anothers_file_stops_an_upload_before_it_starts(models, web):
    (web.folder / "theirs").mkdir()
    (web.folder / "theirs/README.md").write_text("Our notes")
    assert main(["export", str(models / "first"), "--out", f"{web.url}/theirs"]) == 1
    assert not web.written


@pytest.mark.parametrize("name", FILES[1:])
@pytest.mark.parametrize("fault", ["cut", "dropped", "garbled"])
def test_a_damaged_download_is_refused_and_not_kept(web, cache, name, fault):
    web.faults_of_files = {name: fault}
    with pytest.raises(OpmixError, match=f"{web.model}/{name}"):
        opmix.load(web.model)
    assert not contents(cache)


def test_a_changed_number_in_the_models_description_is_refused(web):
    path = web.folder / "m/model.json"
    path.write_text(path.read_text().replace('"dt": 1.0', '"dt": 2.0'))
    with pytest.raises(OpmixError, match=r"model\.json .*fails its checksum"):
        opmix.load(web.model)


@pytest.mark.parametrize("name", ["checksums.json", "weights.safetensors"])
def test_an_endless_answer_is_cut_off(web, cache, name):
    web.faults_of_files = {name: "endless"}
    with pytest.raises(OpmixError, match="more than the"):
        opmix.load(web.model)
    assert not contents(cache)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"weights.safetensors"', '"../weights.safetensors"', "no file of a model's own folder"),
        ('"weights.safetensors"', '"mine.py"', "no file of a model's own folder"),
        ('"size": ', '"size": 1000000000000000', "larger than the"),
        ('"spectral"', '"mine.Net"', "would import mine.Net"),
    ],
)
def test_a_strangers_index_is_not_followed(web, old, new, message):
    (web.folder / "m/checksums.json").unlink()
    path = web.folder / "m/model.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(OpmixError, match=message):
        opmix.load(web.model)
    assert {request.rpartition("/")[2] for request in web.requests} <= set(FILES)


def test_the_cache_is_filled_once_mended_and_used_when_the_server_is_down(toys, models, web):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(local_model, [web.model] * 4))
    assert web.requests.count("/m/weights.safetensors") == 1
    (folder / "weights.safetensors").write_bytes(b"damaged")
    expected = forecast(toys, models / "first")
    assert torch.equal(forecast(toys, f"{web.model}/model.json"), expected)
    web.faults_of_files = {"checksums.json": "busy"}
    with pytest.warns(UserWarning, match="Using the copy that was last fetched"):
        assert torch.equal(forecast(toys, web.model), expected)
    web.requests.clear()
    digest = hashlib.sha256((web.folder / "m/model.json").read_bytes()).hexdigest()
    assert local_model(f"{web.model}#sha256={digest}") == folder and not web.requests
    web.faults_of_files = {}
    shutil.rmtree(web.folder / "m")
    with pytest.raises(OpmixError, match="holds no model"):
        opmix.load(web.model)


def test_a_launch_fetches_for_its_jobs_and_no_secret_is_kept(toys, models, web, cache, capsys):
    signed = f"{web.url.replace('//', '//me:SECRET@')}/{{}}?sig=SECRET"
    recipe = compose(
        ["recipe=finetune", "cluster=local", f"checkpoint={signed.format('m')}", f"dataset={toys / 'line'}"]
    )
    assert all(request.endswith("?sig=SECRET") for request in web.requests)
    web.requests.clear()
    assert make_plan(recipe).trains and recipe.pretrained.folder.is_relative_to(cache) and not web.requests
    assert main(["export", signed.format("m"), "--out", signed.format("copy")]) == 0
    assert main(["export", str(models / "second"), "--out", signed.format("copy")]) == 1
    predict = [str(toys / "line"), "--steps", "1", "--trajectories", "0", "--out", "f.nc"]
    assert main(["predict", signed.format("none"), *predict]) == 1
    assert main(["predict", signed.format("copy"), *predict]) == 0
    assert "SECRET" not in "".join(capsys.readouterr()) + repr(recipe)
    assert not [path for path in contents(Path()) if b"SECRET" in path.read_bytes() + bytes(path)]


def test_a_model_is_saved_from_python_to_an_address(toys, models, web):
    opmix.save(opmix.load(models / "second"), f"{web.url}/saved")
    assert torch.equal(forecast(toys, f"{web.url}/saved"), forecast(toys, models / "second"))
