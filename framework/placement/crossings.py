"""Collectives with gradients. Each backward rule depends on what the ranks do next; a wrong one raises no error."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from framework.placement.team import Team

Map = Callable[[Tensor], Tensor]


class _Crossing(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, forward: Map, backward: Map) -> Tensor:
        context.backward_map = backward
        return forward(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.backward_map(gradient), None, None


def _cross(team: Team, values: Tensor, forward: Map, backward: Map) -> Tensor:
    return values if team.size == 1 else _Crossing.apply(values, forward, backward)


def fan_out(team: Team, values: Tensor, purpose: str) -> Tensor:
    """All members hold `values`, and each goes on to do its own part of the work with them."""
    return _cross(team, values, torch.ops.aten.alias, lambda gradient: team.sum(gradient, purpose))


def take_share(team: Team, whole: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """All members hold `whole`, and each goes on with its own share of the first axis."""
    return _cross(team, whole, lambda x: team.own(x, sizes), lambda gradient: team.gather(gradient, sizes, purpose))


def gather_for_all(team: Team, own: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """Join the shares; all members then compute the same thing."""
    return _cross(team, own, lambda x: team.gather(x, sizes, purpose), lambda gradient: team.own(gradient, sizes))


def gather_for_each(team: Team, own: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """Join the shares; each member then computes something of its own."""
    return _cross(
        team, own, lambda x: team.gather(x, sizes, purpose), lambda grad: team.sum_and_scatter(grad, sizes, purpose)
    )


def sum_into_shares(team: Team, partial: Tensor, sizes: Sequence[int], purpose: str) -> Tensor:
    """Sum the members' partial results; each goes on with its own share of the sum."""
    return _cross(
        team, partial, lambda x: team.sum_and_scatter(x, sizes, purpose), lambda grad: team.gather(grad, sizes, purpose)
    )


def sum_for_each(team: Team, partial: Tensor, purpose: str) -> Tensor:
    """Sum the members' partial results; each then computes something of its own."""
    return _cross(team, partial, lambda x: team.sum(x, purpose), lambda gradient: team.sum(gradient, purpose))


def gather_samples(team: Team, own: Tensor, sizes: Sequence[int]) -> Tensor:
    """Join the data ranks' samples. DeepSpeed averages their gradients, where this loss needs the sum."""
    return _cross(team, own, lambda x: team.gather(x, sizes, "risks"), lambda grad: team.own(grad, sizes) * team.size)
