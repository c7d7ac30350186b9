"""`python launchers/slurm.py recipe=…`: the same as `opmix launch recipe=…`, from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python has put this folder on the path, where its files would shadow other modules; the packages are one up.
    here = Path(__file__).resolve().parent
    sys.path = [str(here.parent), *(entry for entry in sys.path if Path(entry).resolve() != here)]
    from launchers.cli import main

    sys.exit(main(["launch", *sys.argv[1:]]))
