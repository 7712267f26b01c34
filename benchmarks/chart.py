"""Draw the ratios that the suites saved as one chart, docs/chart.png."""

import json
import statistics
from pathlib import Path

from harness import RESULTS
from matplotlib.figure import Figure

CHART = Path(__file__).parent.parent / "docs" / "chart.png"
LIBRARIES = ("PyTorch", "NumPy", "OpenBLAS", "ONNX Runtime", "MLPClassifier")


def main() -> None:
    rows = {}
    for path in sorted(RESULTS.glob("*.json")):
        suite = json.loads(path.read_text())
        if peers := [peer for peer in suite["peers"] if peer in LIBRARIES]:
            rows[f"{suite['title']} ({' or '.join(peers)})"] = list(suite["ratios"].values())
    if not rows:
        raise SystemExit(f"there are no results in {RESULTS}; run a suite first")
    figure = Figure((9, 0.3 * len(rows) + 1), layout="constrained")
    panel, means = figure.subplots(), [statistics.geometric_mean(ratios) for ratios in rows.values()]
    panel.barh(list(rows), means, color="#a6c8e8", label="geometric mean")
    places = [(ratio, row) for row, ratios in enumerate(rows.values()) for ratio in ratios]
    panel.plot(*zip(*places, strict=True), "|", color="#1f4e79", label="one case")
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set(xscale="log", xlim=(0.5, None), ylim=(len(rows) - 0.4, -0.6), xlabel="times as fast as the peer")
    panel.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    panel.minorticks_off()
    panel.secondary_yaxis("right").set_yticks(range(len(rows)), [f"{mean:.1f}x" for mean in means])
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(CHART, dpi=100)
    print(f"\nThe chart is in {CHART}")


if __name__ == "__main__":
    main()
