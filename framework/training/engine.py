"""DeepSpeed, set up so that every placement and ZeRO stage takes the same step as one process."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from framework.mixture.model import Forecast, Mixture
from framework.mixture.problem import Problem
from framework.operators.backbone import Backbone
from framework.placement.placing import Share, shares_of
from framework.placement.ranks import Ranks
from framework.saving.pieces import Pieces
from framework.training.deepspeed_setup import as_mpu, deepspeed_for
from framework.training.settings import TrainSettings

MOMENTS = ("exp_avg", "exp_avg_sq")
_LARGEST_BUCKET = 50_000_000  # elements; DeepSpeed's default takes 2 GB whatever the model
_NO_CLIPPING = 1e30  # not zero, or ZeRO would not measure the norm


def _compile_backbones(model: Mixture) -> None:
    # With no compiler, or code that it cannot take, torch then warns and runs as it would have.
    torch._dynamo.config.suppress_errors = True
    torch._dynamo.config.recompile_limit = 8 * len(model.families)  # each has its own shapes, in training and not
    for module in model.experts.modules():
        if isinstance(module, Backbone):
            module.compile(dynamic=False)


class Engine:
    """A weight that a step does not use gets a gradient of zero, so Adam moves it by its momentum."""

    def __init__(self, model: Mixture, ranks: Ranks, settings: TrainSettings, zero: int) -> None:
        deepspeed = deepspeed_for(ranks)
        self.model, self.ranks, self._settings, self._zero = model.to(ranks.device), ranks, settings, zero
        self._fragments, self._gathered = deepspeed.utils, deepspeed.zero.GatheredParameters
        torch.backends.cuda.matmul.allow_tf32 = settings.precision == "tf32"
        if settings.compile:
            _compile_backbones(model)
        self.shares = shares_of(model, ranks)
        self._learning = [share for share in self.shares if share.parameter.requires_grad]
        for share in self.shares:
            # DeepSpeed's name for "this rank counts it in the global norm".
            share.parameter.tensor_model_parallel = share.owns  # type: ignore[attr-defined]
            share.sum_partial_gradients(ranks.space)
        self.optimiser = torch.optim.AdamW(
            [share.parameter for share in self._learning],
            betas=(0.9, settings.beta2),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self._engine = deepspeed.initialize(
            model=model, optimizer=self.optimiser, mpu=as_mpu(ranks), config=self._config(), dist_init_required=False
        )[0]
        # Even for one rank, DeepSpeed would copy every gradient into a bucket and back.
        self._engine.enable_backward_allreduce = bool(zero) or ranks.data.size > 1
        self._zeros: dict[Share, Tensor] = {}

    def _config(self) -> dict[str, Any]:
        bucket = min(sum(parameter.numel() for parameter in self.model.parameters()), _LARGEST_BUCKET)
        return {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": self._settings.batch.groups,
            "gradient_clipping": (self._settings.clip_norm or _NO_CLIPPING) if self._zero else 0.0,
            "zero_optimization": {"stage": self._zero, "reduce_bucket_size": bucket},
        }

    def forecast(self, problem: Problem, steps: int) -> Forecast:
        return self._engine(problem, steps, self._settings.recompute and torch.is_grad_enabled())

    def backward(self, loss: Tensor) -> None:
        """Once for each group of a step, and then `update`. The groups' gradients are averaged."""
        is_last = self._engine.is_gradient_accumulation_boundary()
        self._engine.backward(loss)
        if not is_last:
            self._engine.step()
        elif not self._engine.enable_backward_allreduce:
            self._give_unused_weights_zeros()

    def _give_unused_weights_zeros(self) -> None:
        for share in self._learning:
            if share.parameter.grad is None:
                if share not in self._zeros:
                    self._zeros[share] = torch.zeros_like(share.parameter)
                share.parameter.grad = self._zeros[share]

    def update(self, learning_rate: float) -> Tensor:
        """Clip, and take the optimiser's step. Returns the norm of the whole gradient before clipping."""
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate
        norm = None if self._zero else self._clip()
        self._engine.step()
        return torch.as_tensor(self._engine.get_global_grad_norm()) if norm is None else norm

    def _clip(self) -> Tensor:
        # Without ZeRO, DeepSpeed clips tensor by tensor and does not tell the norm.
        used = [share for share in self._learning if share.parameter.grad is not self._zeros.get(share)]
        owned = [share.parameter.grad for share in used if share.owns and share.parameter.grad is not None]
        norm = self.ranks.model.sum(torch.nn.utils.get_total_norm(owned, foreach=True).square(), "norm").sqrt()
        if self._settings.clip_norm is not None:
            # The fused optimiser divides the gradients by this as it reads them, as it does for a GradScaler.
            self.optimiser.grad_scale = ((norm + 1e-6) / self._settings.clip_norm).clamp_min(1).float()  # type: ignore[attr-defined]
        return norm

    def gradients(self) -> Iterator[tuple[str, range, Tensor]]:
        """Between the last `backward` and `update`. Like `weights` and `moments`, all ranks must read it to its end."""
        return self._pieces(self._learning, self._fragments.safe_get_full_grad)

    def weights(self) -> Iterator[tuple[str, range, Tensor]]:
        return self._pieces(self.shares, self._weight)

    def moments(self) -> Iterator[tuple[str, range, Tensor]]:
        for moment in MOMENTS:
            for name, rows, values in self._pieces(self._learning, partial(self._moment, moment=moment)):
                yield f"{name}/{moment}", rows, values

    def _weight(self, parameter: Tensor) -> Tensor:
        if self._zero and parameter.requires_grad:
            return self._fragments.safe_get_full_fp32_param(parameter)
        if self._zero < 3:
            return parameter
        with self._gathered(parameter):  # a frozen weight has no master copy
            return parameter.detach().clone()

    def _moment(self, parameter: Tensor, moment: str) -> Tensor:
        if self._zero:
            return self._fragments.safe_get_full_optimizer_state(parameter, moment)
        return self.optimiser.state[parameter][moment]

    def _pieces(self, shares: list[Share], whole: Callable[[Tensor], Tensor]) -> Iterator[tuple[str, range, Tensor]]:
        """Each piece comes out on exactly one rank. The data ranks take turns, so that none holds them all."""
        for turn, share in enumerate(share for share in shares if share.owns):
            values = whole(share.parameter)
            if turn % self.ranks.data.size == self.ranks.data.index:
                yield share.name, share.rows, values

    @torch.no_grad()
    def restore(self, weights: Pieces, moments: Pieces, step: int) -> None:
        """Call after one step, which makes the optimiser's state; all that it changed is overwritten."""
        for share in self._learning:
            self._set_weight(share.parameter, weights.read(share.name, share.rows).to(self.ranks.device))
            for moment in MOMENTS:
                values = moments.read(f"{share.name}/{moment}", share.rows).to(self.ranks.device)
                self._set_moment(share.parameter, values, moment)
        for state in self.optimiser.state.values():
            state["step"].fill_(step)

    def _set_weight(self, parameter: Tensor, values: Tensor) -> None:
        # ZeRO has a master copy, and a working copy that the next forward pass reads.
        if self._zero == 3:
            self._fragments.safe_set_local_fp32_param(parameter, self._own_partition(values))
        elif self._zero:
            self._fragments.safe_set_full_fp32_param(parameter, values)
        with self._gathered(parameter, modifier_rank=0, enabled=self._zero == 3):
            parameter.copy_(values)

    def _set_moment(self, parameter: Tensor, values: Tensor, moment: str) -> None:
        if self._zero == 3:
            self._fragments.safe_set_local_optimizer_state(parameter, self._own_partition(values), moment)
        elif self._zero:
            self._fragments.safe_set_full_optimizer_state(parameter, values, moment)
        else:
            self.optimiser.state[parameter][moment].copy_(values)

    def _own_partition(self, values: Tensor) -> Tensor:
        """As ZeRO-3 pads and cuts. Its own setters of whole tensors fail on sizes that the ranks do not divide."""
        data = self.ranks.data
        return functional.pad(values.flatten(), (0, -values.numel() % data.size)).view(data.size, -1)[data.index]
