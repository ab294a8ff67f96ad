"""Races between our call and its peers: interleaved, in one process, on the same threads."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

THREADS = 2
OURS = "treeweights"
BOARD = Path(__file__).with_name("board.json")
ROUNDS = 3
LONG_RUN = 3.0  # seconds; noise matters little to a run this long, so it is not repeated


@dataclass
class Result:
    """One race. Each dict is keyed by contestant."""

    work: str
    workload: str
    seconds: dict[str, float]
    megabytes: dict[str, float]
    errors: dict[str, float] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str | None:
        return min((name for name in self.seconds if name != OURS), key=self.seconds.get, default=None)

    @property
    def ratio(self) -> float | None:
        """How many times faster we are than the fastest peer."""
        return self.fastest_peer and self.seconds[self.fastest_peer] / self.seconds[OURS]

    def against(self, work: str, *peers: str) -> "Result":
        """The same race under another name, with only these peers."""
        parts = (self.seconds, self.megabytes, self.errors)
        kept = ({name: part[name] for name in (OURS, *peers) if name in part} for part in parts)
        return Result(work, self.workload, *kept)

    def __str__(self) -> str:
        def entry(name):
            error = f", error {self.errors[name]:.4g}" if name in self.errors else ""
            return f"{name} {self.seconds[name] * 1e3:.4g} ms ({self.megabytes[name]:.0f} MB{error})"

        ratio = f"{self.ratio:6.1f}x" if self.ratio else " " * 7
        return f"{self.work:30} {self.workload:30} {ratio}  " + "; ".join(map(entry, self.seconds))


def _megabytes(field_name: str) -> float:
    return int(re.search(rf"{field_name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def _measure(call: Callable):
    """The seconds of one call, the memory that it added at its peak (Linux only), and its result."""
    gc.collect(1)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    time.sleep(0.02)  # lets the last contestant's OpenMP threads stop spinning
    before, started = _megabytes("VmRSS"), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - started
    peak = _megabytes("VmHWM") - before
    if seconds < 0.02:
        n_calls, started = 0, time.perf_counter()
        while time.perf_counter() - started < 0.05:
            call()
            n_calls += 1
        seconds = (time.perf_counter() - started) / n_calls
    return seconds, peak, result


def _is_outrun(name: str, times: dict[str, list[float]]) -> bool:
    """Whether a peer took over a second, and over twice as long as another peer."""
    return name != OURS and min(times[name]) > max(
        1, 2 * min(min(times[peer]) for peer in times if peer != OURS)
    )


def race(work: str, workload: str, calls: dict[str, Callable], error: Callable | None = None) -> Result:
    """Time the `calls` in turn, ours under the key `OURS`, and keep the medians.

    Ours runs once beforehand, so that its compiled code is warm. `error(name, result)` gives held-out errors.
    """
    calls[OURS]()
    times, megabytes, errors = {name: [] for name in calls}, {}, {}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            if times[name] and (min(times[name]) > LONG_RUN or _is_outrun(name, times)):
                continue
            seconds, megabytes[name], result = _measure(call)
            times[name].append(seconds)
            if error and name not in errors:
                errors[name] = float(error(name, result))
            del result
    return Result(work, workload, {name: statistics.median(times[name]) for name in calls}, megabytes, errors)
