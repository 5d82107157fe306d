"""Decides which runs are made. scripts/bench sets up its environment."""

import argparse
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import report
from runs import Load, Replay, WorkerDied
from workers import Floor, Jvm, Offtake, output_modes

# A page is at most 400 KiB: what a shard yields in one of its five calls a second.
LOADS = {"256 B": Load(256, 128_000, 1000), "4 KiB": Load(4096, 25_600, 100), "100 KiB": Load(102_400, 1024, 4)}
SMALL = LOADS["256 B"]
TRICKLE = SMALL._replace(records=100, shards=4)
# The most that four shards may be written.
STEADY = SMALL._replace(records=6000, shards=4, rate=4000)
HEAPS_MIB = [64, 128, 256, 512, 1024]
# A heap is good if it keeps this share of the default heap's records a second.
GOOD_HEAP = 0.9
WARM_UP_RUNS = range(10, 15)


class Benchmark:
    def __init__(self, replay, source, runs, payloads):
        self.replay, self.source, self.runs, self.payloads = replay, source, runs, payloads
        self.samples = defaultdict(lambda: defaultdict(list))
        self.checksums = {}

    def note(self, row, figures):
        print(f"{time.strftime('%T')} {self.source}, {row}: {figures}", file=sys.stderr)
        for measure, figure in figures.items():
            self.samples[row][measure].append(figure)
        return figures

    def same_output(self, load, figures):
        if self.checksums.setdefault(load, figures["checksum"]) != figures["checksum"]:
            sys.exit(f"error: two runs wrote different bytes for {load}")
        return figures

    def drain(self, row, worker, load=SMALL, connectors=1):
        with worker:
            return self.note(row, self.replay.drain(worker, load, connectors))

    def warm(self, row, jvm):
        """Runs until one is no cheaper than the best before it. Returns the last two runs' best rate."""
        for payload in self.payloads[1:]:
            self.note(f"warm-up, {row}", self.replay.drain(jvm, LOADS[payload]))
        runs = []
        while len(runs) < WARM_UP_RUNS.stop:
            runs.append(self.note(f"warm-up, {row}", self.replay.drain(jvm, SMALL)))
            *earlier, last = (run["per_cpu_second"] for run in runs)
            if len(runs) in WARM_UP_RUNS and last < 1.03 * max(earlier):
                break
        return max(run["per_second"] for run in runs[-2:])

    def beside(self, row, jvm, rivals):
        """The JVM and each rival take turns."""
        for payload in self.payloads:
            load = LOADS[payload]
            for _ in range(self.runs):
                self.same_output(load, self.note(f"{payload}, {row}", self.replay.drain(jvm, load)))
                if rivals:
                    self.same_output(load, self.drain(f"{payload}, Offtake", Offtake(self.source), load))
                    self.drain(f"{payload}, floor", Floor(self.source), load)

    def latency(self, jvm):
        for _ in range(self.runs):
            self.same_output(STEADY, self.note("256 B, JVM", self.replay.pace(jvm, STEADY)))
            with Offtake(self.source) as offtake:
                self.same_output(STEADY, self.note("256 B, Offtake", self.replay.pace(offtake, STEADY)))

    def smallest_heap(self):
        wanted = GOOD_HEAP * median(self.samples["256 B, JVM"]["per_second"])
        for heap in HEAPS_MIB:
            try:
                with Jvm(self.source, heap) as jvm:
                    if self.warm(f"{heap} MiB heap", jvm) >= wanted or heap == HEAPS_MIB[-1]:
                        self.beside("JVM, small heap", jvm, rivals=False)
                        return self.note("small heap", {"mib": heap})
            except (WorkerDied, OSError) as error:
                print(f"a {heap} MiB heap is too small: {error}", file=sys.stderr)
                for payload in self.payloads:
                    self.samples.pop(f"{payload}, JVM, small heap", None)

    def starts(self):
        for _ in range(self.runs):
            self.note("256 B, JVM", self.replay.start(Jvm(self.source), TRICKLE))
            self.note("256 B, Offtake", self.replay.start(Offtake(self.source), TRICKLE))

    def alone(self):
        """The targets that compare Offtake with itself and with the floor."""
        source, few = self.source, SMALL._replace(records=48_000, shards=16)
        for _ in range(self.runs):
            for mode in output_modes(source):
                self.drain(f"mode {mode}", Offtake(source, mode))
            self.drain("mode floor", Floor(source))
            self.same_output(SMALL, self.drain("exactly once", Offtake(source, exactly_once=True)))
        for _ in range(3):
            with Offtake(source) as offtake:
                self.note("idle", self.replay.idle(offtake, TRICKLE))
            self.drain("1x", Offtake(source), few)
            self.drain("10x connectors", Offtake(source), few, connectors=10)
            if source == "kinesis":
                self.drain("10x shards", Offtake(source), few._replace(records=480_000, shards=160))
        self.drain("10x records", Offtake(source), SMALL._replace(records=SMALL.records * 10))

    def run(self, quick):
        with Jvm(self.source) as jvm:
            self.warm("default heap", jvm)
            self.beside("JVM", jvm, rivals=True)
            if not quick:
                self.latency(jvm)
        self.smallest_heap()
        self.starts()
        if not quick:
            self.alone()
        return self.samples


def main():
    parser = argparse.ArgumentParser("scripts/bench", description="Measures Offtake beside Apache Kafka Connect.")
    parser.add_argument("--quick", action="store_true", help="only Kinesis at 256 B, three runs each")
    parser.add_argument("--json", action="store_true", help="end with a line of JSON: the three ratios, and every sample")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the chart into this SVG file")
    args = parser.parse_args()
    sources, runs, payloads = (["kinesis"], 3, ["256 B"]) if args.quick else (["kinesis", "pubsub"], 5, list(LOADS))
    with Replay() as replay:
        results = {source: Benchmark(replay, source, runs, payloads).run(args.quick) for source in sources}
    print(report.costs(results, payloads))
    if not args.quick:
        print(f"\n{report.targets(results, payloads)}")
    if args.chart:
        args.chart.write_text(report.chart(results, payloads))
    if args.json:
        print(json.dumps(report.ratios(results["kinesis"]) | {"samples": results}))


if __name__ == "__main__":
    main()
