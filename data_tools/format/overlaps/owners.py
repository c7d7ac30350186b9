"""Cut a trajectory so that each of its frames stays in the split that has it already."""

from typing import NamedTuple

import numpy as np

from data_tools.format.overlaps.digests import spans_of
from data_tools.format.overlaps.sharing import UNSHARED
from data_tools.format.samples import Ending

_NONE = ""


class Stretch(NamedTuple):
    """Frames of a trajectory that go into a split. With `after`, the first is the last of a stored trajectory."""

    split: str
    frames: range
    after: Ending | None = None


class FrameOwners:
    """Which split has each shared frame. Frames go by the numbers that `number_shared_frames` gives them.

    A trajectory needs `fewest` frames. With `repeats`, a split may hold a frame twice, and so cuts fewer trajectories.
    """

    def __init__(self, fewest: int, repeats: bool = False) -> None:
        self.lost = 0  # frames that no split has, since they are too few for a trajectory
        self._fewest = fewest
        self._repeats = repeats
        self._splits: dict[int, str] = {}
        self._endings: dict[int, Ending] = {}  # of the stored trajectories that can go on, by their last frames

    def add(self, numbers: np.ndarray, split: str, ending: Ending | None = None) -> None:
        """Record that a split has these frames."""
        for number in numbers[numbers != UNSHARED].tolist():
            self._splits.setdefault(number, split)
        if ending and numbers[-1] != UNSHARED and self._splits[numbers[-1]] == split:
            self._endings.setdefault(numbers[-1], ending)

    def splits_of(self, numbers: np.ndarray) -> set[str]:
        """The splits that have any of these frames."""
        return {self._splits[number] for number in numbers.tolist() if number in self._splits}

    def place(self, numbers: np.ndarray, conditions: int, is_ood: bool, wanted: str | None = None) -> list[Stretch]:
        """Choose and record the stretches that hold the frames which no split has yet.

        They go to the `wanted` split if they are long enough. Otherwise they join the frames beside them, and repeat
        as many of those as a trajectory needs.
        """
        owners = np.array([self._splits.get(number, _NONE) for number in numbers.tolist()], "U5")
        stretches = []
        if wanted:
            for span in spans_of(np.isin(owners, [_NONE, wanted] if self._repeats else [_NONE])):
                if len(span) >= min(self._fewest, len(numbers)):
                    stretches.append(Stretch(wanted, span))
                    owners[span] = wanted
        joining: dict[str, np.ndarray] = {}
        for span in spans_of(owners == _NONE):
            beside = [str(owners[frame]) for frame in (span.start - 1, span.stop) if 0 <= frame < len(owners)]
            if (owners[span] != _NONE).all() or (len(span) == 1 and len(set(beside)) > 1):  # the gap between splits
                continue
            beside = [split for split in beside if (split == "ood") == is_ood]
            ending = self._endings.get(numbers[span.start - 1]) if span.start else None
            if ending and ending.conditions == conditions and owners[span.start - 1] in beside:
                del self._endings[numbers[span.start - 1]]
                stretches.append(Stretch(beside[0], range(span.start - 1, span.stop), ending))
                owners[span] = beside[0]
                continue
            for split in beside or (["ood"] if is_ood else ["train"]):
                if padded := self._padded(span, np.isin(owners, [_NONE, split])):
                    joining.setdefault(split, np.zeros(len(owners), bool))[padded] = True
                    owners[padded] = split
                    break
            else:
                self.lost += len(span)
        stretches += [Stretch(split, span) for split, mask in joining.items() for span in spans_of(mask)]
        for stretch in stretches:
            self.add(numbers[stretch.frames], stretch.split)
        return stretches

    def _padded(self, span: range, is_free: np.ndarray) -> range | None:
        """A span with enough free frames around it to make a trajectory; None if there are too few."""
        room = next(room for room in spans_of(is_free) if span.start in room)
        start = max(min(span.start, span.stop - self._fewest), room.start)
        stop = max(min(span.stop, room.stop), start + self._fewest)
        return range(start, stop) if stop <= room.stop else None
