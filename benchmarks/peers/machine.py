"""What the figures were measured on."""

import os
import platform
import re
import sqlite3
import subprocess
from pathlib import Path

from benchmarks import postgres
from benchmarks.peers import CHECKOUT


def describe() -> dict:
    model = re.search(r"Model name:\s*(.+)", _output("lscpu"))
    return {
        "cpu": model[1] if model else platform.processor(),
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "postgresql": postgres.version(),
        "commit": _output("git", "describe", "--always", "--dirty").strip() or None,
    }


def cpu_ticks() -> tuple[int, int] | None:
    """Stolen and total ticks since boot, where the system counts them."""
    stat = Path("/proc/stat")
    if not stat.exists():
        return None
    ticks = [int(field) for field in stat.read_text().split()[1:9]]
    return ticks[7], sum(ticks)


def steal_percent_since(before: tuple[int, int] | None) -> float | None:
    if not before or not (now := cpu_ticks()):
        return None
    return round(100 * (now[0] - before[0]) / max(now[1] - before[1], 1), 2)


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    except FileNotFoundError:
        return ""
