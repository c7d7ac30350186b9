"""A torch that cannot use the GPU says why, and which build can."""

import pytest
import torch

from launchers.job import devices
from opmix import OpmixError

PINNED = f"pip install torch=={torch.__version__.partition('+')[0]}"


@pytest.mark.parametrize(
    ("gpu", "cuda", "cause", "remedy"),
    [
        ("A100, 535.104.05, 8.0", "13.0", "needs driver 580, not 535", f"{PINNED} .*cu126"),
        ("Tesla V100, 580.65.06, 7.0", "13.0", "no code for the Tesla V100", "cu126"),
        ("B200, 580.65.06, 10.0", "12.6", "no code for the B200", "the default build"),
        ("H100, 580.65.06, 9.0", None, "a build for CPUs", f"the default build.*{PINNED}`"),
        ("A100, 470.82.01, 8.0", "13.0", "not 470", "ask for a newer driver"),
    ],
)
def test_a_job_that_was_given_gpus_names_the_build_to_install(gpu, cuda, cause, remedy, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpu}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    with pytest.raises(OpmixError, match=f"{cause}.*{remedy}"):
        devices.device_of(0, on_gpus=True)
