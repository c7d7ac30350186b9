"""What one launch submitted and how each part of it ended, kept in files, since a cluster may keep no accounts."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_tools.storage import read_json, write_json
from framework.run_folder import RunFolder


@dataclass(frozen=True)
class Journal:
    folder: Path

    @classmethod
    def latest(cls, run: RunFolder) -> "Journal | None":
        launches = sorted(run.root.glob("jobs/launch-*/launch.json"))
        return cls(launches[-1].parent) if launches else None

    @classmethod
    def after_latest(cls, run: RunFolder) -> "Journal":
        numbers = [int(folder.name[-4:]) for folder in run.root.glob("jobs/launch-" + "[0-9]" * 4)]
        return cls(run.root / "jobs" / f"launch-{max(numbers, default=0) + 1:04d}")

    @property
    def code(self) -> Path:
        return self.folder / "code"

    @property
    def messages(self) -> Path:
        """What the jobs have to say to the user, apart from their libraries' noise."""
        return self.folder / "messages.txt"

    def logs(self, stage: str) -> Path:
        return self.folder / stage

    def read(self) -> dict[str, Any]:
        """The launch's executor, name and process, and its stages, each with its tasks, ranks and Slurm id."""
        return read_json(self.folder / "launch.json")

    def write(self, content: dict[str, Any]) -> None:
        write_json(self.folder / "launch.json", content)

    def mark(self, stage: str, task: int, rank: int, state: str, **details: Any) -> None:
        """state: "running", "stopped" with its work saved, "done", "failed", or "ended" because another rank died."""
        mark = {"task": task, "rank": rank, "state": state, "time": time.time(), **details}
        write_json(self.logs(stage) / "marks" / f"{task}-{rank}.json", mark)

    def marks(self, stage: str) -> list[dict[str, Any]]:
        """Earliest first: of several failures, the first is the cause."""
        return sorted(map(read_json, self.logs(stage).glob("marks/[0-9]*.json")), key=lambda mark: mark["time"])

    @property
    def is_cancelled(self) -> bool:
        return (self.folder / "cancelled").exists()

    def note_cancelled(self) -> None:
        (self.folder / "cancelled").touch()
