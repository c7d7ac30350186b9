"""Short runs of the main job, of `size=paper` under the profiler, and of the shared model."""

import gc
import logging
import sys
import traceback
from collections.abc import Sequence
from typing import NamedTuple

import torch

from benchmarks.gpu_check.parts.machine import device_for, report_kernels
from benchmarks.gpu_check.parts.profiling import busy_and_whole, intervals_in, profiling, top_kernels
from benchmarks.gpu_check.table import BUSY, FAILED, NOT_MEASURED, PATH
from benchmarks.gpu_check.turn import PROFILE, TRACE, Turn
from data_tools.errors import OpmixError
from data_tools.files import read_json
from data_tools.notices import warnings_among
from framework.evaluation.notices import NoticeRecord
from framework.placement.device_mesh import DeviceMesh
from framework.replay.graphs import QUICK_PATH
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder
from framework.training.late_reading import steps_ahead
from framework.training.step_path import StepPath
from launchers.config.composition import compose
from launchers.job.messages import send_messages_to
from launchers.job.rendezvous import join_alone
from launchers.job.stages import ArrayTask, StageRunner
from launchers.launching import launch
from launchers.plan.preflight import make_plan

_TINY = ("data.resolution=16", "data.latitudes=8", "model.width=4", "model.modes=4", "model.backbone.layers=1")
_TINY_BATCH = ("train.batch={groups: 1, environments: 2, samples: 1}", "train.rollout=2")


class Steps(NamedTuple):
    """The steps of a run."""

    total: int
    steady: range  # which are timed. Earlier ones are eager, or capture and compare graphs; and the last validates


def main_job(turn: Turn) -> None:
    """Launch the main job as a user does, with few steps and little data, from its generation to its report."""
    steps = Steps(6, range(1, 5)) if turn.is_rehearsal else Steps(133, range(36, 132))
    settings = ["recipe=imooe_multi_pde", "train.rollout_start=0"]
    settings += ["size=smoke", *_TINY, *_TINY_BATCH] if turn.is_rehearsal else ["size=laptop"]
    overrides = _overrides(turn, settings, steps)
    _prepare(turn, overrides)
    turn.wait()
    (recipe,) = launch(overrides)
    _report_training(turn, recipe.run, steps)
    _report_scores(turn, recipe.run)


def paper(turn: Turn) -> None:
    """Train the main job at `size=paper`, and profile one steady step of each family after those that are timed."""
    warm_up, steady, profiled = (1, 1, 1) if turn.is_rehearsal else (24, 18, 6)
    unprofiled = warm_up + steady + steps_ahead(torch.device(turn.device)) + 1  # the log is behind the host
    steps = Steps(unprofiled + profiled + 2, range(warm_up, warm_up + steady))
    settings = ["recipe=imooe_multi_pde", "size=paper"]
    settings += [*_TINY, *_TINY_BATCH, "data.only=[heat]"] if turn.is_rehearsal else []
    overrides = _overrides(turn, settings, steps)
    ranks = _prepare(turn, overrides)
    runner = StageRunner.of(make_plan(compose(overrides)))
    turn.wait()
    with profiling(ranks.device, unprofiled, profiled, turn.out / TRACE) as note_step:
        runner.train(ArrayTask(), ranks, note_step)
    _report_training(turn, runner.recipe.run, steps)
    _report_profile(turn, profiled)


def shared(turn: Turn) -> None:
    """Train the shared model at `size=paper` on random equations that are solved as it goes, and score it."""
    steps = Steps(3, range(1, 2)) if turn.is_rehearsal else Steps(21, range(8, 20))
    settings = ["recipe=shared", "data.left_out=[]"]
    if turn.is_rehearsal:
        settings += ["size=smoke", *_TINY, *_TINY_BATCH, "data.only=[random_line]"]
    else:
        settings += ["size=paper", "train.gate_draws=0", "data.only=[random_equations]"]
    overrides = _overrides(turn, settings, steps)
    ranks = _prepare(turn, overrides)
    runner = StageRunner.of(make_plan(compose(overrides)))
    turn.wait()
    runner.train(ArrayTask(), ranks, _never)
    _report_training(turn, runner.recipe.run, steps)
    runner.evaluate(ArrayTask(), ranks, _never)
    runner.report()
    _report_scores(turn, runner.recipe.run)


def _overrides(turn: Turn, settings: Sequence[str], steps: Steps) -> list[str]:
    """The settings of a run in the part's folder, with just enough data for whole batches."""
    sizes = {"train": (2, 1) if turn.is_rehearsal else (8, 4), "val": (1, 1), "id": (1, 1), "ood": (1, 1)}
    data = [f"data.generation.{name}={{environments: {a}, trajectories: {b}}}" for name, (a, b) in sizes.items()]
    places = ["cluster=local", f"run_dir={turn.folder / 'run'}", f"data_dir={turn.folder / 'data'}"]
    return [*settings, *data, *places, f"train.steps={steps.total}", "zero_shot.trajectories=0"]


def _never() -> bool:
    return False


def _prepare(turn: Turn, overrides: Sequence[str]) -> DeviceMesh:
    """Make a run's data; and on a GPU take one short step, so that Triton has compiled the run's kernels."""
    send_messages_to(logging.StreamHandler(sys.stdout))
    ranks = join_alone(device_for(turn))
    StageRunner(compose(overrides)).generate(ArrayTask(), str(ranks.device), _never)
    if not (turn.is_rehearsal or turn.has_come()):
        brief = [f"run_dir={turn.folder / 'compiling'}", "train.steps=1", "train.rollout=2", "train.cuda_graphs=false"]
        try:
            StageRunner.of(make_plan(compose([*overrides, *brief]))).train(ArrayTask(), ranks, _never)
        except Exception:  # such as too little memory beside the other parts. A lasting fault will show again
            traceback.print_exc()
        report_kernels(turn)
    gc.collect()
    torch.cuda.empty_cache()
    return ranks


def _report_training(turn: Turn, run: RunFolder, steps: Steps) -> None:
    """Report a run's choice of path, its warnings, and the speed of its steady steps."""
    if run.quick_path.exists():
        choice = read_json(run.quick_path)
        path = StepPath(choice["kernels"], choice["graphs"])
        recomputed = [f"It recomputes {', '.join(choice['recomputed'])}."] if choice["recomputed"] else []
        turn.report(PATH, " ".join([f"{path}.", *recomputed, *choice["reasons"]]), float(path.kernels or path.graphs))
        turn.report("ms a group", "; ".join(f"{name} {1e3 * one:.3g}" for name, one in choice["seconds"].items()))
    else:
        turn.report(PATH, "only a GPU has a choice", result=NOT_MEASURED if turn.is_rehearsal else FAILED)
    warnings = warnings_among(NoticeRecord(run.notices / "train").read())
    if faults := [one.text for one in warnings if one.kind == QUICK_PATH]:
        turn.report("a quick path's faults", " ".join(faults), result=FAILED)
    report_kernels(turn)
    print(run.log.read_text(encoding="utf-8"))
    records = list(read_records(run.log))
    if skipped := sum(bool(record["skipped"]) for record in records):
        turn.report("steps that were not finite", f"{skipped} of {len(records)}", result=FAILED)
    steady = [records[step] for step in steps.steady]
    seconds = sum(record["seconds"] for record in steady)
    last = steady[-1]  # its rates are means over the recent steps
    turn.report("samples a second", f"{last['samples_per_second']:.4g}, at {1e3 * seconds / len(steady):.3g} ms a step")
    if "share_of_peak" in last:
        turn.report("share of the peak", f"{last['share_of_peak']:.1%}")
    else:
        turn.report("share of the peak", "this device's peak is not known", result=NOT_MEASURED)
    turn.report("wait for data", f"{sum(record['seconds_waiting'] for record in steady) / seconds:.1%} of the time")


def _report_scores(turn: Turn, run: RunFolder) -> None:
    turn.report("the report", f"scores {', '.join(read_json(run.metrics)['families'])}")


def _report_profile(turn: Turn, steps: int) -> None:
    """Write the table of the top kernels, or on a CPU of its operations, and report how busy the GPU was."""
    if not (intervals := intervals_in(turn.out / TRACE, "cpu_op" if turn.is_rehearsal else "kernel")):
        raise OpmixError("The profiler recorded no kernel. It needs CUPTI, and the driver's leave to profile.")
    (turn.out / PROFILE).write_text(top_kernels(intervals, steps), encoding="utf-8")
    busy, whole = busy_and_whole(intervals)
    count = f"{len(intervals) / steps:,.0f} {'operations' if turn.is_rehearsal else 'kernels'}"
    turn.report(BUSY, f"{busy / whole:.1%} of {1e3 * whole / steps:.3g} ms, with {count}", busy / whole)
