"""Record the experts' evidence on a draw beside their true errors. The gate then learns without any rollout."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from data_tools.files import atomically
from framework.models.problem import Problem
from framework.models.view import unscaled_spec
from framework.models.zero_shot.evidence import Evidence
from framework.models.zero_shot.model import ZeroShotMixture
from framework.training.gate.draws import Draw

_ERRORS = "true_errors"


class Record(NamedTuple):
    """The forecasts of one draw. Each tensor starts with the axes (sample, lead, field)."""

    evidence: Evidence
    errors: Tensor  # the Gram matrices of the experts' true errors, from which that of any blend follows

    @classmethod
    @torch.no_grad()
    def of(cls, model: ZeroShotMixture, draw: Draw) -> "Record":
        """Let the model's experts forecast a draw."""
        first = draw.samples[0]
        view = model.view_of(unscaled_spec(first.description()))
        unread = first.given - view.window
        samples = [(one.fields[unread:], np.zeros(0), one.static, one.forcing[unread:]) for one in draw.samples]
        tensors = [torch.from_numpy(np.stack(arrays)).to(view.increment) for arrays in zip(*samples, strict=True)]
        whole = Problem.of_tensors(view, tensors, first.domain, any(some.isnan().any() for some in tensors))
        panel = model.panel(
            replace(whole, frames=whole.frames[: view.window]), () if draw.is_searched else ["equation"]
        )
        rows = [
            (*lead.evidence, panel.witness.errors(lead.frames, truth))
            for truth, lead in zip(whole.targets(), panel, strict=False)
        ]
        *evidence, errors = (torch.stack(column, dim=1).cpu() for column in zip(*rows, strict=True))
        return cls(Evidence(*evidence), errors)

    def samples(self) -> list["Record"]:
        """Each forecast alone, without the first axis."""
        columns = zip(*self.evidence, self.errors, strict=True)
        return [Record(Evidence(*evidence), errors) for *evidence, errors in columns]

    def write(self, path: Path) -> None:
        """Store it, whole or not at all."""
        with atomically(path) as draft:
            save_file({**self.evidence._asdict(), _ERRORS: self.errors}, draft)

    @classmethod
    def read(cls, path: Path) -> "Record":
        """Read what `write` stored."""
        tensors = load_file(path)
        return cls(Evidence(*(tensors[name] for name in Evidence._fields)), tensors[_ERRORS])
