import lightning
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import opmix
from tests.support.models import randomised, rollout_arguments


def test_every_window_is_a_slice_of_its_trajectory(toys):
    stored = opmix.open_dataset(toys / "box", "val")
    windows = opmix.Windows(toys / "box", "val", given=2, steps=3)
    assert len(windows) == 3 * 3
    for number, window in enumerate(windows):
        trajectory = stored[number // 3]
        start = number % 3
        assert np.array_equal(torch.cat([window["history"], window["target"]]), trajectory.fields[start : start + 5])
        assert np.array_equal(window["forcing"], trajectory.forcing[start : start + 5])
        assert np.array_equal(window["static"], trajectory.static) and window["time"] == start + 1
        assert window["params"].tolist() == pytest.approx([trajectory.params["rate"]])
    with pytest.raises(opmix.OpmixError, match="need 8 frames, and the longest trajectory of val has 7"):
        opmix.Windows(toys / "box", "val", given=2, steps=6)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_and_ranks_share_out_the_windows(toys, context):
    windows = opmix.Windows(toys / "torus")
    windows[0]  # so that the workers inherit an open file
    sampler = DistributedSampler(windows, num_replicas=2, rank=1)
    loader = DataLoader(windows, batch_size=4, sampler=sampler, num_workers=2, multiprocessing_context=context)
    assert torch.cat([batch["target"] for batch in loader]).equal(torch.stack([windows[n]["target"] for n in sampler]))


class Module(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return (self.model.rollout(batch["history"], 1, params=batch["params"]) - batch["target"]).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


def test_lightning_trains_a_model_that_is_then_saved(toys, tmp_path):
    module = Module(randomised(toys, families=["torus"]))
    windows = opmix.Windows(toys / "torus")
    whole = next(iter(DataLoader(windows, len(windows))))
    before = module.training_step(whole)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
    trainer.fit(module, DataLoader(windows, 6))
    assert module.training_step(whole) < before
    for _ in range(2):
        opmix.save(module.model, tmp_path / "model")
    arguments = rollout_arguments(toys, "torus")
    assert opmix.load(tmp_path / "model").rollout(**arguments).equal(module.model.rollout(**arguments))


def test_save_loses_nothing_and_stores_nothing_that_would_not_load(toys, tmp_path):
    model = randomised(toys, families=["torus"])
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(opmix.OpmixError, match="did not write"):
        opmix.save(model, tmp_path)
    next(model.parameters()).data.fill_(torch.nan)
    with pytest.raises(opmix.OpmixError, match="is not finite"):
        opmix.save(model, tmp_path / "model")
    model.extra = torch.nn.Linear(2, 2)
    with pytest.raises(opmix.OpmixError, match="changed their shapes"):
        opmix.save(model, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
