"""Datasets in a real S3 server, which .ci/with-s3 starts on loopback."""

import itertools
import os
import uuid

import fsspec
import pytest
from numpy.testing import assert_array_equal

import opmix
from data_tools.importers.importing import Import, ImportRequest
from launchers.cli import main
from opmix import OpmixError, open_dataset
from tests.support.data import write_large
from tests.support.importing import noise, npy, stacked
from tests.support.launching import BRIEF_SCORING, MAIN_JOB, OPMIX, finish, refusal, start
from tests.support.reference import distance

pytestmark = pytest.mark.skipif("OPMIX_TEST_S3" not in os.environ, reason="there is no S3 server: use .ci/with-s3")


@pytest.fixture
def bucket():
    fsspec.filesystem("s3").mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


def names_in(url):
    return sorted(path.rpartition("/")[2] for path in fsspec.filesystem("s3", use_listings_cache=False).find(url))


@pytest.mark.parametrize("cache", [None, "cache"])
def test_a_dataset_is_written_read_and_added_to(bucket, tmp_path, cache):
    url = f"{bucket}/my data [1]"
    write_large(url, compress=True)
    write_large(tmp_path / "d", compress=True)
    assert open_dataset(url).manifest == open_dataset(tmp_path / "d").manifest
    with pytest.raises(OpmixError, match="holds a dataset"):
        write_large(url)
    with pytest.warns(UserWarning, match="in the dataset already"):
        write_large(url, append=True)
    arrays = write_large(url, seed=1, append=True)
    dataset = open_dataset(url, "train", cache=cache and tmp_path / cache)
    assert len(dataset) == 4
    assert_array_equal(dataset.read(3, 60, 66).fields, arrays["fields"][1, 60:66])
    arrays = write_large(url, seed=2, overwrite=True)
    assert_array_equal(stacked(open_dataset(url, "train")), arrays["fields"])
    assert names_in(bucket) == sorted(["manifest.json", *(shard.file for shard in open_dataset(url).manifest.shards)])


def test_an_import_that_was_cut_short_goes_on(bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = npy(tmp_path / "u.npy", noise(10, 6, 8))
    options = {"axes": "sample,time,x"}
    list(itertools.islice(Import(ImportRequest.of([file], f"{bucket}/d", options)).run(), 1))
    assert names_in(bucket) == ["claim.json", "train-00000.tar", "train-00000.tar.json"]
    for out in (f"{bucket}/d", "d"):
        assert main(["import", str(file), "--axes", options["axes"], "--workers", "2", "--out", out]) == 0
    assert open_dataset(f"{bucket}/d").manifest == open_dataset("d").manifest
    assert_array_equal(stacked(open_dataset(f"{bucket}/d")), stacked(open_dataset("d")))
    assert names_in(bucket) == ["id-00000.tar", "manifest.json", "train-00000.tar", "val-00000.tar"]


def test_a_run_generates_into_a_bucket_and_trains_as_from_a_folder(bucket, tmp_path):
    job = [*MAIN_JOB, "size=smoke", "cluster=local", "data.only=[heat]", "train.steps=3", *BRIEF_SCORING]
    for process in [
        start([*job, f"data_dir={data}", f"run_dir={run}"], tmp_path) for run, data in (("a", bucket), ("b", "d"))
    ]:
        finish(process)
    assert distance(*(opmix.load(tmp_path / name).state_dict() for name in "ab")) == 0
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in (tmp_path / "a/config.yaml").read_text()


def test_a_wrong_key_and_a_missing_dataset_are_named(bucket, tmp_path):
    with pytest.raises(OpmixError, match=f"{bucket}/none/manifest.json cannot be read: the server answered 404"):
        open_dataset(f"{bucket}/none")
    inspect = start([*OPMIX, "inspect", f"{bucket}/none"], tmp_path, env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "403 Forbidden" in refusal(inspect)
