"""Results as rows, a table and a chart."""

import math
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.race import Result


class Target(NamedTuple):
    """A ratio to the fastest of these peers."""

    peers: Sequence[str]
    ratio: float


class Figure(NamedTuple):
    """Something that is measured with no peer."""

    name: str
    value: float
    unit: str
    at_most: float = math.inf
    at_least: float = -math.inf


def compare(workload: str, results: Mapping[str, Result], targets: Mapping[str, Target]) -> list[dict]:
    rates = {name: result.median() for name, result in results.items() if not result.error}
    rows = []
    for name, result in results.items():
        row = {"workload": workload, "contestant": name, "rate": rates.get(name)} | vars(result)
        if name in rates and name in targets and (peers := rates.keys() & set(targets[name].peers)):
            peer = max(peers, key=rates.__getitem__)
            row |= {"peer": peer, "ratio": rates[name] / rates[peer], "target": targets[name].ratio}
        rows.append(row)
    return rows


def print_table(rows: Iterable[dict], unit: str = "samples/s") -> None:
    print(f"\n| workload | contestant | {unit} | lowest to highest | ratio | target | settings |\n{'|---' * 7}|")
    for row in rows:
        cells = [f"failed: {row['error']}", "", "", ""]
        if not row["error"]:
            rates = [each["rate"] for each in row["rounds"]]
            cells[:2] = f"{row['rate']:11,.0f}", f"{min(rates):11,.0f} to {max(rates):11,.0f}"
        if "ratio" in row:
            verdict = "met" if row["ratio"] >= row["target"] else "MISSED"
            cells[2:] = f"{row['ratio']:.2f}x {row['peer']}", f"{row['target']:g}x {verdict}"
        print(f"| {row['workload']:6}", f"{row['contestant']:20}", *cells, f"{row['variant']} |", sep=" | ", flush=True)


def draw(rows: Sequence[dict], path: Path) -> None:
    """A panel of bars for each workload."""
    from matplotlib.figure import Figure as Chart

    rows = [row for row in rows if not row["error"]]
    panels = {row["workload"]: [each for each in rows if each["workload"] == row["workload"]] for row in rows}
    if not panels:
        return
    chart = Chart((8, 0.28 * len(rows) + 0.6 * len(panels)), layout="constrained")
    grid = chart.subplots(len(panels), squeeze=False, height_ratios=[len(bars) for bars in panels.values()])
    for (axes,), (workload, bars) in zip(grid, panels.items(), strict=True):
        colours = ["#1f6feb" if bar["contestant"].startswith("shardfeed") else "#9aa4af" for bar in bars]
        drawn = axes.barh([bar["contestant"] for bar in bars], [bar["rate"] for bar in bars], color=colours)
        ratios = [f"  ({bar['ratio']:.1f}x {bar['peer']})" if "ratio" in bar else "" for bar in bars]
        axes.bar_label(drawn, [f" {bar['rate']:,.0f}{ratio}" for bar, ratio in zip(bars, ratios, strict=True)])
        axes.set_title(f"{workload}, samples/s", loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.5 * max(bar["rate"] for bar in bars)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path)
    print(f"wrote {path}")


def list_figures(item: str, figures: Callable[[], Iterable[Figure]]) -> list[dict]:
    """Prints a line for each as it comes. A failure ends only this item."""
    rows = []
    try:
        for name, value, unit, at_most, at_least in figures():
            row = {"item": item, "name": name, "value": value, "unit": unit}
            line = f"{item:11} {name:62} {f'{value:,.0f}' if abs(value) >= 1000 else f'{value:.3g}':>11} {unit}"
            for words, limit in (("at most", at_most), ("at least", at_least)):
                if math.isfinite(limit):
                    row |= {words.replace(" ", "_"): limit, "met": bool(at_least <= value <= at_most)}
                    line += f"  ({words} {limit:,g}: {'met' if row['met'] else 'MISSED'})"
            print(line, flush=True)
            rows.append(row)
    except Exception as error:
        traceback.print_exc()
        print(f"{item:11} failed: {error!r}", flush=True)
        rows.append({"item": item, "error": repr(error)})
    return rows
