"""DeepSpeed, set up so that every placement and ZeRO stage takes the same step as one process."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from framework.bases.precision import allow_tf32
from framework.layers.backbone import Backbone
from framework.models.experts import experts_of
from framework.models.model import Model, Rollout
from framework.models.problem import Problem
from framework.placement.buckets import all_reduce_in_buckets
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import WeightShard, weight_shards
from framework.saving.tensor_files import NamedRows, TensorFiles
from framework.training.engine.adam import Update
from framework.training.engine.deepspeed_setup import ZeroState, as_mpu, deepspeed_for, fetch_weights_on_demand
from framework.training.engine.optimiser import Optimiser
from framework.training.engine.whole_weights import LowRank
from framework.training.settings import TrainSettings

AVERAGE = "average"
_WITHOUT_ROWS = ("whole/", "number/")  # the prefixes of the optimiser's state that all shards of a weight share
LARGEST_BUCKET = 50_000_000  # elements; DeepSpeed's default takes 2 GB whatever the model
_NO_CLIPPING = 1e30  # not zero, or ZeRO would not measure the norm
_GRAPHS_FOR_A_FAMILY = 16  # with and without gradients, for each size of batch


class Engine:
    """A model and its optimiser. A weight that a step does not use gets a zero gradient, and moves by momentum.

    `low_ranks` holds, by name, the rank of each weight's change, for those where that is limited.
    """

    def __init__(
        self,
        model: Model,
        ranks: DeviceMesh,
        settings: TrainSettings,
        zero: int,
        low_ranks: Mapping[str, int] | None = None,
    ) -> None:
        deepspeed = deepspeed_for(ranks)
        self.model = model.to(ranks.device)
        self.ranks = ranks
        self.settings = settings
        self._zero = zero
        allow_tf32(settings.precision == "tf32")
        prepare_experts(model, settings, ranks, zero)
        most_samples = ranks.data.shard_sizes(settings.batch.group_size)[0]
        self.micro_batch = micro_batch_size(model, settings, most_samples)
        self.micro_batches = math.ceil(most_samples / self.micro_batch)  # of a group, on every rank
        self.shards = weight_shards(model, ranks)
        self._learning = [shard for shard in self.shards if shard.parameter.requires_grad]
        for shard in self.shards:
            # DeepSpeed's name for "this rank counts it in the global norm".
            shard.parameter.tensor_model_parallel = shard.is_owner  # type: ignore[attr-defined]
        self._families: set[str] = set()  # that this step has trained on
        limited: dict[Tensor, LowRank] = {}
        for shard in self._learning:
            if low_ranks and shard.name in low_ranks:
                limited[shard.parameter] = LowRank(shard.name, low_ranks[shard.name])
        self.optimiser = Optimiser(model, [shard.parameter for shard in self._learning], settings, limited)
        options = {"mpu": as_mpu(ranks), "config": self._config(), "dist_init_required": False}
        self._engine = deepspeed.initialize(model=model, optimizer=self.optimiser, **options)[0]
        self.optimiser.attach(zero, ranks)
        if zero == 3:
            fetch_weights_on_demand(self._engine)
        # Even for one rank, DeepSpeed would copy every gradient into a bucket and back.
        self._engine.enable_backward_allreduce = bool(zero) or ranks.data.size > 1
        self._state = ZeroState(deepspeed, zero, ranks.data)
        self._zeros: dict[WeightShard, Tensor] = {}
        self._averages: dict[Tensor, Tensor] = {}  # by parameter
        self._steps = 0
        self._is_summed = False  # over the space axis, in this step

    def _config(self) -> dict[str, Any]:
        """DeepSpeed's settings. None depends on the device, so the tests on CPUs run those of a GPU."""
        bucket = min(sum(parameter.numel() for parameter in self.model.parameters()), LARGEST_BUCKET)
        return {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": self.settings.batch.groups * self.micro_batches,
            "gradient_clipping": (self.settings.clip_norm or _NO_CLIPPING) if self._zero else 0.0,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {
                "stage": self._zero,
                "reduce_bucket_size": bucket,
                # ZeRO-1 would then reduce only the gradients of the last micro-batch's family.
                "overlap_comm": self._zero >= 2,
                "parameter_alignment": True,  # a GPU's quickest kernels need it
                "sub_group_size": 2**62,  # ZeRO-3 hands the optimiser each group in one piece
            },
            "timers": {"throughput": {"enabled": False}},  # it would wait for the device twice in each pass
        }

    def forecast(self, problem: Problem, steps: int, *, each: Callable[[Tensor], None] | None = None) -> Rollout:
        """Call the model through DeepSpeed."""
        if torch.is_grad_enabled():
            self._families.add(problem.view.description.family)
        return self._engine(problem, steps, self.settings.recompute and torch.is_grad_enabled(), each)

    def backward(self, loss: Tensor) -> None:
        """Add a gradient. Call it for each micro-batch of each group, and then `update`; they are all averaged."""
        is_last = self._engine.is_gradient_accumulation_boundary()
        self._engine.backward(loss)
        if not is_last:
            self._engine.step()
        elif not self._engine.enable_backward_allreduce:
            self._give_unused_weights_zeros()

    def _give_unused_weights_zeros(self) -> None:
        for shard in self._learning:
            if shard.parameter.grad is None:
                if shard not in self._zeros:
                    self._zeros[shard] = torch.zeros_like(shard.parameter)
                shard.parameter.grad = self._zeros[shard]

    def sum_over_space(self) -> None:
        """Sum the whole weights' gradients over the slabs, once a step. `update` and `gradients` call this first."""
        if not self._is_summed:
            held = [self._state.gradient(shard.parameter) for shard in self._learning if shard.is_partial]
            # Space ranks with unequal shards of the modes hold different parts of a flat partition.
            groups = {"data": self.ranks.data} if self._zero in (1, 2) else {}
            all_reduce_in_buckets(held, groups | {"weights": self.ranks.space})
        self._is_summed = True

    def update(self, learning_rate: float, is_last: bool = False) -> Tensor:
        """Clip, and take the optimiser's step. Returns the norm of the whole gradient before clipping.

        If that is not finite, no rank's weights or moments change. `is_last` ends training before `train.steps`.
        """
        self.sum_over_space()
        update = Update(self._steps, learning_rate, frozenset(self._families))
        if self._zero:
            self.optimiser.update = update
            self._engine.step()
            is_skipped = self._engine.optimizer.overflow
            norm = torch.as_tensor(torch.inf if is_skipped else self._engine.get_global_grad_norm())
        else:  # DeepSpeed would clip tensor by tensor, and not tell the norm
            norm = self._norm()
            limit = self.settings.clip_norm
            divisor = None if limit is None else ((norm + 1e-6) / limit).clamp_min(1).float()
            self.optimiser.update = update._replace(divisor=divisor, is_skipped=(~norm.isfinite()).float())
            self._engine.step()
        self._steps += 1
        if self.settings.average > 1:
            self._update_averages()
            if is_last or self._steps == self.settings.steps:
                self.take_averages()
        self._families.clear()
        self._is_summed = False
        return norm

    @torch.no_grad()
    def _update_averages(self) -> None:
        for parameter in (shard.parameter for shard in self._learning):
            weight = self._state.weight(parameter)
            if parameter not in self._averages:
                self._averages[parameter] = weight.clone()
            self._averages[parameter].lerp_(weight, 1 / min(self._steps, self.settings.average))

    @torch.no_grad()
    def take_averages(self) -> None:
        """Let the moving averages, if any are kept, become the weights."""
        for parameter, average in self._averages.items():
            self._state.set_weight(parameter, average)

    def _norm(self) -> Tensor:
        """The norm of the whole model's gradient, without ZeRO. Each weight counts on the one rank that owns it."""
        used = [shard for shard in self._learning if shard.parameter.grad is not self._zeros.get(shard)]
        owned = [shard.parameter.grad for shard in used if shard.is_owner and shard.parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(owned, foreach=True).to(self.ranks.device)
        return self.ranks.model.all_reduce(norm.square(), "norm").sqrt()

    def gradients(self) -> Iterator[NamedRows]:
        """The gradients, between the last `backward` and `update`. All ranks must read this to its end."""
        self.sum_over_space()
        return self._pieces(self._learning, self._state.deepspeed.utils.safe_get_full_grad)

    def weights(self) -> Iterator[NamedRows]:
        """The weights that this rank is to save. All ranks must read this to its end."""
        return self._pieces(self.shards, self._state.weight)

    def moments(self) -> Iterator[NamedRows]:
        """The optimiser's state that this rank is to save. All ranks must read this to its end."""
        for turn, shard in enumerate(shard for shard in self._learning if shard.is_owner):
            average = [(AVERAGE, self._averages[shard.parameter])] if self._averages else []
            for key, values in itertools.chain(self.optimiser.state_of(shard.parameter), average):
                if turn % self.ranks.data.size != self.ranks.data.rank:
                    continue
                if not key.startswith(_WITHOUT_ROWS):
                    yield f"{shard.name}/{key}", shard.rows, values
                elif not shard.rows.start:
                    yield f"{shard.name}/{key}", range(1), values[None]

    def _pieces(self, shards: list[WeightShard], whole: Callable[[Tensor], Tensor]) -> Iterator[NamedRows]:
        """Yield each shard's values on exactly one rank. The data ranks take turns, so that none holds them all."""
        for turn, shard in enumerate(shard for shard in shards if shard.is_owner):
            values = whole(shard.parameter)
            if turn % self.ranks.data.size == self.ranks.data.rank:
                yield shard.name, shard.rows, values

    @torch.no_grad()
    def restore(self, weights: TensorFiles, moments: TensorFiles, step: int) -> None:
        """Load the checkpoint after `step` steps."""
        for shard in self._learning:
            self._state.set_weight(shard.parameter, weights.read(shard.name, shard.rows).to(self.ranks.device))
            state = {}
            for name in moments.names_under(f"{shard.name}/"):
                key = name.removeprefix(f"{shard.name}/")
                if key.startswith(_WITHOUT_ROWS):
                    state[key] = moments.read(name, range(1))[0]
                else:
                    state[key] = moments.read(name, shard.rows)
            if self.settings.average > 1:
                self._averages[shard.parameter] = state.pop(AVERAGE).to(self.ranks.device, copy=True)
            self.optimiser.set_state(shard.parameter, state)
        self._steps = step


def micro_batch_size(model: Model, settings: TrainSettings, samples: int) -> int:
    """How many of its `samples` of a group a rank runs at once. Samples on meshes of their own go one by one."""
    if any(spec.description.has_own_meshes for spec in model.families.values()):
        return 1
    return min(settings.micro_batch or samples, samples)


def prepare_experts(model: Model, settings: TrainSettings, ranks: DeviceMesh, zero: int) -> None:
    """Decide whether a model's experts may run as a batch, and compile them if the settings ask for it."""
    groups = experts_of(model).values()
    for experts in groups:
        experts.may_batch &= zero < 3  # ZeRO-3 gathers each weight only as its own module runs
    if not (settings.compile or settings.cuda_graphs):
        return
    torch._dynamo.config.recompile_limit = _GRAPHS_FOR_A_FAMILY * len(model.families)
    mode = "reduce-overhead" if settings.cuda_graphs else None  # off a GPU, torch leaves the graphs out
    if settings.cuda_graphs:
        _copy_gradients(model)
    if groups and zero < 3 and ranks.space.size == 1 and all(experts.are_alike for experts in groups):
        for experts in groups:
            # As one graph, so that what torch cannot compile is an error, and not a slow run.
            experts.compile_local(fullgraph=True, dynamic=False, mode=mode)
        return
    # Collectives, ZeRO-3's hooks or a user's own code may break these graphs.
    for module in model.modules():
        if isinstance(module, Backbone):
            module.compile(dynamic=False, mode=mode)


def _copy_gradients(model: Model) -> None:
    """Keep `.grad` out of a CUDA graph's memory, which the next micro-batch's replay would write over."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_hook(torch.clone)
