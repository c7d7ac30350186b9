import email.utils
import json
import os
import time

import pytest
from numpy.testing import assert_array_equal

from data_tools.stores import remote, retrying
from launchers.cli import main
from launchers.config.composition import compose
from opmix import OpmixError, open_dataset
from tests.support.data import write_large, write_toy
from tests.support.importing import stacked
from tests.support.launching import OPMIX, finish, refusal, start
from tests.support.web import serving


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retrying, "PAUSES", (0, 0, 0))


@pytest.mark.parametrize("has_ranges", [True, False])
@pytest.mark.parametrize("cache", [None, "cache"])
def test_a_url_gives_what_its_folder_gives_through_passing_faults(toys, tmp_path, has_ranges, cache):
    remote._temporary_cache.cache_clear()
    with serving(toys, has_ranges) as server:
        server.faults = ["dropped", "busy", "cut"]
        dataset = open_dataset(f"{server.url}/box/?signature=1", cache=cache and tmp_path / cache)
        server.faults = ["busy", "garbled", "dropped"]
        for group in ("fields", "static", "forcing"):
            assert_array_equal(stacked(dataset, group), stacked(open_dataset(toys / "box"), group))
    assert not server.faults and all(path.endswith("?signature=1") for path in server.requests)


def test_a_cached_shard_is_fetched_once_and_only_when_needed(toys, tmp_path, monkeypatch):
    monkeypatch.setenv("NODE_DISK", str(tmp_path))
    with serving(toys) as server:
        for _ in range(2):
            assert len(list(open_dataset(f"{server.url}/box", "id", cache="$NODE_DISK/shards"))) == 5
    assert [path for path in server.requests if path.endswith(".tar")] == ["/box/id-00000.tar"]
    assert len(list(tmp_path.glob("shards/*.tar"))) == 1


@pytest.mark.parametrize("cache", [None, "cache"])
def test_lasting_faults_are_named_without_the_password(tmp_path, cache):
    folder = write_toy(tmp_path / "d", "line")
    (folder / "val-00000.tar").unlink()
    (folder / "id-00000.tar").write_bytes((folder / "id-00000.tar").read_bytes()[::-1])
    with serving(tmp_path) as server:
        url = server.url.replace("//", "//me:secret@")
        options = {"cache": cache and tmp_path / cache}
        for location, split, message in (
            ("d", "val", "val-00000.tar cannot be read: the server answered 404"),
            ("d", "id", "id-00000.tar cannot be read, after 4 tries: it is damaged"),
            ("other", None, "manifest.json cannot be read: the server answered 404"),
        ):
            with pytest.raises(OpmixError, match=f"^{server.url}/{location}/{message}"):
                list(open_dataset(f"{url}/{location}", split, **options))
    assert not list(tmp_path.glob("cache/*.tar"))


def test_a_manifest_cannot_name_a_file_outside_the_cache(tmp_path):
    path = write_toy(tmp_path / "d", "line") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["shards"][0]["sha256"] = "../elsewhere"
    path.write_text(json.dumps(manifest))
    with serving(tmp_path) as server, pytest.raises(OpmixError, match="no SHA-256"):
        open_dataset(f"{server.url}/d", cache=tmp_path / "cache")


def test_inspect_verifies_a_url_and_draws_in_the_working_folder(toys, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with serving(toys) as server:
        assert main(["inspect", f"{server.url}/globe"]) == 0
    assert "checksums verified" in capsys.readouterr().out and (tmp_path / "preview.png").exists()
    assert main(["inspect", "pipe://true"]) == 1


@pytest.mark.parametrize("as_date", [False, True])
def test_a_server_that_asks_for_a_pause_gets_it(toys, monkeypatch, as_date):
    pauses = []
    with serving(toys) as server:
        server.faults = [{"Retry-After": email.utils.formatdate(time.time() + 90, usegmt=True) if as_date else "90"}]
        monkeypatch.setattr(retrying.time, "sleep", pauses.append)
        assert len(open_dataset(f"{server.url}/box")) == 17
    assert pauses == [pytest.approx(90, abs=30)]


def test_training_fetches_a_window_of_a_large_sample_once(tmp_path):
    arrays = write_large(tmp_path / "d")
    with serving(tmp_path) as server:
        dataset = open_dataset(f"{server.url}/d")
        server.faults = ["garbled", None, "garbled"]
        assert_array_equal(dataset.read(1, 3, 8, remember=True).fields, arrays["fields"][1, 3:8])
        asked = len(server.requests)
        assert_array_equal(dataset.read(1, 4, 7, remember=True).forcing, arrays["forcing"][1, 4:7])
        assert len(server.requests) == asked


def test_no_file_of_a_run_holds_the_secret_of_its_address(toys, tmp_path):
    with serving(toys) as server:
        url = f"{server.url.replace('//', '//me:hunter2@')}/torus?signature=s3cr3t"
        launch = [*OPMIX, "launch", "size=smoke", "cluster=local"]
        output = finish(start([*launch, "recipe=fit", f"dataset={url}", "train.steps=2", "run_dir=run"], tmp_path))
        assert all(path.endswith("?signature=s3cr3t") for path in server.requests)
        server.folder = tmp_path
        message = refusal(start([*launch, "recipe=evaluate", "checkpoint=run"], tmp_path))
    assert "needs a signature or a password" in message and "dataset=" in message
    assert f"dataset: {server.url}/torus\n" in (tmp_path / "run/config.yaml").read_text()
    written = [path for path in tmp_path.rglob("*") if path.is_file() and "code" not in path.parts]
    for content in (output.encode(), *(path.read_bytes() for path in written)):
        assert b"hunter2" not in content and b"s3cr3t" not in content


def test_a_new_signature_leads_to_the_same_run(toys, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with serving(toys) as server:
        runs = [compose(["recipe=fit", "cluster=local", f"dataset={server.url}/torus?until={day}"]) for day in (1, 2)]
    assert runs[0] == runs[1] and server.requests[-1].endswith("until=2")
