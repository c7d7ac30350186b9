"""Send opmix's own messages, and no library's, to the user and to the record of the run."""

import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from data_tools.errors import OpmixError
from data_tools.files import DiskFullError
from data_tools.libraries import missing_reader
from data_tools.notices import Notice

_PACKAGES = ("data_tools", "framework", "launchers")


def send_messages_to(handler: logging.Handler, level: int = logging.INFO) -> None:
    """Add a handler to the loggers of opmix's packages."""
    handler.setLevel(level)
    for logger in map(logging.getLogger, _PACKAGES):
        logger.setLevel(min(level, logging.WARNING))  # a rank that prints no warning still records it
        logger.addHandler(handler)
        logger.propagate = False


class _Listener(logging.Handler):
    """Hands on each warning that is logged, as a notice. One that was logged as plain text gets the given `kind`."""

    def __init__(self, keep: Callable[[Notice], None], kind: str) -> None:
        super().__init__(logging.WARNING)
        self._keep = keep
        self._kind = kind

    def emit(self, record: logging.LogRecord) -> None:
        notice = record.msg if isinstance(record.msg, Notice) else Notice.warning(self._kind, record.getMessage())
        self._keep(notice._replace(severity="warning"))


@contextmanager
def listening(keep: Callable[[Notice], None], kind: str) -> Iterator[None]:
    """Hand `keep` each warning that opmix logs or gives to Python within the block. They are shown as before."""
    listener = _Listener(keep, kind)
    loggers = list(map(logging.getLogger, _PACKAGES))
    show = warnings.showwarning

    def keep_and_show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, UserWarning | RuntimeWarning) and _warning_package() in _PACKAGES:
            keep(getattr(message, "notice", None) or Notice.warning(kind, str(message)))
        show(message, category, *place)

    with warnings.catch_warnings():
        warnings.showwarning = keep_and_show  # type: ignore[assignment]
        for logger in loggers:
            logger.addHandler(listener)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeHandler(listener)


def _warning_package() -> str:
    """The package that gives the warning now being shown. The warning itself names a caller, who may be the user."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(name for name in modules if name not in (__name__, "warnings", "_py_warnings")).partition(".")[0]


def describe(error: BaseException) -> str:
    """An error as the user should read it: opmix's own plainly, and any other with its type."""
    if isinstance(error, OpmixError | DiskFullError):
        return str(error)
    return missing_reader(error) or f"{type(error).__name__}: {error}"
