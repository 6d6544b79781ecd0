import re
from pathlib import Path


def peak_kb():
    """Of this process alone. ru_maxrss starts from the parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
