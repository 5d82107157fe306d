"""The chart of docs/performance.md: a panel for each source and distance, with its own scale."""

from statistics import median

from loads import DISTANCES, SOURCES
from report import label, measured, place, rounded
from results import FLOOR, JVM, OFFTAKE, SMALL_JVM, THRIFTY_JVM, Rows

COLOURS = {OFFTAKE: "#0f766e", JVM: "#c2410c", THRIFTY_JVM: "#ea580c", SMALL_JVM: "#fb923c", FLOOR: "#9ca3af"}
PANEL_WIDTH, BAR_LEFT, BAR_ROOM, LINE, TOP = 440, 135, 225, 21, 36


def panel(title: str, rows: Rows, figures: dict[str, float], x: int, y: int) -> list[str]:
    parts = [f'<text x="{x}" y="{y + 14}" font-weight="bold">{title}</text>']
    for worker, figure in figures.items():
        y, length = y + LINE, round(BAR_ROOM * figure / max(figures.values()))
        parts.append(
            f'<text x="{x}" y="{y + 13}">{label(rows, worker)}</text>'
            f'<rect x="{x + BAR_LEFT}" y="{y}" width="{length}" height="17" fill="{COLOURS[worker]}"/>'
            f'<text x="{x + BAR_LEFT + length + 5}" y="{y + 13}">{rounded(figure)}</text>'
        )
    return parts


def svg(results: dict[str, Rows]) -> str:
    title = "Records per CPU-second at 256 B (longer is better)"
    parts, y = [f'<text x="10" y="22" font-size="15" font-weight="bold">{title}</text>'], TOP
    for distance in DISTANCES:
        height = 0
        for column, (source, rows) in enumerate(results.items()):
            samples = measured(rows, distance)
            figures = {worker: median(samples[worker]["per_cpu_second"]) for worker in COLOURS if worker in samples}
            if figures:
                parts += panel(f"{SOURCES[source]}, {place(distance)}", rows, figures, 10 + column * PANEL_WIDTH, y)
                height = max(height, LINE * (len(figures) + 1) + 13)
        y += height
    size = f'width="{PANEL_WIDTH * len(results)}" height="{y}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#111827">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
