"""DeepSpeed, set up so that every placement and ZeRO stage takes the same step as one process."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from framework.models.model import Model
from framework.placement.buckets import all_reduce_in_buckets
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import WeightShard, weight_shards
from framework.replay.graphs import Graphs
from framework.saving.tensor_files import NamedRows, TensorFiles
from framework.training.engine.adam import Update
from framework.training.engine.deepspeed_setup import ZeroState, as_mpu, deepspeed_for, fetch_weights_on_demand
from framework.training.engine.optimiser import Optimiser
from framework.training.engine.passes import IntoSums, Passes, ThroughDeepSpeed
from framework.training.engine.whole_weights import LowRank
from framework.training.settings import TrainSettings
from framework.training.step_path import StepPath

AVERAGE = "average"
_WITHOUT_ROWS = ("whole/", "number/")  # the prefixes of the optimiser's state that all shards of a weight share
LARGEST_BUCKET = 50_000_000  # elements; DeepSpeed's default takes 2 GB whatever the model
_NO_CLIPPING = 1e30  # not zero, or ZeRO would not measure the norm


class Engine:
    """A model and its optimiser. A weight that a step does not use gets a zero gradient, and moves by momentum.

    `low_ranks` holds, by name, the rank of each weight's change, for those where that is limited.

    On a `path` with graphs, the passes run outside DeepSpeed. With ZeRO or several data ranks it is handed their
    sum once a step, and otherwise the update is a graph too.
    """

    def __init__(
        self,
        model: Model,
        ranks: DeviceMesh,
        settings: TrainSettings,
        zero: int,
        path: StepPath,
        low_ranks: Mapping[str, int] | None = None,
    ) -> None:
        deepspeed = deepspeed_for(ranks)
        self.model = model
        self.ranks = ranks
        self.settings = settings
        self._zero = zero
        self.path = path
        self.passes: Passes = ThroughDeepSpeed(model, ranks, settings, path.recomputed)
        if path.graphs:
            graphs = Graphs(ranks.device, ranks.world.all_gather_object)
            self.passes = IntoSums(model, ranks, settings, path.recomputed, graphs)
        self.shards = weight_shards(model, ranks)
        self._learning = [shard for shard in self.shards if shard.parameter.requires_grad]
        for shard in self.shards:
            # DeepSpeed's name for "this rank counts it in the global norm".
            shard.parameter.tensor_model_parallel = shard.is_owner  # type: ignore[attr-defined]
        self._families: frozenset[str] = frozenset()  # that this step has trained on
        limited: dict[Tensor, LowRank] = {}
        for shard in self._learning:
            if low_ranks and shard.name in low_ranks:
                limited[shard.parameter] = LowRank(shard.name, low_ranks[shard.name])
        self.optimiser = Optimiser(model, [shard.parameter for shard in self._learning], settings, limited)
        options = {"mpu": as_mpu(ranks), "config": self._config(), "dist_init_required": False}
        self._engine = deepspeed.initialize(model=model, optimizer=self.optimiser, **options)[0]
        self.optimiser.attach(zero, ranks)
        if isinstance(self.passes, ThroughDeepSpeed):
            self.passes.engine = self._engine
        self._bypasses_deepspeed = path.graphs and not zero and ranks.data.size == 1
        if zero == 3:
            fetch_weights_on_demand(self._engine)
        # Even for one rank, DeepSpeed would copy every gradient into a bucket and back.
        self._engine.enable_backward_allreduce = bool(zero) or ranks.data.size > 1
        self._state = ZeroState(deepspeed, zero, ranks.data)
        self._zeros: dict[WeightShard, Tensor] = {}
        self._averages: dict[Tensor, Tensor] = {}  # by parameter
        self._steps = 0

    def _config(self) -> dict[str, Any]:
        """DeepSpeed's settings. None depends on the device, so the tests on CPUs run those of a GPU."""
        bucket = min(sum(parameter.numel() for parameter in self.model.parameters()), LARGEST_BUCKET)
        return {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1 if self.path.graphs else self.passes.count,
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

    @contextmanager
    def accumulating(self, families: Collection[str]) -> Iterator[Passes]:
        """A block for all the passes of a step that trains on `families`. Call `update` after it."""
        self._families = frozenset(families)
        self.passes.begin_step()
        yield self.passes
        if isinstance(self.passes, IntoSums):
            self._take_sums(self.passes)
        elif not self._engine.enable_backward_allreduce:
            self._give_unused_weights_zeros()
        self._sum_over_space()

    def _take_sums(self, passes: IntoSums) -> None:
        if not self._bypasses_deepspeed:
            self._engine.backward(passes.as_loss())
        elif self._learning[0].parameter.grad is None:  # nothing drops them
            for shard in self._learning:
                shard.parameter.grad = passes.sums[shard.name]

    def _give_unused_weights_zeros(self) -> None:
        for shard in self._learning:
            if shard.parameter.grad is None:
                if shard not in self._zeros:
                    self._zeros[shard] = torch.zeros_like(shard.parameter)
                shard.parameter.grad = self._zeros[shard]

    def _sum_over_space(self) -> None:
        """Sum the whole weights' gradients over the slabs."""
        held = [self._state.gradient(shard.parameter) for shard in self._learning if shard.is_partial]
        # Space ranks with unequal shards of the modes hold different parts of a flat partition.
        groups = {"data": self.ranks.data} if self._zero in (1, 2) else {}
        all_reduce_in_buckets(held, groups | {"weights": self.ranks.space})

    def update(self, learning_rate: float, is_last: bool = False) -> Tensor:
        """Clip, and take the optimiser's step. Returns the norm of the whole gradient before clipping.

        If that is not finite, no rank's weights or moments change. `is_last` ends training before `train.steps`.
        """
        share = 1 / min(self._steps + 1, self.settings.average)  # of the new weights in their average
        numbers = (self._steps, learning_rate, share)
        if self._bypasses_deepspeed and self.passes.graphs and self.optimiser.can_be_captured:
            on_device = torch.tensor(numbers, dtype=torch.float32).to(self.ranks.device, non_blocking=True)
            families = self._families if self.settings.optimiser == "muon" else frozenset()  # Adam takes no notice
            norm = self.passes.graphs.run("The update", self._update, on_device, families)
        else:
            norm = self._update(numbers, self._families)
        self._steps += 1
        if is_last or self._steps == self.settings.steps:
            self.take_averages()
        return norm

    def _update(self, numbers: Any, families: frozenset[str]) -> Tensor:
        """The work of `update`, whose three numbers may be a tensor."""
        earlier_steps, learning_rate, share = numbers
        update = Update(earlier_steps, learning_rate, families)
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
            (self.optimiser if self._bypasses_deepspeed else self._engine).step()
        if self.settings.average > 1:
            self._update_averages(share)
        return norm

    @torch.no_grad()
    def _update_averages(self, share: float | Tensor) -> None:
        for parameter in (shard.parameter for shard in self._learning):
            weight = self._state.weight(parameter)
            if parameter not in self._averages:
                self._averages[parameter] = weight.clone()
            self._averages[parameter].lerp_(weight, share)

    @torch.no_grad()
    def take_averages(self) -> None:
        """Let the moving averages, if any are kept, become the weights."""
        for parameter, average in self._averages.items():
            self._state.set_weight(parameter, average)

    def _norm(self) -> Tensor:
        """The norm of the whole model's gradient, without ZeRO. Each weight counts on the one rank that owns it."""
        used = [shard for shard in self._learning if shard.parameter.grad is not self._zeros.get(shard)]
        owned = [shard.parameter.grad for shard in used if shard.is_owner and shard.parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(owned or [torch.zeros(1, device=self.ranks.device)], foreach=True)
        return self.ranks.model.all_reduce(norm.square(), "norm").sqrt()

    def gradients(self) -> Iterator[NamedRows]:
        """The gradients, between the last `backward` and `update`. All ranks must read this to its end."""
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
