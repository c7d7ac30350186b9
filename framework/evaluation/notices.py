"""A run's notices: kept in its folder by the jobs in which they arise, and gathered for the report."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from data_tools.errors import OpmixError
from data_tools.files import read_json, write_json
from data_tools.format.manifest import Manifest
from data_tools.notices import Notice
from framework.evaluation.results import Case, Result
from framework.saving.log_records import read_records
from framework.saving.run_folder import RunFolder

SKIPPED_STEP = "skipped_step"  # a kind that is not recorded: the training log has them all, and none that was undone
_MOST_OF_A_KIND = 20  # from one process, since a warning with a number in it may come anew in every step
_MOST_STEPS_NAMED = 10


class NoticeRecord:
    """The notices of one part of a run. Each is a file named by its content, so that ranks and jobs add it once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._added: defaultdict[str, set[Notice]] = defaultdict(set)

    def add(self, notice: Notice) -> None:
        """Keep a notice that has just arisen, unless many of its kind have."""
        added = self._added[notice.kind]
        if notice.kind != SKIPPED_STEP and notice not in added and len(added) < _MOST_OF_A_KIND:
            added.add(notice)
            self.extend([notice])

    def extend(self, notices: Iterable[Notice]) -> None:
        """Keep all these notices."""
        for notice in notices:
            path = self._folder / _file_name(notice)
            if not path.exists():
                write_json(path, notice._asdict())

    def clear(self) -> None:
        """Forget all, when that part of the run starts anew."""
        for path in self._files():
            path.unlink(missing_ok=True)

    def read(self) -> list[Notice]:
        """All that are kept, also those of the records within this one's folder."""
        return sorted(self._files().values())

    def _files(self) -> dict[Path, Notice]:
        """The notices by their files. A file that is not named by its content is not opmix's, and is left alone."""
        found = {}
        for path in self._folder.rglob("[!.]*.json"):
            with suppress(OpmixError, TypeError, FileNotFoundError):
                if path.name == _file_name(notice := Notice(**read_json(path))):
                    found[path] = notice
        return found


def _file_name(notice: Notice) -> str:
    return f"{hashlib.sha256(repr(notice).encode()).hexdigest()[:16]}.json"


def import_notices(manifest: Manifest) -> list[Notice]:
    """What was said when a dataset was imported, and when it was added to."""
    return [Notice.parse("import", line).about(manifest.description.family) for line in manifest.notes]


def gather_notices(run: RunFolder, results: Mapping[Case, Result], of_launch: Sequence[Notice]) -> list[Notice]:
    """Every notice of a run once, with the warnings first. Those of an evaluation say where they arose."""
    places: defaultdict[Notice, list[Case]] = defaultdict(list)
    for case, result in results.items():
        for notice in result.notices:
            places[notice].append(case)
    folders = (run.notices, *(case.notices(run) for case in results))
    recorded = [notice for folder in folders for notice in NoticeRecord(folder).read()]
    notices = [notice for notice in (*of_launch, *recorded) if notice not in places] + _skipped_steps(run)
    for notice, cases in places.items():
        notices += [notice.about(place) for place in _names(cases, list(results))]
    return sorted(dict.fromkeys(notices), key=lambda notice: not notice.is_warning)


def _names(cases: Sequence[Case], all_cases: Sequence[Case]) -> list[str]:
    """Short names for some of a run's cases: a family stands for all its cases, and the first checkpoint is unnamed."""
    others = Counter(case.family for case in all_cases) - Counter(case.family for case in cases)
    names = []
    for case in cases:
        weights = "" if case.checkpoint == all_cases[0].checkpoint else f", {case.checkpoint} weights"
        names.append(f"{case.family}, {case.split}{weights}" if others[case.family] else case.family)
    return names


def _skipped_steps(run: RunFolder) -> list[Notice]:
    """One warning of all the steps that training skipped, if it skipped any."""
    steps = []
    families: set[str] = set()
    for record in read_records(run.log):
        if record.get("skipped"):
            steps.append(record["step"])
            families |= {family for family, loss in record["family_loss"].items() if loss is None}
    if not steps:
        return []
    named = ", ".join(map(str, steps[:_MOST_STEPS_NAMED]))
    more = f" and {len(steps) - _MOST_STEPS_NAMED} more" if len(steps) > _MOST_STEPS_NAMED else ""
    which = f"step {named} was" if len(steps) == 1 else f"steps {named}{more} were"
    where = f" The loss was not finite on {', '.join(sorted(families))}." if families else ""
    return [Notice.warning(SKIPPED_STEP, f"{which} skipped in training, since the gradient was not finite.{where}")]
