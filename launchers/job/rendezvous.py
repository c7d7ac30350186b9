"""Bring a job's ranks together. Rank 0 listens on a free port, and leaves its address in a file for the others."""

import ipaddress
import os
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import distributed

from data_tools.errors import OpmixError
from data_tools.files import read_json, write_json
from framework.placement.device_mesh import DeviceMesh
from framework.placement.settings import Placement
from launchers.job import scheduler


def address_in_job(node: str, nodes: Sequence[str]) -> str:
    """The address at which a job's other `nodes` can reach this one."""
    address = _resolved(scheduler.node_address(node))
    if not ipaddress.ip_address(address).is_loopback:
        return address
    # Many systems list their own name as 127.0.1.1.
    return _source_towards(_resolved(scheduler.node_address(next(other for other in nodes if other != node))))


def _resolved(host: str) -> str:
    return str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])


def _family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _source_towards(address: str) -> str:
    """This machine's own address on the route to another. Nothing is sent."""
    with socket.socket(_family_of(address), socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        return probe.getsockname()[0]


def _use_interface_towards(address: str) -> None:
    """Tell gloo which interface reaches rank 0. It would go by this host's name, which may mean loopback."""
    source = _source_towards(address)
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address == source for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def start_process_group(device: torch.device, **options: Any) -> None:
    """Start the default process group, with the options of torch's `init_process_group`."""
    if device.type == "cpu" and options.get("world_size") != 1:
        _wake_without_preempting()
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", **options)


def _wake_without_preempting() -> None:
    """Let the threads that start from now on wait for a core when they wake, unless the user has set a policy.

    gloo's thread for sockets would take the core from the thread whose lock it needs, and spin out its time slice.
    """
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def join(rank: int, ranks: int, device: torch.device, own_address: str, notice: Path, timeout: timedelta) -> None:
    """Start the default process group. Rank 0 listens at `own_address`. No earlier attempt may have used `notice`."""
    if rank == 0:
        _use_interface_towards(own_address)
        listener = socket.create_server((own_address, 0), family=_family_of(own_address), backlog=ranks)
        port = listener.getsockname()[1]
        write_json(notice, {"address": own_address, "port": port})
        store = distributed.TCPStore(own_address, port, ranks, True, timeout, master_listen_fd=listener.detach())
    else:
        deadline = time.monotonic() + timeout.total_seconds()
        # Listing the folder makes a network file system look again, where a cached "no such file" would last.
        while notice not in notice.parent.iterdir():
            if time.monotonic() > deadline:
                remedy = "See its log, or raise cluster.timeout_seconds."
                raise OpmixError(f"Rank 0 did not start within {timeout}. {remedy}")
            time.sleep(0.1)
        leader = read_json(notice)
        _use_interface_towards(leader["address"])
        store = distributed.TCPStore(leader["address"], leader["port"], ranks, False, timeout)
    start_process_group(device, store=store, rank=rank, world_size=ranks, timeout=timeout)


def join_alone(device: torch.device) -> DeviceMesh:
    """Start a default process group of this one process, which DeepSpeed needs even then."""
    timeout = timedelta(minutes=5)
    with tempfile.TemporaryDirectory() as scratch:
        join(0, 1, device, "127.0.0.1", Path(scratch, "rendezvous.json"), timeout)
    return DeviceMesh.create(Placement(), device, timeout)
