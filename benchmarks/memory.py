"""Reads how much memory a process has used."""

import re
from pathlib import Path


def peak_bytes(pid: int) -> int:
    """The most that was ever resident, which psutil does not give on Linux."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024
