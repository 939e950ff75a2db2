"""Peak memory on Linux."""

import ctypes
import gc
from pathlib import Path


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def extra_memory(run):
    """How far one call raises the resident memory, in MB, and the call's result."""
    gc.collect()
    # Freed memory that the process still holds would otherwise be reused unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    result = run()
    return megabytes("VmHWM") - before, result
