"""`opmix bench graphs`, in TF32: a training step beside neuraloperator's, eager and as a CUDA graph."""

import statistics

import torch

from benchmarks.gpu_check.parts.machine import device_for, report_kernels
from benchmarks.gpu_check.table import OVER_EAGER, OVER_GRAPH
from benchmarks.gpu_check.turn import BENCH, Turn
from framework.bases.precision import allow_tf32
from launchers.commands.bench import graphs
from launchers.commands.bench.measuring import Bench
from launchers.commands.bench.operators import fno_cases, fno_models

_CHECKS = dict(
    zip(graphs.COMPARISONS, ("order {}: opmix over neuraloperator, both eager", OVER_EAGER, OVER_GRAPH), strict=True)
)


def measure(turn: Turn) -> None:
    """Report the mean gain over the cases so far, after each of them, and write the table of the cases."""
    bench = Bench(device_for(turn), rounds=2 if turn.is_rehearsal else 5, is_quick=turn.is_rehearsal)
    allow_tf32(True)
    cases = fno_cases(bench)
    for space, batch, width in cases:  # compiles the kernels
        if not turn.has_come():
            for model in fno_models(space, width).values():
                model.to(bench.device)(torch.randn(batch, 1, *space, device=bench.device)).sum().backward()
    torch.cuda.empty_cache()
    turn.wait()
    gains: dict[str, list[float]] = {}
    with (turn.out / BENCH).open("w", buffering=1, encoding="utf-8") as table:
        print(graphs.HEADING, file=table)
        for case in cases:
            times = graphs.times_of(bench, *case)
            print(graphs.row_of(*case, times), file=table)
            for (comparison, order), gain in graphs.gains_in(times).items():
                check = _CHECKS[comparison].format(order)
                (some := gains.setdefault(check, [])).append(gain)
                mean = statistics.geometric_mean(some)
                turn.report(
                    check, f"{mean:.2f}× ({min(some):.2f}–{max(some):.2f}), in {len(some)} of {len(cases)} cases", mean
                )
    report_kernels(turn)
