"""Keep a job's threads from holding a core while they wait for each other."""

import os

_SPINS = 2000  # about 20 µs, in which the next of a step's small operations usually comes


def wait_without_spinning() -> None:
    """Make OpenMP's idle threads sleep soon, unless the user has said otherwise. Call it before torch is imported.

    By default they spin for milliseconds. If another process wants a core, the thread that they wait for then has none.
    """
    if not any(name in os.environ for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")):
        os.environ |= {"GOMP_SPINCOUNT": str(_SPINS), "KMP_BLOCKTIME": "0"}
