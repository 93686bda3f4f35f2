"""Draw the training steps of bench/steps.py's JSON as SVG. Usage: python bench/chart.py STEPS.json CHART.svg"""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

COLOURS = {"vistape": "#1f6fc4", "PyTorch compiled": "#8a8f98", "PyTorch eager": "#c3c7cd"}
COLUMN, LEFT, LONGEST, BAR = 440, 125, 180, 16
TOP, GROUP = 34, 3 * BAR + 8


def chart(results: list[dict[str, Any]]) -> str:
    rows: dict[str, list[dict[str, Any]]] = {}
    for result in results:
        if "step_ms" in result:
            rows.setdefault(result["row"], []).append(result)
    compared = [bars for bars in rows.values() if len(bars) > 1]
    title = f"Milliseconds a training step on {results[0]['device'].split(',')[0]}; each group has its own scale"
    parts = [f'<text x="12" y="20" font-weight="bold">{escape(title)}</text>']
    for place, bars in enumerate(compared):
        x, y = place % 2 * COLUMN, TOP + place // 2 * GROUP
        parts.append(f'<text x="{x + 12}" y="{y + 12}">{escape(bars[0]["row"].replace(":", ", "))}</text>')
        for bar in sorted(bars, key=lambda bar: list(COLOURS).index(bar["runner"])):
            length = LONGEST * bar["step_ms"] / max(other["step_ms"] for other in bars)
            label = escape(f"{bar['step_ms']:.1f}  {bar['runner']}")
            colour = COLOURS[bar["runner"]]
            parts.append(f'<rect x="{x + LEFT}" y="{y}" width="{length:.1f}" height="{BAR - 2}" fill="{colour}"/>')
            parts.append(f'<text x="{x + LEFT + length + 6:.1f}" y="{y + 12}">{label}</text>')
            y += BAR
    size = f"{2 * COLUMN} {TOP + (len(compared) + 1) // 2 * GROUP}"
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" font-family="sans-serif" font-size="12">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("svg", type=Path)
    flags = parser.parse_args()
    flags.svg.write_text(chart(json.loads(flags.results.read_text())))


if __name__ == "__main__":
    main()
