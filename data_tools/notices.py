"""What opmix tells a user beside a result, in one form for the command line, metrics.json and the report."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

_WARNING = "Warning: "


class Notice(NamedTuple):
    """A `note` says what was chosen, assumed or converted. A `warning` says why a result may not be trusted.

    Attributes:
        kind: What it is about, for programs to go by.
        severity: "note" or "warning".
        text: The same in words.
    """

    kind: str
    severity: Literal["note", "warning"]
    text: str

    @classmethod
    def note(cls, kind: str, text: str) -> "Notice":
        """A notice of what was chosen, assumed or converted."""
        return cls(kind, "note", text)

    @classmethod
    def warning(cls, kind: str, text: str) -> "Notice":
        """A notice of why a result may not be trusted."""
        return cls(kind, "warning", text)

    @classmethod
    def parse(cls, kind: str, line: str) -> "Notice":
        """Read a notice from its printed form, which is how a manifest stores it."""
        return cls(kind, "warning" if line.startswith(_WARNING) else "note", line.removeprefix(_WARNING))

    @property
    def is_warning(self) -> bool:
        """Whether it is more than a note."""
        return self.severity == "warning"

    def about(self, subject: str) -> "Notice":
        """The same notice, saying which family or split it concerns."""
        return self._replace(text=f"{subject}: {self.text}")

    def __str__(self) -> str:
        return _WARNING * self.is_warning + self.text


class Notices(list[Notice]):
    """The notices that some work gathers. They are of its `kind`, unless they name their own."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self._kind = kind

    def note(self, text: str, kind: str | None = None) -> None:
        """Add a note."""
        self.append(Notice.note(kind or self._kind, text))

    def warn(self, text: str, kind: str | None = None) -> None:
        """Add a warning."""
        self.append(Notice.warning(kind or self._kind, text))


def warnings_among(notices: Iterable[Notice]) -> list[Notice]:
    """The notices that are warnings."""
    return [notice for notice in notices if notice.is_warning]
