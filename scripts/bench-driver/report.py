"""Tables and a chart, from results of the form {source: {row: {measure: [samples]}}}."""

from statistics import median

SOURCES = {"kinesis": "Kinesis", "pubsub": "Pub/Sub"}
JVMS = ["JVM", "JVM, small heap"]
WORKERS = ["Offtake", *JVMS, "floor"]
MEASURES = {
    "per_cpu_second": "Records per CPU-second",
    "per_second": "Records/s",
    "peak_mib": "Peak MiB",
    "start_ms": "Start, ms",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
}
COLOURS = {"Offtake": "#0f766e", "JVM": "#c2410c", "JVM, small heap": "#fb923c", "floor": "#9ca3af"}


def table(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def rounded(figure):
    return f"{float(f'{figure:.3g}'):,.0f}"


def with_spread(samples):
    if not samples:
        return ""
    return f"{rounded(median(samples))} ±{(max(samples) - min(samples)) / 2 / median(samples):.0%}"


def label(rows, worker):
    return {"JVM, small heap": f"JVM, {rows['small heap']['mib'][0]} MiB heap", "floor": "Floor"}.get(worker, worker)


def costs(results, payloads):
    lines = [
        [f"{SOURCES[source]}, {payload}" if worker == WORKERS[0] else "", label(rows, worker)]
        + [with_spread(rows[f"{payload}, {worker}"].get(measure)) for measure in MEASURES]
        for source, rows in results.items()
        for payload in payloads
        for worker in WORKERS
    ]
    return table(["Load", "Worker", *MEASURES.values()], lines)


def quotient(rows, measure, above, below):
    return median(rows[above][measure]) / median(rows[below][measure])


def cpu_ratio(rows, payload):
    """Against whichever heap did better."""
    return min(quotient(rows, "per_cpu_second", f"{payload}, Offtake", f"{payload}, {jvm}") for jvm in JVMS)


def ratios(rows):
    """The JVM's cost over ours at 256 B."""
    return {
        "cpu_ratio": round(cpu_ratio(rows, "256 B"), 2),
        "memory_ratio": round(quotient(rows, "peak_mib", "256 B, JVM, small heap", "256 B, Offtake"), 2),
        "startup_ratio": round(quotient(rows, "start_ms", "256 B, JVM", "256 B, Offtake"), 2),
    }


def targets(results, payloads):
    def line(name, bound, limit, figure, unit="×"):
        def cell(rows):
            try:
                value = figure(rows)
            except KeyError:
                return ""
            is_met = value >= limit if bound == "≥" else value <= limit
            return f"{value:.2f}{unit}" if is_met else f"**{value:.2f}{unit}, missed**"

        return [name, f"{bound} {limit}{unit}", *(cell(dict(rows)) for rows in results.values())]

    def of(measure, above, below):
        return lambda rows: quotient(rows, measure, above, below)

    lines = [
        line(f"Records per CPU-second over the JVM's, {payload}", "≥", 3 if payload == "256 B" else 1, lambda rows: cpu_ratio(rows, payload))
        for payload in payloads
    ]
    modes = [row for row in results["kinesis"] if row.startswith("mode ") and row != "mode floor"]
    lines += [line(f"CPU a record over the floor's, {mode[5:]}", "≤", 1.3, of("per_cpu_second", "mode floor", mode)) for mode in modes]
    lines += [
        line("The JVM's peak memory at its small heap over ours", "≥", 5, lambda rows: ratios(rows)["memory_ratio"]),
        line("Memory when idle", "≤", 30, lambda rows: median(rows["idle"]["idle_mib"]), " MiB"),
        line("The JVM's time to its first record over ours", "≥", 20, lambda rows: ratios(rows)["startup_ratio"]),
        line("p99 latency over the JVM's", "≤", 1, of("p99_ms", "256 B, Offtake", "256 B, JVM")),
        line("Records/s, exactly once over at least once", "≥", 0.85, of("per_second", "exactly once", "mode converters")),
        line("CPU a record, with ten times the records", "≤", 1.2, of("per_cpu_second", "mode converters", "10x records")),
        line("CPU a record, with ten times the shards", "≤", 1.2, of("per_cpu_second", "1x", "10x shards")),
        line("CPU a record, with ten times the connectors", "≤", 1.2, of("per_cpu_second", "1x", "10x connectors")),
        line("Peak memory, with ten times the records", "≤", 1.2, of("peak_mib", "10x records", "mode converters")),
    ]
    return table(["Measure", "Target", *(SOURCES[source] for source in results)], lines)


def chart(results, payloads):
    """A panel for each load, with its own scale."""
    width, height, bar_left, bar_room, top = 440, 118, 135, 225, 36
    parts = ['<text x="10" y="22" font-size="15" font-weight="bold">Records per CPU-second (longer is better)</text>']
    for column, (source, rows) in enumerate(results.items()):
        for place, payload in enumerate(payloads):
            x, y = 10 + column * width, top + place * height
            figures = {worker: median(rows[f"{payload}, {worker}"]["per_cpu_second"]) for worker in WORKERS}
            parts.append(f'<text x="{x}" y="{y + 14}" font-weight="bold">{SOURCES[source]}, {payload}</text>')
            for worker, figure in figures.items():
                y, length = y + 21, round(bar_room * figure / max(figures.values()))
                parts.append(
                    f'<text x="{x}" y="{y + 13}">{label(rows, worker)}</text>'
                    f'<rect x="{x + bar_left}" y="{y}" width="{length}" height="17" fill="{COLOURS[worker]}"/>'
                    f'<text x="{x + bar_left + length + 5}" y="{y + 13}">{rounded(figure)}</text>'
                )
    size = f'width="{width * len(results)}" height="{top + height * len(payloads)}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#111827">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
