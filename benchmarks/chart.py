"""Draw the speed-ups that docs/performance.md lists."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
ROW = re.compile(r"^\| `(\w+)` \| (\w+) \|.*\| ([\w.]+) \| ([\d.]+)x \|", re.MULTILINE)


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text())
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for group in ("loop", "fusion", "small", "dense"):
        names, _, peers, ratios = zip(*(row for row in rows if row[1] == group))
        bars = axes.barh(names, [float(ratio) - 1 for ratio in ratios], left=1, label=group)
        axes.bar_label(bars, [f"{ratio}x {peer}" for ratio, peer in zip(ratios, peers)], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(1, 80), xlabel="Speed-up over the fastest peer, on two CPU cores")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
