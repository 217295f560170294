"""Measures whole processes. A child's peak memory is never below its parent's, so this imports nothing large."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryFile

Command = Sequence[str | Path]
MIB = 1 << 20


@dataclass
class Cost:
    """Seconds and MiB. The inner times are what a Python script reports after its imports."""

    cpu: float
    wall: float
    memory: float
    size: float = 0
    inner_cpu: float = 0
    inner_wall: float = 0


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*(statistics.median(getattr(cost, field.name) for cost in costs) for field in fields(Cost)))


def measure(command: Command, keep_output: bool = True) -> tuple[Cost, str]:
    """Run a command, and return its cost, children included, and its stdout."""
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=stdout if keep_output else subprocess.DEVNULL, stderr=stderr)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode != 0:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{stderr.read()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Cost(usage.ru_utime + usage.ru_stime, wall, peak_bytes / MIB), stdout.read()


def flush(folder: Path) -> float:
    """Make a folder durable, and return the seconds that it took."""
    start = time.perf_counter()
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    return time.perf_counter() - start


def warm(folder: Path) -> None:
    """Bring a folder into the page cache."""
    buffer = bytearray(MIB)
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


def fresh_copy(table: Path, target: Path) -> Path:
    """Link a table to a place of its own, cached and with the disk idle."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(table, target, copy_function=os.link)
    warm(target)
    os.sync()
    return target


def size_of(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / MIB
