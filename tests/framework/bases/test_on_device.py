"""Constants are copied once, and serve whatever mode first asked for them."""

import numpy as np
import torch

from framework.bases.on_device import constant_like, table_like
from framework.bases.tracing import may_hold, without_reads


def test_a_constant_is_made_once_for_each_device_and_type():
    like = torch.zeros(1, dtype=torch.float64)
    first = constant_like(like, [[0.1, 2], [3, 4]])
    assert first.tolist() == [[0.1, 2], [3, 4]]
    assert constant_like(like, ((0.1, 2), (3, 4))) is first
    assert constant_like(like, [[0.1, 2], [3, 4]], torch.float32).dtype == torch.float32
    assert constant_like(like.to("meta"), [[0.1, 2], [3, 4]]).is_meta


def test_one_that_inference_or_a_trace_asked_for_first_can_be_trained_with():
    class Scaled(torch.nn.Module):
        def forward(self, values):
            return values * constant_like(values, [5, 7]) * table_like(values, np.arange, 11, 13)

    values = torch.ones(2, requires_grad=True)
    assert torch.export.export(Scaled(), (torch.ones(2),)).module()(torch.ones(2)).tolist() == [55, 84]
    with torch.inference_mode():
        Scaled()(torch.ones(2))
    assert torch.autograd.grad(Scaled()(values).sum(), values)[0].tolist() == [55, 84]


def test_without_reads_any_condition_may_hold():
    nowhere = torch.zeros(3, dtype=torch.bool)
    with without_reads():
        assert may_hold(nowhere)
    assert may_hold(~nowhere) and not may_hold(nowhere)
