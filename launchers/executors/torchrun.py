"""Under torchrun the ranks exist already, so they run the stages themselves, one after another."""

import logging
import os
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

import torch
from torch import distributed

from data_tools.errors import OpmixError
from framework.placement.device_mesh import DeviceMesh
from launchers.executors.executor import Executor, start_journal
from launchers.executors.progress import showing_progress
from launchers.job.devices import device_of
from launchers.job.messages import describe, send_messages_to
from launchers.job.processes import this_process
from launchers.job.rendezvous import start_process_group
from launchers.job.signals import StopRequest, end_on_sigterm
from launchers.job.stages import ArrayTask, StageRunner
from launchers.plan.plan import Job, Plan


class TorchrunExecutor(Executor):
    """Runs a plan in this process, which is one of the ranks that torchrun started."""

    def jobs(self, plan: Plan) -> list[Job]:
        """One job for each stage, on all the ranks. Their number must agree with the placement."""
        placement = plan.recipe.placement.filling(int(os.environ["WORLD_SIZE"]))
        return [Job(stage.name, ranks=placement.ranks) for stage in plan.stages]

    def run(self, plan: Plan, runner: StageRunner | None = None) -> None:
        """Run each stage, with marks for `opmix status`, and with its progress shown on rank 0."""
        recipe = plan.recipe
        jobs = self.jobs(plan)
        on_gpus = torch.cuda.is_available() and recipe.cluster.gpus_per_node != 0
        device = device_of(int(os.environ["LOCAL_RANK"]), on_gpus)
        timeout = timedelta(seconds=recipe.cluster.timeout_seconds)
        start_process_group(device, timeout=timeout)
        ranks = DeviceMesh.create(recipe.placement, device, timeout)
        journal = ranks.world.all_gather_object(start_journal(plan, jobs, "local") if ranks.is_main else None)[0]
        if ranks.is_main:
            recipe.write()
            send_messages_to(logging.FileHandler(journal.messages, encoding="utf-8"))
        rank = ranks.world.rank
        for job in jobs:
            mark = partial(journal.mark, job.stage, 0, rank, log="torchrun's output", process=this_process())
            mark("running")
            try:
                logs = plan.logs or [recipe.run.log]
                with showing_progress(journal.messages, logs) if ranks.is_main else nullcontext():
                    if not _run_stage(job.stage, runner or StageRunner.of(plan), ranks):
                        journal.note_cancelled()
                        raise OpmixError("Stopped, with the work saved. The same command goes on with it.")
            except Exception as error:
                mark("failed", error=describe(error))
                journal.release()  # or the later stages would count as waiting while this process lives
                raise
            mark("done")
            ranks.world.barrier()
        distributed.destroy_process_group()


def _run_stage(stage: str, runner: StageRunner, ranks: DeviceMesh) -> bool:
    if stage == "train":
        return runner.train(ArrayTask(), ranks, StopRequest())
    end_on_sigterm()
    if stage == "generate":
        # Each rank then helps with what is left, so that none waits long enough to time out.
        for task in (ArrayTask(ranks.world.rank, ranks.world.size), ArrayTask()):
            runner.generate(task, str(ranks.device), lambda: False)
    elif stage == "evaluate":
        runner.evaluate(ArrayTask(), ranks, lambda: False)
    elif ranks.is_main:
        runner.report()
    return True
