"""Large samples, which are read frame by frame, in each form of storage."""

import numpy as np
import pytest
import webdataset
from numpy.testing import assert_allclose, assert_array_equal

from data_tools.format import samples
from data_tools.format.storage import HALF_PRECISION_ERROR
from data_tools.stores.folder import Folder
from data_tools.viewing.inspection import as_text, inspect_dataset
from opmix import Axis, Grid, OpmixError, Trajectory, open_dataset, write_dataset
from tests.support.data import write_large

STORAGES = [{}, {"compress": True}, {"precision": "float16"}, {"precision": "float16", "compress": True}]


def assert_stored(found, exact, options):
    if "precision" in options:
        bound = HALF_PRECISION_ERROR * np.ptp(exact, axis=(-2, -1), keepdims=True) + 2 * np.spacing(np.abs(exact))
        assert (np.abs(found - exact) <= bound).all() and not np.array_equal(found, exact)
    else:
        assert_array_equal(found, exact)


@pytest.mark.parametrize("options", STORAGES)
def test_any_window_comes_back_within_the_stated_error(tmp_path, options):
    arrays = write_large(tmp_path / "d", **options)
    dataset = open_dataset(tmp_path / "d", "train")
    for start, stop in [(0, 70), (0, 1), (63, 64), (60, 68), (64, 70), (69, 70)]:
        window = dataset.read(1, start, stop)
        for name in ("fields", "forcing"):
            assert_stored(getattr(window, name), arrays[name][1, start:stop], options)
        assert_array_equal(window.static, arrays["static"][1])
        assert_array_equal(window.times, np.arange(start, stop))
        window.fields[:] = window.static[:] = 0  # they are the caller's own
    share = dataset.manifest.shards[0].size / sum(values.nbytes for values in arrays.values())
    assert share < 1.04 * (0.5 if "precision" in options else 1) - 0.03 * ("compress" in options) + 0.02
    assert ("1/8,192" in as_text(inspect_dataset(tmp_path / "d"))) == ("precision" in options)


@pytest.mark.parametrize("options", STORAGES)
def test_stock_webdataset_decodes_it_as_the_docs_say(tmp_path, options):
    arrays = write_large(tmp_path / "d", **options)
    pieces = []
    for sample in webdataset.WebDataset([str(tmp_path / "d/id-00000.tar")], shardshuffle=False).decode():
        ((name, values),) = (item for item in sample.items() if item[0].startswith("fields"))
        if "planes" in name:
            values = np.moveaxis(values, 1, -1).copy().view(f"<f{values.shape[1]}")[..., 0]
        if "half" in name:
            scales, centres = (np.float32(sample["json"]["index"]["fields"][key]) for key in ("scales", "centres"))
            values = values * scales[..., None, None] + centres[..., None, None]
        pieces.append(values)
    assert_stored(np.concatenate(pieces), -arrays["fields"][0], options)


def test_only_the_frames_of_a_window_are_read(tmp_path, monkeypatch):
    write_large(tmp_path / "d")
    sizes = []
    read = Folder.read
    monkeypatch.setattr(Folder, "read", lambda *arguments: sizes.append(len(stored := read(*arguments))) or stored)
    window = open_dataset(tmp_path / "d").read(0, 20, 24)
    assert sum(sizes) < 1.1 * (window.fields.nbytes + window.forcing.nbytes + window.static.nbytes)


@pytest.mark.parametrize("options", STORAGES)
def test_every_damaged_byte_that_a_window_needs_is_found(tmp_path, options):
    write_large(tmp_path / "d", frames=30, trajectories=1, **options)
    dataset = open_dataset(tmp_path / "d", "train")
    path = tmp_path / "d/train-00000.tar"
    whole = dataset[0]
    content = path.read_bytes()
    (record,) = dataset.manifest.shards[0].samples
    refused = 0
    for place in [*range(0, record.size, record.size // 40), record.size - record.index_size + 600]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
        try:
            found = dataset[0]
        except OpmixError as error:
            assert "train-00000.tar is damaged" in str(error)
            refused += 1
        else:  # it was in the tar's own headers
            assert all(np.array_equal(getattr(found, n), getattr(whole, n)) for n in ("fields", "forcing", "static"))
    assert refused >= 38


@pytest.mark.parametrize("options", STORAGES)
def test_gaps_and_constants_are_kept_exactly(tmp_path, options):
    fields = np.full((3, 3, 400), 0.1, np.float32)
    fields[:, 1], fields[1, 2, 7:] = np.nan, np.nan
    line = Grid((Axis("x", 400),))
    write_dataset(
        tmp_path / "d",
        {"id": [Trajectory(fields)]},
        family="f",
        domain=line,
        fields=list("abc"),
        allow_missing=True,
        **options,
    )
    assert_array_equal(open_dataset(tmp_path / "d")[0].fields, fields)


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_the_statistics_of_large_frames_count_each_frame_and_step_once(tmp_path, monkeypatch, scale):
    monkeypatch.setattr(samples, "CHUNK_BYTES", 300_000)
    fields = (scale * (100 + np.random.default_rng(0).standard_normal((11, 1, 150, 150)))).astype(np.float32)
    plane = Grid((Axis("x", 150), Axis("y", 150)))
    write_dataset(tmp_path / "d", {"train": [Trajectory(fields)]}, family="f", domain=plane, fields=["u"])
    statistics = open_dataset(tmp_path / "d").manifest.statistics
    exact = fields.astype(float)
    for group, values in (("fields", exact), ("increments", np.diff(exact, axis=0))):
        assert statistics[group].count[0] == pytest.approx(len(values))
        assert_allclose(
            [*statistics[group].mean, *statistics[group].std], [values.mean(), values.std()], 0, 1e-5 * scale
        )


def test_a_dataset_that_is_added_to_is_like_one_written_at_once(tmp_path):
    arrays = np.random.default_rng(0).standard_normal((5, 4, 1, 6)).astype(np.float32)
    names = {"family": "f", "domain": Grid((Axis("x", 6),)), "fields": ["u"]}
    write_dataset(tmp_path / "whole", {"train": map(Trajectory, arrays), "id": [Trajectory(-arrays[0])]}, **names)
    write_dataset(tmp_path / "d", {"train": map(Trajectory, arrays[:2]), "id": [Trajectory(-arrays[0])]}, **names)
    before = open_dataset(tmp_path / "d").manifest
    with pytest.raises(OpmixError, match=r"cannot be added.*dt: 1 -> 2"):
        write_dataset(tmp_path / "d", {"train": map(Trajectory, arrays[2:])}, **names, dt=2, append=True)
    with pytest.raises(OpmixError, match="not finite"):
        write_dataset(
            tmp_path / "d",
            {"train": [Trajectory(arrays[2])], "id": [Trajectory(arrays[2] * np.nan)]},
            **names,
            append=True,
        )
    assert open_dataset(tmp_path / "d").manifest == before
    write_dataset(tmp_path / "d", {"train": map(Trajectory, arrays[2:])}, **names, append=True)
    added, whole = open_dataset(tmp_path / "d"), open_dataset(tmp_path / "whole")
    assert_array_equal([one.fields for one in added], [one.fields for one in whole])
    for group, moments in whole.manifest.statistics.items():
        assert added.manifest.statistics[group].std == pytest.approx(moments.std)
