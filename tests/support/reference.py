"""Training in plain PyTorch, in one process, with no DeepSpeed and no placement: the truth for both."""

from dataclasses import replace

import torch

from data_tools.loading.sampler import Sampler
from framework.layers.initialisation import allocate, initialise
from framework.models.model import meta_model
from framework.models.problem import Problem, Supervision
from framework.models.settings import FamilySpec
from framework.placement.device_mesh import DeviceMesh
from framework.placement.parallelise import weight_shards
from framework.saving.models import SavedModel
from framework.training.losses import Objective, group_losses
from framework.training.transfer import Transfer


def train_plainly(plan, skipped=()):
    """Each step's gradients and their norm, and the final model."""
    settings = plan.train
    specs = [FamilySpec(source.description, source.statistics, source.fusion) for source in plan.sources]
    model = meta_model(plan.model, specs)
    allocate(model)
    initialise(model, plan.seed)
    if plan.pretrained:
        transfer = Transfer(SavedModel(plan.pretrained.folder), plan.model, specs, plan.pretrained)
        transfer.fill(weight_shards(model, DeviceMesh()))
    datasets = {source.description.family: source.dataset for source in plan.sources if source.dataset}
    model.start_from(datasets)
    model.adopt(model.discover(datasets, {}))
    learning = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    histories = {family: model.view(family).window for family in model.families}
    sampler = Sampler(plan.sources, histories, settings.batch, plan.seed, settings.augment)
    slots = range(settings.batch.group_size)
    adam = torch.optim.AdamW(learning.values(), betas=(0.9, settings.beta2), weight_decay=settings.weight_decay)
    if isinstance(settings.optimiser, dict):
        options = dict(settings.optimiser)
        adam = getattr(torch.optim, options.pop("_target_").rpartition(".")[2])(learning.values(), **options)
    linear = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    matrices = [name for name in learning if settings.optimiser == "muon" and name in linear]
    matrices = [name for name in matrices if min(learning[name].shape) >= 5]
    gradients = []
    norms = []
    averages = dict.fromkeys(learning, 0)
    for step in range(settings.steps):
        if step in skipped:
            for state in adam.state.values():
                state["step"] += 1
            continue
        for parameter in learning.values():
            parameter.grad = torch.zeros_like(parameter)
        groups = sampler.groups(step, settings.rollout_at(step))
        for group in groups:
            view = model.view(group.family)
            problem = Problem.of_batch(view, group.read(slots))
            history, truth = problem.frames[: view.window], problem.frames[view.window :]
            noise = settings.noise * torch.from_numpy(group.noise(slots)).movedim((0, 2), (-2, -1))
            environments = [window.environment for window in group.windows]
            lesson = Supervision(truth, environments, step / settings.steps)
            forecast = model(replace(problem, frames=history + noise, lesson=lesson), len(truth))
            errors = Objective(plan.objective).losses(problem, forecast.frames)
            has_truth = (~problem.targets().isnan()).movedim(-2, 0).flatten(2).any(2).to(errors)
            losses = group_losses(
                errors, environments, model.penalty(forecast.context), plan.objective, step / settings.steps, has_truth
            )
            (losses[0] / settings.batch.groups).backward()
        gradients.append({name: parameter.grad.clone() for name, parameter in learning.items()})
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip_norm)))
        rate = adam.param_groups[0]["lr"] = settings.learning_rate_at(step)
        before = {name: learning[name].detach().clone() for name in matrices}
        adam.step()
        for name, weight in before.items():
            if "family:" not in name or any(f"family:{group.family}." in name for group in groups):
                direction = muon_direction(0.9 * adam.state[learning[name]]["exp_avg"] + 0.1 * learning[name].grad)
                weight = (1 - rate * settings.weight_decay) * weight - rate * direction
            learning[name].data = weight
        share = 1 / min(step + 1, settings.average)
        averages = {name: (1 - share) * averages[name] + share * weight.detach() for name, weight in learning.items()}
    for name, weight in learning.items():
        weight.data = averages[name]
    return gradients, norms, model


def muon_direction(momentum):
    """The iteration, on the singular values themselves."""
    left, values, right = torch.linalg.svd(momentum.double(), full_matrices=False)
    values = values / (values.norm() + 1e-12)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (0.5 * max(momentum.shape) ** 0.5 * left * values @ right).float()


def distance(found, expected):
    """Between two sets of named tensors, relative to the second."""
    assert found.keys() == expected.keys()
    error = sum(float((found[name].double() - tensor.double()).square().sum()) for name, tensor in expected.items())
    return (error / sum(float(tensor.double().square().sum()) for tensor in expected.values())) ** 0.5
