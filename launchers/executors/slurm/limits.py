"""A job's time limit, and how long before it the job is told to stop."""

from dataclasses import replace

from data_tools.memory import size_text
from data_tools.notices import Notice
from launchers.config.site import USUAL_WARNING, Site
from launchers.plan.jobs import RESOURCES
from launchers.plan.plan import Stage

_REPORT_MINUTES = 60
_LONGEST_WARNING = 65535  # seconds, which is Slurm's limit
WRITE_RATE = 200e6  # bytes a second, of all ranks together: a slow shared file system


def with_limits(site: Site, stage: Stage, most_minutes: int | None) -> tuple[Site, list[Notice]]:
    """The site with a `time` that the partition allows, and with `warning_seconds`; and notes on both."""
    notes = []
    minutes = site.minutes if site.time or stage.name != "report" else _REPORT_MINUTES
    if most_minutes and minutes > most_minutes:
        if site.time:
            found = f"{site.partition or 'The default partition'} allows {most_minutes} minutes, not {site.time}"
            text = f"{found}, so jobs there ask for that. One that needs longer requeues itself."
            notes.append(Notice.note(RESOURCES, text))
        minutes = most_minutes
    # When the warning comes, one checkpoint may still be on its way to the disk.
    needed = max(USUAL_WARNING, 60 + round(2 * stage.checkpoint_bytes / WRITE_RATE))
    warning = site.warning_seconds or max(min(needed, 30 * (minutes - 1), _LONGEST_WARNING), 1)
    if warning < needed and needed > USUAL_WARNING:
        found = f"a checkpoint has {size_text(stage.checkpoint_bytes)}, and a job is told to stop {warning} s early"
        remedy = "Raise cluster.warning_seconds and cluster.time, or each job may lose its last steps."
        notes.append(Notice.warning(RESOURCES, f"{found}, where {needed} s may be needed. {remedy}"))
    return replace(site, time=str(max(minutes, 2)), warning_seconds=warning), notes
