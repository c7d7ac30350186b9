"""Choose the few other tokens that each field's equation reads, when there are many."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from framework.models.shared.library import ScaledLibrary
from framework.models.shared.regression import Target
from framework.models.shared.transitions import Transitions


@torch.no_grad()
def choose_partners(
    library: ScaledLibrary, regression: nn.Module, steps: Transitions, target: Target, count: int
) -> Tensor:
    """The tokens of each field's equation, (batch, field, 1 + count): itself, and then the most telling others.

    Each field is first fitted alone. A token tells as much as its best term resembles what that leaves, or the change.
    """
    batch, fields, _ = target.changes.shape
    own = torch.arange(fields, device=target.changes.device)[:, None].expand(batch, -1, -1)
    terms = library.terms(replace(steps, partners=own), steps.no_change(), None)
    gram = terms.gram_matrix(target.changes, target.weights)
    fit = regression(gram, library.expectations(terms), target.steps, target.log_waves)
    left = target.changes - terms.combined(fit.coefficients)
    likeness = terms.likeness(left, target.weights) + terms.likeness(target.changes, target.weights)
    return likeness.nan_to_num(0).scatter(-1, own, torch.inf).topk(1 + count).indices
