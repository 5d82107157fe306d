"""Runs the benchmark and reports it. scripts/bench sets up its environment."""

import argparse
import json
import signal
import sys
from functools import partial

import chart
import options
import report
from calls import RunError
from loads import PAYLOADS, SOURCES, steady
from plan import Choices, Plan
from results import JVM, Results
from runs import Run, Runner
from servers import Servers
from threads import observing
from workers import Floor

PAGE = options.ROOT / "docs" / "performance.md"
BEGIN, END = "<!-- scripts/bench --docs writes from here -->", "<!-- to here -->"


def run_one(args: argparse.Namespace, choices: Choices) -> None:
    source, distance = args.only
    load = steady(4, args.seconds) if args.latency else PAYLOADS[args.payload]
    run = Run(load._replace(shards=args.shards or load.shards), distance, args.tasks, seconds=args.seconds)
    results = Results(None)
    with Servers() as servers:
        plan = Plan(Runner(servers), results, source, choices)
        workers = {"offtake": plan.offtake(args.mode, args.exactly_once), "jvm": plan.jvm, "floor": Floor(source)}
        runner = Runner(servers, partial(observing, args.attach))
        with workers[args.worker] as worker:
            if worker is plan.jvm:
                plan.warm(JVM, worker)
            for _ in range(args.runs):
                figures = runner.pace(worker, run) if args.latency else runner.drain(worker, run)
                results.note(source, args.worker, figures)
    samples = results.sources[source][args.worker]
    print(report.table(list(samples), [[report.with_spread(figures) for figures in samples.values()]]))
    if args.json:
        print(json.dumps({"samples": results.sources}))


def run_all(results: Results, choices: Choices, is_quick: bool) -> list[str]:
    """Returns what failed."""
    with Servers() as servers:
        runner = Runner(servers)
        plans = [Plan(runner, results, source, choices) for source in (["kinesis"] if is_quick else SOURCES)]
        for part in [Plan.quick] if is_quick else [Plan.main_targets, Plan.further_targets]:
            for plan in plans:
                part(plan)
    return [failure for plan in plans for failure in plan.failures]


def publish(args: argparse.Namespace, results: Results) -> None:
    tables = report.markdown(results.sources)
    print(tables)
    if args.chart:
        args.chart.write_text(chart.svg(results.sources))
    if args.docs:
        page = PAGE.read_text()
        PAGE.write_text(f"{page[: page.index(BEGIN)]}{BEGIN}\n\n{tables}\n\n{page[page.index(END) :]}")
        PAGE.with_suffix(".svg").write_text(chart.svg(results.sources))
    if args.json:
        try:
            ratios = {name: round(ratio(results.sources["kinesis"]), 2) for name, ratio in report.RATIOS.items()}
        except KeyError as missing:
            sys.exit(f"error: the ratios need a figure that was not measured: {missing}")
        print(json.dumps({**ratios, "samples": results.sources}))


def main() -> None:
    args = options.parse()
    if args.needs:
        print("nothing" if args.report else "broker" if args.only and args.worker != "jvm" else "jvm")
        return
    # As with Ctrl-C, this unwinds the stack, which stops the workers and the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    choices = Choices(args.runs, args.tasks, dict(args.set))
    if args.only:
        run_one(args, choices)
        return
    results = Results(args.results)
    if args.report or args.resume:
        results.load(args.results)
    failures = [] if args.report else run_all(results, choices, args.quick)
    publish(args, results)
    if failures:
        sys.exit("\n".join(["error: these runs failed, and --resume would make them again:", *failures]))


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("stopped; --report shows what was saved, and --resume makes the rest")
