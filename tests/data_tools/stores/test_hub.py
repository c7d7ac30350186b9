"""Datasets on the Hugging Face Hub: its own library, and a server on loopback in the Hub's place."""

import itertools
import json
import os
import signal
import sys

import pytest
from numpy.testing import assert_array_equal

from data_tools.format import shards
from data_tools.importers.importing import ImportRequest, import_files
from data_tools.solvers.conduction import Heat
from data_tools.sources.generation import Generation
from data_tools.stores import hub as hub_store
from data_tools.stores import pending, retrying
from data_tools.stores.locations import store_at
from opmix import OpmixError, open_dataset
from tests.support.data import tiny_generation, write_large
from tests.support.hub import in_place_of_the_hub
from tests.support.importing import noise, npy, stacked
from tests.support.launching import finish, start

URL = "hf://datasets/lab/waves/my set"
OPTIONS = {"axes": "sample,time,x"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with in_place_of_the_hub(monkeypatch, tmp_path) as server:
        yield server
    for files in server.commits:  # no one can ever see a manifest or a receipt without its shards
        for name, content in files.items():
            named = json.loads(content) if name.endswith((".tar.json", "manifest.json")) else {}
            for shard in named.get("shards", [named["shard"]] if "shard" in named else []):
                assert len(files[f"my set/{shard['file']}"]) == shard["size"]


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A file that gives a shard for each of its trajectories."""
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    return lambda count: npy(tmp_path / "u.npy", noise(count, 4, 8))


def assert_same(hub, folder):
    assert hub.files == {f"my set/{path.name}": path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("count", "most_files"), [(12, 10), pytest.param(1200, 1000, marks=pytest.mark.slow)])
def test_the_workers_of_an_import_share_their_commits(hub, source, tmp_path, monkeypatch, count, most_files):
    monkeypatch.setattr(pending, "_MOST_FILES", most_files)
    monkeypatch.setattr(hub_store, "SECONDS_BETWEEN_COMMITS", 3600)
    file = source(count)
    import_files(ImportRequest.of([file], URL, OPTIONS), workers=2)
    import_files(ImportRequest.of([file], tmp_path / "d", OPTIONS))
    assert_same(hub, tmp_path / "d")
    assert len(hub.commits) == 1 + 2 * count // most_files
    assert sum("/tree/" in request for request in hub.requests) <= 15 * len(hub.commits)


def test_only_the_frames_that_are_read_are_fetched(hub):
    arrays = write_large(URL)
    assert len(hub.commits) == 1
    dataset = open_dataset(URL, "train")
    dataset.read(1, 0, 2)
    hub.sent, hub.requests = 0, []
    assert_array_equal(dataset.read(1, 30, 33).fields, arrays["fields"][1, 30:33])
    wanted = arrays["fields"][1, 30:33].nbytes + arrays["forcing"][1, 30:33].nbytes + arrays["static"][1].nbytes
    assert wanted <= hub.sent < wanted + arrays["forcing"][1, 0].nbytes  # with the sample's header and index
    assert all("/resolve/" in request for request in hub.requests)


def test_what_another_machine_writes_is_seen(hub, tmp_path):
    def upload():
        hub.files = {f"my set/{path.name}": path.read_bytes() for path in (tmp_path / "d").iterdir()}

    hub.files = {"my set/README.md": b"Soon."}
    store = store_at(URL)
    assert not store.has_manifest
    write_large(tmp_path / "d", frames=5)
    upload()
    assert store.has_manifest and len(open_dataset(URL, "train")) == 2
    arrays = write_large(tmp_path / "d", frames=5, seed=1, append=True)
    upload()
    assert_array_equal(stacked(open_dataset(URL, "train"))[2:], arrays["fields"])


def test_a_dataset_is_added_to_and_replaced_in_one_commit_each(hub, tmp_path):
    for seed, options in enumerate([{}, {"append": True}, {"overwrite": True}]):
        arrays = write_large(URL, frames=5, seed=seed, **options)
        assert_array_equal(stacked(open_dataset(URL, "train"))[-2:], arrays["fields"])
    assert len(hub.commits) == len(hub.files) == 3


@pytest.mark.slow
def test_tasks_that_are_stopped_keep_their_shards_and_the_last_publishes(hub, tmp_path):
    def generation(location):
        return Generation(Heat(8), tiny_generation(), location)

    list(itertools.islice(generation(URL).run(task=0, tasks=2), 1))
    assert "my set/train-00000.tar" in hub.files
    for task in (1, 0):
        assert "my set/manifest.json" not in hub.files
        list(generation(URL).run(task=task, tasks=2))
    list(generation(tmp_path / "d").run())
    assert_same(hub, tmp_path / "d")
    assert len(hub.commits) <= 4


@pytest.mark.slow
def test_an_import_that_is_killed_goes_on_from_its_last_commit(hub, source, tmp_path, monkeypatch):
    file = source(12)
    program = (
        "import opmix; from data_tools.format import shards; from data_tools.stores import pending; "
        f"shards.SHARD_BYTES, pending._MOST_FILES = 1, 9; opmix.import_dataset({str(file)!r}, {URL!r}, **{OPTIONS}, "
        "family='u')"
    )
    process = start([sys.executable, "-c", program], tmp_path, fresh=True, env={"TMPDIR": str(tmp_path)})
    hub.on_commit = lambda: os.kill(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    hub.on_commit, hub.large = lambda: None, {}
    for location in (URL, tmp_path / "d"):
        import_files(ImportRequest.of([file], location, OPTIONS))
    assert_same(hub, tmp_path / "d")
    assert len(hub.large) == 12 - 4


def test_a_job_that_another_has_overtaken_changes_nothing(hub, tmp_path):
    store = store_at(URL)
    with pytest.raises(OpmixError, match="Another job has changed"), store.batching():
        store.write_json("manifest.json", {"mine": True})
        hub.files = theirs = {"my set/manifest.json": b"{}"}
    assert hub.files == theirs


def test_shards_that_fill_their_room_wait_for_their_commit(hub, monkeypatch):
    monkeypatch.setattr(pending, "_MOST_BYTES", 1)
    monkeypatch.setattr(pending.time, "sleep", (pauses := []).append)
    with (store := store_at(URL)).batching(writers=3):
        store.write_json("a.json", {})
        assert len(hub.commits) == 1 and sum(pauses) == pytest.approx(180, abs=30)


def test_the_limit_of_commits_is_waited_out_and_a_refusal_is_not(hub, monkeypatch):
    monkeypatch.setattr(retrying.time, "sleep", (pauses := []).append)
    hub.refusals = [403]
    with pytest.raises(OpmixError, match="cannot be written: the server answered 403"):
        write_large(URL, frames=5)
    assert not any(pauses)
    hub.refusals = [429] * 8
    store_at(URL).write_json("a.json", {})
    assert max(pauses) == 300 and list(hub.files) == ["my set/a.json"]
    with pytest.raises(OpmixError, match="lies in no repository"):
        write_large("hf://datasets/lab/other/set", frames=5)
