import os
import sys

import pytest
import torch

from launchers.job import rendezvous, scheduler


@pytest.mark.parametrize(("own", "published"), [("192.0.2.1", "192.0.2.1"), ("127.0.1.1", "the route to 192.0.2.2")])
def test_rank_0_never_publishes_a_loopback_address_to_other_nodes(own, published, monkeypatch):
    monkeypatch.setattr(scheduler, "node_address", {"first": own, "second": "192.0.2.2"}.get)
    monkeypatch.setattr(rendezvous, "_source_towards", "the route to {}".format)
    assert rendezvous.address_in_job("first", ["first", "second"]) == published


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is Linux's")
@pytest.mark.parametrize(
    ("ranks", "before", "after"), [(2, "OTHER", "BATCH"), (1, "OTHER", "OTHER"), (2, "IDLE", "IDLE")]
)
def test_the_threads_of_several_cpu_ranks_do_not_preempt_each_other(ranks, before, after, monkeypatch):
    policy = [getattr(os, f"SCHED_{before}")]
    monkeypatch.setattr(os, "sched_getscheduler", lambda _: policy[-1])
    monkeypatch.setattr(os, "sched_setscheduler", lambda _, new, __: policy.append(new))
    seen = []
    monkeypatch.setattr(rendezvous.distributed, "init_process_group", lambda *_, **__: seen.append(policy[-1]))
    rendezvous.start_process_group(torch.device("cpu"), world_size=ranks)
    assert seen == [getattr(os, f"SCHED_{after}")]
