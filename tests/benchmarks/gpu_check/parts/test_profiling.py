import gzip
import json

import pytest

from benchmarks.gpu_check.parts.profiling import busy_and_whole, intervals_in, top_kernels


def test_kernels_that_overlap_count_once_and_other_events_not_at_all(tmp_path):
    kernels = [("gemm", 1700, 300), ("gemm", 1000, 400), ("add", 1100, 100), ("copy", 1300, 200)]
    events = [{"cat": "kernel", "name": name, "ts": start, "dur": length} for name, start, length in kernels]
    events += [{"cat": "cpu_op", "name": "aten::mm", "ts": 0, "dur": 5000}, {"name": "process_name"}]
    (tmp_path / "trace.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
    intervals = intervals_in(tmp_path / "trace.gz", "kernel")
    assert busy_and_whole(intervals) == pytest.approx((800e-6, 1000e-6))
    assert top_kernels(intervals, steps=2).splitlines()[2] == "| 70.0% | 0.35 | 1.0 | 350.0 | `gemm` |"
