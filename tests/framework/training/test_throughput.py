"""The log's measures of speed, against arithmetic by hand."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from data_tools.loading.sampler import Sampler
from framework.models.model import Model
from framework.models.settings import FamilySpec
from framework.placement.device_mesh import DeviceMesh
from framework.training.engine.passes import IntoSums
from framework.training.step import LocalBatch
from framework.training.throughput import Throughput, Work, peak_flops
from tests.support.models import toy_plan
from tests.support.pretend_graphs import graphs_on_the_cpu


class OneProduct(Model):
    def __init__(self, settings, families):
        super().__init__(settings, families)
        self.fields = len(families[0].description.fields)
        self.matrix = torch.nn.Parameter(torch.eye(self.fields))

    def next_frame(self, problem, frames, step, context):
        return frames[-1] @ self.matrix


def test_the_share_of_the_peak_is_three_times_the_forward_products_over_the_gpus_own_figure(toys):
    plan = toy_plan(toys, families=["torus"], batch=(2, 3, 1), micro_batch=2, precision="tf32")
    (source,) = plan.sources
    model = OneProduct(plan.model, [FamilySpec(source.description, source.statistics)])
    groups = Sampler(plan.sources, {"torus": model.view().window}, plan.train.batch, 0, False).groups(0, 2)
    with graphs_on_the_cpu():  # which calls itself an H100
        throughput = Throughput(IntoSums(model, DeviceMesh(), plan.train, recomputed=["torus"]))
    work = throughput.work_of([LocalBatch.read(group, 0.0, DeviceMesh()) for group in groups])
    points = source.description.domain.area_shares().size
    assert work == (6, 3 * 6 * 2 * points * 2 * model.fields**2)  # of six samples and two frames
    assert throughput.entries(work, 0.5) == {
        "samples_per_second": 12,
        "share_of_peak": pytest.approx(2 * work.flops / 494e12, rel=1e-3),
    }


def test_the_speed_is_that_of_the_recent_steps_together_and_a_cpu_has_no_peak():
    throughput = Throughput(SimpleNamespace(ranks=DeviceMesh(), settings=mock.Mock(precision="float32")))
    speeds = [throughput.entries(Work(4, 0.0), seconds) for seconds in [9.0] + [0.0, 1.0] * 6]
    assert speeds[1] == {"samples_per_second": pytest.approx(8 / 9, rel=1e-3)}
    assert speeds[-1] == {"samples_per_second": 8}


@pytest.mark.parametrize(
    ("name", "tflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA GH200 480GB", 989),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA RTX A1000", None),
        ("Tesla T4", None),
    ],
)
def test_a_gpu_is_known_by_its_name(name, tflops):
    assert peak_flops(name, "bf16") == (tflops and tflops * 1e12)
