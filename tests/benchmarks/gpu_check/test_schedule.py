"""Parts and tests that fail in each way, beside some that do not. They stand in for a GPU's, and need none."""

import os
import subprocess
import sys
import textwrap

import psutil

from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check import table
from benchmarks.gpu_check.gpu_tests import PLANTED_TEST, files_with_gpu_tests
from benchmarks.gpu_check.schedule import Part, run_check
from tests.support.data import ROOT
from tests.support.launching import wait_for

PARTS = f"""
    import os, signal, subprocess, sys, time

    def crashes(turn):
        turn.report("before", "kept")
        sleeper = subprocess.Popen(["sleep", "600"], process_group=0)
        (turn.out / "orphan").write_text(str(sleeper.pid))
        os.kill(os.getpid(), signal.SIGKILL)

    def lacks_a_package(turn):
        import absent_package

    def hangs(turn):
        turn.wait()
        (turn.out / "hanging").write_text(str(os.getpid()))
        time.sleep(600)

    def measures(turn):
        turn.wait()
        turn.report({table.OVER_EAGER.format(1)!r}, "slow", 1.0)
        turn.report({table.OVER_EAGER.format(1)!r}, "quick", 4.5)
        turn.report({table.OVER_EAGER.format(2)!r}, "slow", 2.9)
"""
TESTS = {
    "test_quick_path": """
        def test_a_planted_fault_is_caught(): pass
        def test_another(): raise RuntimeError("an illegal access")
    """,
    "test_lacking": "import absent_package",
    "test_skipping": "def test_two(): pytest.skip('it needs two GPUs')",
    "test_interrupted": """
        def test_one(): pass
        def test_two(): raise KeyboardInterrupt
    """,
}


def check(folder, monkeypatch, parts, tests=(), side_by_side=300):
    (folder / "parts.py").write_text(textwrap.dedent(PARTS))
    monkeypatch.setenv("PYTHONPATH", str(folder))
    rows = run_check(parts, tests, "cuda", folder, side_by_side)
    return {(row.part, row.check): (row.result, row.measured) for row in rows}


def wait_for_the_end_of(file):
    def has_ended():
        try:
            return psutil.Process(int(file.read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, 60)


def test_each_failure_shows_with_its_cause_and_stops_nothing_else(tmp_path, monkeypatch):
    for name, code in TESTS.items():
        (tmp_path / f"{name}.py").write_text(f"import pytest\npytestmark = pytest.mark.gpu\n{textwrap.dedent(code)}")
    parts = [Part(name, f"parts:{name}", 300) for name in ("crashes", "lacks_a_package")]
    parts.append(Part("bench", "parts:measures", 300))
    rows = check(tmp_path, monkeypatch, parts, sorted(tmp_path.glob("test_*.py")))
    missing = "ModuleNotFoundError: No module named 'absent_package'"
    assert rows == {
        ("GPU tests", "test_interrupted"): ("FAILED", "pytest ended with status 2, after: 1 passed"),
        ("GPU tests", "test_lacking"): ("FAILED", rows["GPU tests", "test_lacking"][1]),
        ("GPU tests", "test_quick_path"): (
            "FAILED",
            "1 passed, 1 failed; test_another: RuntimeError: an illegal access",
        ),
        ("GPU tests", table.PLANTED): ("ok", "1 passed"),
        ("GPU tests", "test_skipping"): ("not measured", "1 skipped; it needs two GPUs"),
        ("crashes", "runs to its end"): ("FAILED", "it died: Killed"),
        ("crashes", "before"): ("", "kept"),
        ("lacks_a_package", "runs to its end"): ("FAILED", missing),
        ("bench", "runs to its end"): ("ok", ""),
        ("bench", table.OVER_EAGER.format(1)): ("ok", "quick"),
        ("bench", table.OVER_EAGER.format(2)): ("MISSED", "slow"),
        **{("bench", table.OVER_GRAPH.format(order)): ("not measured", "") for order in (1, 2)},
    }
    assert missing in rows["GPU tests", "test_lacking"][1] and "Traceback" in (tmp_path / "log.txt").read_text()
    wait_for_the_end_of(tmp_path / "orphan")


def test_a_part_that_hangs_is_ended_and_the_next_one_runs(tmp_path, monkeypatch):
    rows = check(tmp_path, monkeypatch, [Part("hangs", "parts:hangs", 8), Part("next", "parts:measures", 300)], (), 0)
    assert rows["hangs", "runs to its end"][0] == "FAILED" and "past its time" in rows["hangs", "runs to its end"][1]
    assert rows["next", "runs to its end"] == ("ok", "")
    assert "in hangs" in (tmp_path / "log.txt").read_text()
    wait_for_the_end_of(tmp_path / "hanging")


def test_the_limits_add_up_to_less_than_nine_minutes():
    assert command.SIDE_BY_SIDE + sum(part.seconds for part in command.PARTS) <= 9 * 60 - 15


def test_every_test_that_needs_a_gpu_is_found(request):
    marked = {item.path for item in request.session.items if item.get_closest_marker("gpu")}
    found = files_with_gpu_tests()
    assert marked <= set(found)
    stem, _, planted = PLANTED_TEST.partition("::")
    assert any(file.stem == stem and f"def {planted}" in file.read_text() for file in found)


def test_the_script_leaves_an_earlier_result_alone(tmp_path):
    (tmp_path / "table.md").write_text("mine")
    environment = os.environ | {"OUT": str(tmp_path), "PYTHON": sys.executable}
    ran = subprocess.run([ROOT / "scripts/gpu-check"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 2 and "already holds table.md" in ran.stderr
    assert (tmp_path / "table.md").read_text() == "mine"
