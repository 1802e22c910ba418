"""Timing a call or a command, and printing how ours compares."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

MEMEFUSE = Path(sys.executable).with_name("memefuse")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float  # With those of its decode workers.
    peak_gb: float
    result: dict[str, Any]


def timed(work: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def measure(command: list[str]) -> Measurement:
    start = time.perf_counter()
    with subprocess.Popen([MEMEFUSE, *command, "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)  # Only this gives one child's peak memory.
    if status:
        sys.exit(f"failed: memefuse {' '.join(command)}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Measurement(
        time.perf_counter() - start, cpu_seconds, peak_bytes / 1e9, json.loads(output)
    )


def report(name: str, command: list[str], repeats: int = 1) -> dict[str, Any]:
    runs = [measure(command) for _ in range(repeats)]
    seconds = statistics.median(run.seconds for run in runs)
    print(f"{name:66} {seconds:8.1f} s {max(run.peak_gb for run in runs):6.2f} GB", flush=True)
    return runs[0].result


def compare(name: str, theirs: Sequence[float], ours: Sequence[float], note: str = "") -> None:
    """The median seconds of each side, and the median and range of the rounds' ratios."""
    ratios = [a / b for a, b in zip(theirs, ours, strict=True)]
    print(
        f"{name:38} {statistics.median(theirs):7.2f} s, ours {statistics.median(ours):6.2f} s: "
        f"{statistics.median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})  {note}",
        flush=True,
    )
