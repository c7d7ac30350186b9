"""A mixture whose shares, errors and equations are known in advance, to follow them on their way to the user."""

import torch
from torch import nn

import opmix
from framework.models.problem import Fusion


class Blend(opmix.Forecaster):
    """Its network repeats the last frame, and the mixture adds one. The equation has 1 − (step + field) / 10 of it."""

    takes_any_family = True
    takes_effort = True

    def __init__(self, settings, families):
        super().__init__(settings, families)
        self.unused = nn.Linear(1, 1)
        self.problems = []

    def prepare(self, problem):
        if not torch.compiler.is_compiling():
            self.problems.append(problem)

    def next_frame(self, problem, frames, step, context):
        if problem.effort != 0 and problem.on_fusion:
            batch, fields = len(problem.params) // problem.copies, frames[-1].shape[-1]
            share = (1 - (step + torch.arange(fields)) / 10).expand(batch, -1)
            shares = {"equation": share, "network": 1 - share}
            error = torch.full((batch, fields), (step + 1) / 100)
            data = problem.view.description
            names = " ".join((*data.fields, *data.static, *data.forcing, *problem.domain.axis_names))
            lines = [[f"{names}, dt {data.dt:g}", f"group {0 if problem.same_equation else n}"] for n in range(batch)]
            problem.on_fusion(step, Fusion(shares, error, torch.full((batch,), 0.3 * (step + 1)), lines))
        return frames[-1] if problem.effort == 0 else frames[-1] + 1
