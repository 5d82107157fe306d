"""Where a worker's CPU went, for profiling."""

import os
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from report import table
from workers import Worker


def thread_times(pid: int) -> dict[tuple[str, str], tuple[float, float]]:
    """User and system seconds, by each thread's id and name."""
    times, tick = {}, os.sysconf("SC_CLK_TCK")
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # A thread may end before it is read.
        with suppress(OSError):
            name, _, rest = (thread / "stat").read_text().partition("(")[2].rpartition(")")
            user, system = rest.split()[11:13]
            times[thread.name, name] = (int(user) / tick, int(system) / tick)
    return times


@contextmanager
def observing(profiler: str | None, worker: Worker) -> Iterator[None]:
    """Prints the worker's pid, runs the profiler beside it, and then prints the CPU of its threads by name."""
    pid = worker.pid()
    print(f"the worker's pid is {pid}", file=sys.stderr)
    attached = subprocess.Popen(shlex.split(profiler.replace("{pid}", str(pid)))) if profiler else None
    before = thread_times(pid)
    try:
        yield
        after = thread_times(pid)
    finally:
        if attached:
            attached.send_signal(signal.SIGINT)
            attached.wait()
    spent: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for (number, name), (user, system) in after.items():
        user_before, system_before = before.get((number, name), (0, 0))
        if (user, system) != (user_before, system_before):
            spent[name].append((user - user_before, system - system_before))
    lines = [
        [name, str(len(times)), *(f"{sum(column):.2f}" for column in zip(*times, strict=True))]
        for name, times in sorted(spent.items(), key=lambda named: -sum(map(sum, named[1])))
    ]
    print(table(["Thread", "Busy threads", "User, s", "System, s"], lines), file=sys.stderr)
