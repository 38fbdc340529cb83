"""Runs contenders in turns, each in a process of its own, and sums up what they measured."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple


class Sample(NamedTuple):
    """One round's measurement of one contender."""

    rows_per_sec: float
    #: Of all threads of the contender's process; the server's is not in it.
    cpu_us_per_row: float
    peak_mb: float


class Clock:
    def __init__(self) -> None:
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def read(self) -> tuple[float, float]:
        return time.perf_counter() - self._wall, time.process_time() - self._cpu

    def sample(self, rows: int, reading: tuple[float, float] | None = None) -> Sample:
        wall, cpu = reading or self.read()
        return Sample(rows / wall, cpu / rows * 1e6, peak_mb())


def drain(dataset: Iterable[Any]) -> Sample:
    """Times a dataset of (features, labels) from its first request to its last batch.

    Not to its end: a dataset that uses AUTOTUNE then waits for seconds for the tuner to wake.
    """
    clock, rows = Clock(), 0
    for _, labels in dataset:
        rows += labels["label"].shape[0]
        reading = clock.read()
    return clock.sample(rows, reading)


def in_turns(
    contenders: dict[str, Callable[[], Sample]], rounds: int, warm_up: bool = True
) -> dict[str, list[Sample]]:
    """Long runs of one program need no `warm_up`: a cold start costs them little, and all alike."""
    spawn = multiprocessing.get_context("spawn")
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders
        }
        for _ in range(rounds + warm_up):
            for name, run in contenders.items():
                samples[name].append(processes[name].submit(run).result())
    # The first round pays for imports and cold caches.
    measured = {name: taken[warm_up:] for name, taken in samples.items()}
    for name, taken in measured.items():
        rate, cpu = spread(s.rows_per_sec for s in taken), spread(s.cpu_us_per_row for s in taken)
        print(
            f"  {name:34}{rate[0]:10,.0f} rows/s ({rate[1]:,.0f} to {rate[2]:,.0f})".ljust(80)
            + f"{cpu[0]:8.2f} CPU us/row{taken[-1].peak_mb:8,.0f} MB peak",
            flush=True,
        )
    return measured


def spread(values: Iterable[float]) -> tuple[float, float, float]:
    """Median, least and most."""
    ordered = sorted(values)
    return statistics.median(ordered), ordered[0], ordered[-1]


def peak_mb() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux, ru_maxrss starts from the parent's peak.
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
