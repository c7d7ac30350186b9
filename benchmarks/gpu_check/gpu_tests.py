"""Find the tests that need a GPU, and tell how they went."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.gpu_check.processes import ROOT, Command
from benchmarks.gpu_check.table import FAILED, NOT_MEASURED, OK, PLANTED, Finding

PART = "GPU tests"
_REPORT = "report.xml"
_ORDERLY = (0, 1, 5)  # pytest's statuses: all passed, some failed, and there was no test
PLANTED_TEST = "test_quick_path::test_a_planted_fault"


def files_with_gpu_tests() -> list[Path]:
    """The test files that use the mark, or a list of DEVICES that has it. Others may need packages that are absent."""
    files = sorted((ROOT / "tests").rglob("test_*.py"))
    return [file for file in files if re.search(r"mark\.gpu|\bDEVICES\b", file.read_text(encoding="utf-8"))]


def pytest_command(files: Sequence[Path], folder: Path, seconds: float) -> list[object]:
    """The command that runs the GPU tests of some files, and writes only into `folder`."""
    options = ["-v", "-m", "gpu", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    options += ["-o", f"faulthandler_timeout={0.75 * seconds}", "--durations=5"]
    options += [f"--basetemp={folder}/tmp", f"--junitxml={folder / _REPORT}"]
    return [sys.executable, "-m", "pytest", *options, *files]


def findings_of(name: str, command: Command) -> list[Finding]:
    """How the tests of one command went, and among them the test of a planted fault."""
    try:
        cases = list(_cases(command.folder / _REPORT))
    except (OSError, ElementTree.ParseError):
        return [Finding(name, command.failure() or "pytest wrote no report", result=FAILED)]
    planted = [case for case in cases if PLANTED_TEST in case[0]]
    findings = [_summary(name, cases)]
    if command.cut_short or command.status() not in _ORDERLY:
        cause = command.cut_short or f"pytest ended with status {command.status()}"
        return [Finding(name, f"{cause}, after: {findings[0].text}", result=FAILED)]
    if any(outcome != "skipped" for _, outcome, _ in planted):
        findings.append(_summary(PLANTED, planted))
    return findings


def _cases(report: Path) -> Iterator[tuple[str, str, str]]:
    """Each test's name, whether it passed, failed or was skipped, and why."""
    for case in ElementTree.parse(report).iterfind(".//testcase[@name]"):  # one that was interrupted has none
        name = f"{case.get('classname')}::{case.get('name')}"
        if faults := [*case.iter("failure"), *case.iter("error")]:
            explanation = re.findall(r"^E +(.*)", faults[0].text or "", re.MULTILINE)
            raised = [line for line in explanation if re.match(r"[\w.]*(Error|Exception)\b", line)]
            yield name, "failed", raised[-1] if raised else faults[0].get("message", "")
        elif (skipped := case.find("skipped")) is not None:
            yield name, "skipped", skipped.get("message", "")
        else:
            yield name, "passed", ""


def _summary(check: str, cases: Sequence[tuple[str, str, str]]) -> Finding:
    counts = Counter(outcome for _, outcome, _ in cases)
    text = ", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "no test"
    for outcome, result in (("failed", FAILED), ("passed", OK), ("skipped", NOT_MEASURED)):
        if first := next((case for case in cases if case[1] == outcome), None):
            name, _, cause = first
            detail = f"{name.partition('::')[2]}: {cause}" if result == FAILED else cause
            return Finding(check, f"{text}; {detail}" if detail else text, result=result)
    return Finding(check, text, result=NOT_MEASURED)
