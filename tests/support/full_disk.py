"""A real, small file system, which only the commands that are run within it can see."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


class Disk:
    def __init__(self, folder, holder):
        self.folder = folder
        self._enter = ["nsenter", "--mount", "--user", "--preserve-credentials", f"-t{holder}"]
        self.seen = Path(f"/proc/{holder}/root{folder}")  # the same folder, from outside

    def within(self, command):
        return [*self._enter, *map(str, command)]

    def resize(self, size):
        subprocess.run(
            self.within(["mount", "-t", "tmpfs", "-o", f"remount,size={size}", "x", self.folder]), check=True
        )


@contextmanager
def small_disk(folder, size):
    if not all(map(shutil.which, ("unshare", "nsenter"))):
        pytest.skip("util-linux is not installed")
    folder.mkdir()
    script = 'mount -t tmpfs -o size="$1" x "$2" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", size, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine lets no user mount a file system")
        yield Disk(folder, holder.pid)
