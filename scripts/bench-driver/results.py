"""The samples of a benchmark, written to a file after each run."""

import json
import sys
import time
from pathlib import Path
from statistics import median

from loads import LOOPBACK, Distance

Figures = dict[str, float]
# By row, and then by measure.
Rows = dict[str, dict[str, list[float]]]

OFFTAKE, FLOOR, EXACTLY_ONCE = "Offtake", "floor", "Offtake, exactly once"
# With the tasks that move the most records, with those that use the least CPU, and at its smallest good heap.
JVM, THRIFTY_JVM, SMALL_JVM = "JVM", "JVM, least CPU", "JVM, small heap"


def row_name(worker: str, distance: Distance = LOOPBACK, load: str = "256 B") -> str:
    return f"{load}, {worker}" if distance == LOOPBACK else f"{load}, {worker}, {distance}"


def typical(rows: Rows, row: str, measure: str) -> float:
    return median(rows[row][measure])


class Results:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.sources: dict[str, Rows] = {}

    def load(self, path: Path) -> None:
        self.sources = json.loads(path.read_text())

    def count(self, source: str, row: str, measure: str) -> int:
        return len(self.sources.get(source, {}).get(row, {}).get(measure, []))

    def note(self, source: str, row: str, figures: Figures) -> None:
        log(f"{source}, {row}", figures)
        samples = self.sources.setdefault(source, {}).setdefault(row, {})
        for measure, figure in figures.items():
            samples.setdefault(measure, []).append(figure)
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(f"{self.path.name}.new")
            draft.write_text(json.dumps(self.sources))
            draft.replace(self.path)


def log(what: str, figures: Figures) -> None:
    listed = " ".join(f"{measure}={round(figure, 1):.10g}" for measure, figure in figures.items())
    print(f"{time.strftime('%T')} {what}: {listed}", file=sys.stderr)
