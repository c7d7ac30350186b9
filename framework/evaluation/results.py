"""What evaluating one checkpoint on one split of one family leaves for the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from data_tools.errors import OpmixError
from data_tools.files import read_json
from data_tools.notices import Notice
from data_tools.outputs import Output
from framework.saving.run_folder import RunFolder
from framework.saving.run_outputs import run_output

ZERO_SHOT = "zero-shot"


@dataclass(frozen=True)
class Case:
    """One checkpoint, "last" or "best", to be scored on one split of one family; or `ZERO_SHOT`, on a left-out one."""

    checkpoint: str
    family: str
    split: str

    def path(self, run: RunFolder, suffix: str) -> Path:
        """The file in which this case's result is kept."""
        return run.evaluation / self.checkpoint / f"{quote(self.family, safe='')}.{self.split}{suffix}"

    def progress(self, run: RunFolder) -> Output:
        """The file of the scores so far, which is kept until the report is written."""
        return run_output(run, self.path(run, ".progress.npz"))

    def notices(self, run: RunFolder) -> Path:
        """The folder of the notices of the jobs that scored this case."""
        return run.records / self.path(run, ".notices").relative_to(run.root)


@dataclass(frozen=True, eq=False)
class Result:
    """The scores of one case, with the facts and the pictures that the report shows."""

    scores: dict[str, Any]
    details: dict[str, Any]  # the step, the domain and fields, the masks, and which trajectory the pictures show
    pictures: dict[str, np.ndarray]  # each (…, field, rows, columns)
    notices: Sequence[Notice] = ()  # on the data and the scores

    def write(self, run: RunFolder, case: Case) -> None:
        """Store it in the run's folder, for the report's job."""
        with run_output(run, case.path(run, ".npz")).writing() as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **self.pictures)
        notices = [notice._asdict() for notice in self.notices]
        run_output(run, case.path(run, ".json")).write_json(
            {"scores": self.scores, "about": self.details, "notices": notices}
        )

    @classmethod
    def read(cls, run: RunFolder, case: Case) -> "Result":
        """Read what `write` stored."""
        if not (path := case.path(run, ".json")).exists():
            raise OpmixError(f"{path} is missing: that evaluation has not run. Launch the run again.")
        content = read_json(path)
        with np.load(case.path(run, ".npz"), allow_pickle=False) as pictures:
            return cls(content["scores"], content["about"], dict(pictures), _notices_in(content))


def _notices_in(content: dict[str, Any]) -> list[Notice]:
    """A stored result's notices. An older result has them among its details, as printed lines."""
    if "notices" in content:
        return [Notice(**notice) for notice in content["notices"]]
    details = content["about"]
    warnings = [Notice.warning("evaluate", details["warning"])] if details.get("warning") else []
    return [Notice.parse("evaluate", line) for line in details["notes"]] + warnings
